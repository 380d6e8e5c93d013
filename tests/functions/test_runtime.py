"""Thread counts, vector paths and the environment."""

import os

import pytest
import threadpoolctl
from fresh_python import run_code, run_python

import pyconvops as co
from pyconvops._functions import runtime as _runtime
from pyconvops._functions.cpu_count import cgroup_quotas, usable_cpus


@pytest.mark.parametrize(
    ("own", "openmp", "expected"),
    [
        ("3", "5", 3),
        ("", "5", 5),
        ("", "6,2", 6),
        ("", "many", None),
        ("", "0", None),
        ("", "", None),
    ],
)
def test_the_default_thread_count(monkeypatch, own, openmp, expected):
    monkeypatch.setenv("PYCONVOPS_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert _runtime._default_threads() == (expected or usable_cpus())


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity on this system")
def test_the_default_follows_affinity():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    assert run_code("import pyconvops; print(pyconvops.get_num_threads())", prelude=pin) == "1"


def version_1_files(group, quota):
    return {f"{group}/cpu.cfs_quota_us": str(quota), f"{group}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "50000 100000"}, [8, 1]),
        ("0::/host/path", {"cpu.max": "300000 100000"}, [3]),
        ("5:cpuset:/\n4:cpu,cpuacct:/job", version_1_files("cpu,cpuacct/job", 400000), [4]),
        ("4:cpuacct,cpu:/job", version_1_files("cpu,cpuacct/job", 400000), [4]),
        ("4:cpu,cpuacct:/host/path\n0::/", version_1_files("cpu", 250000), [3]),
        ("5:cpuset:/job\n4:cpu:/", version_1_files("cpu/job", 400000), []),
        ("4:cpu:/", version_1_files("cpu", -1), []),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, quotas):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_quotas(f"{tmp_path}/membership", str(tmp_path))) == quotas


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (2**70, ValueError), (2.0, TypeError)])
def test_bad_thread_counts(n, error):
    before = co.get_num_threads()
    with pytest.raises(error, match=f"got {n}"):
        co.set_num_threads(n)
    assert co.get_num_threads() == before


def test_threadpoolctl_lists_and_limits_the_pool():
    before = co.get_num_threads()
    with threadpoolctl.threadpool_limits(before + 1):
        (entry,) = [e for e in threadpoolctl.threadpool_info() if e["user_api"] == "pyconvops"]
        assert entry["num_threads"] == co.get_num_threads() == before + 1
        assert entry["version"] == co.__version__
    assert co.get_num_threads() == before


@pytest.mark.parametrize("isa", co.config()["available_isas"])
def test_the_environment_picks_the_vector_path_and_the_threads(isa):
    printed = run_python(
        "-m", "pyconvops", env={"PYCONVOPS_ISA": isa, "PYCONVOPS_NUM_THREADS": "7"}
    )
    expected = {
        f"isa: {isa}",
        "threads: 7",
        f"version: {co.__version__}",
        f"cuda: {co.config()['cuda']}",
    }
    assert expected <= set(printed.splitlines())


def test_a_bad_environment_is_a_clear_error():
    lacking = min({"avx2", "neon"} - set(co.config()["available_isas"]))
    for name, value in ("PYCONVOPS_ISA", lacking), ("PYCONVOPS_NUM_THREADS", "-2"):
        last_line = run_code("", env={name: value}, check=False).stderr.splitlines()[-1]
        assert last_line.startswith(f"ValueError: {name}")
        assert repr(value) in last_line
