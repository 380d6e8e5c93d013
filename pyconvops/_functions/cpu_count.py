"""How many CPUs this process may use. This runs on import, so it does without pathlib."""

import math
import os
from collections.abc import Iterator


def usable_cpus() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([count, *cgroup_quotas()])


def cgroup_quotas(
    membership: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup"
) -> Iterator[int]:
    """The limits, in whole CPUs, of this process's control groups and their ancestors."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            yield from _quotas(mount, path, "cpu.max")
        elif "cpu" in controllers.split(","):
            # Version 1 mounts each hierarchy under a name of the system's choice. Only that of the
            # CPU controller has these files.
            for name in _list(mount):
                yield from _quotas(f"{mount}/{name}", path, "cpu.cfs_quota_us", "cpu.cfs_period_us")


def _quotas(hierarchy: str, path: str, *files: str) -> Iterator[int]:
    """`files` hold a quota and then its period, or something else where there is no limit."""
    # A container sees its own group at the root, whatever path it is told.
    names = [name for name in path.split("/") if name]
    for depth in range(len(names), -1, -1):
        group = os.path.join(hierarchy, *names[:depth])
        words = " ".join(_read(f"{group}/{file}") for file in files).split()
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            yield math.ceil(int(words[0]) / int(words[1]))


def _list(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""
