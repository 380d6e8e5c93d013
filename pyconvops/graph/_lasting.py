"""Memory that lasts as long as a compiled function, and goes back to the system with it.

Neither the pool of results nor malloc would give it back, since both keep freed blocks for reuse.
"""

import mmap
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from .._arrays.devices import HOST
from .._arrays.specs import Spec
from .._base.types import Array
from .._ops.op import Op, View
from .._ops.running import compute

# A smaller array is not worth pages and a system call of its own.
_FEWEST_MAPPED_BYTES = 64 << 10


def allocate(spec: Spec) -> Array:
    """A new array, for a spec without gaps."""
    if spec.device is not HOST or spec.nbytes < _FEWEST_MAPPED_BYTES:
        return spec.allocate()
    try:
        block = mmap.mmap(-1, spec.nbytes, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate an array of shape {spec.shape}") from None
    with suppress(AttributeError, OSError):  # not every system has huge pages
        block.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(spec.shape, spec.dtype, block, strides=spec.strides)


def compute_constant(op: Op, arrays: Sequence[Array], spec: Spec) -> Array:
    return compute(op, arrays, None if isinstance(op, View) else allocate(spec))
