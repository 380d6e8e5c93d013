"""What the benchmark runs on."""

import ctypes
import os
import platform
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path

import pyconvops as co

from .timing import time_in_turns


@cache
def peak_flops() -> float:
    """The float32 operations a second that the benchmark's threads reach in peak.cpp."""
    threads = co.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/peak.so"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-o", library]
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        subprocess.run([*compiler, *flags, Path(__file__).with_name("peak.cpp")], check=True)
        multiply_add = ctypes.CDLL(library).multiply_add
    multiply_add.argtypes, multiply_add.restype = [ctypes.c_long], ctypes.c_double
    with ThreadPoolExecutor(threads) as pool:

        def run() -> float:
            return sum(pool.map(multiply_add, [4_000_000] * threads))

        return run() / time_in_turns({"peak": run}, budget=0.3)["peak"]


def _ticks_of_family(pid: int) -> int:
    """What a process and its descendants, alive or ended, have used so far."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    own_and_ended = sum(map(int, fields[11:15]))
    listings = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for listing in listings for child in listing.read_text().split()]
    return own_and_ended + sum(map(_ticks_of_family, children))


def _others_cpu_seconds() -> float:
    """What other processes have used so far, where Linux says."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system - _ticks_of_family(os.getpid())) / os.sysconf("SC_CLK_TCK")


@contextmanager
def warning_if_busy() -> Iterator[None]:
    """PyTorch's threads wait for each other, so a busy machine can flatter us a hundredfold."""
    if not Path("/proc/stat").exists():
        yield
        return
    start, used = time.monotonic(), _others_cpu_seconds()
    yield
    share = (_others_cpu_seconds() - used) / max(time.monotonic() - start, 1) / os.cpu_count()
    if share > 0.1:
        print(f"\nOther processes took {share:.0%} of the machine: do not rely on these figures.")


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return found[1] if found else platform.processor() or platform.machine()


def describe_machine() -> dict:
    config = co.config()
    description = {
        "CPU": _cpu_name(),
        "vector path": config["isa"],
        "threads": config["threads"],
        "peak GFLOP/s": round(peak_flops() / 1e9),
        "pyconvops": config["version"],
    }
    for package in ("numpy", "torch", "scipy", "onnxruntime", "openvino"):
        for distribution in metadata.distributions(name=package):
            description.setdefault(package, distribution.version)
    return description
