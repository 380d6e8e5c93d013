"""What Linux says of this process's memory."""

import re
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

STATUS = Path("/proc/self/status")
MB = 10**6

needs_linux = pytest.mark.skipif(not STATUS.exists(), reason="reads /proc")


def bytes_of(field):
    """VmRSS is what is resident, VmHWM its peak, and VmSize the address space."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", STATUS.read_text())[1])


@contextmanager
def capped(more):
    """Lets the address space grow by only so many bytes."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (bytes_of("VmSize") + more, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
