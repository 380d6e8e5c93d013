"""Keeping the memory of one step's tensors for the next step.

PyTorch takes its tensors from malloc, and glibc returns the top of its heap to the system whenever
enough of that is free. Each step then waits for its pages to be cleared again, which can take as
long as its convolutions. Whether it does is a matter of which small blocks happen to lie on top.
"""

import os

from .._cpu import keep_free_heap

_KEPT_BYTES = 1 << 30
_LIMITS = ("trim_threshold", "top_pad", "mmap_threshold", "mmap_max")


def _is_tuned_by_user() -> bool:
    """glibc cannot be asked for its limits, so we could not put back any that the user has set."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    return any(f"MALLOC_{name.upper()}_" in os.environ or name in tunables for name in _LIMITS)


def keep_freed_memory(keep: bool) -> None:
    if not _is_tuned_by_user():
        keep_free_heap(_KEPT_BYTES if keep else 0)
