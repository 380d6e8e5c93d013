"""Where results go: `out` and `accumulate`.

A kernel writes to the array that `target` gives, and `deliver` then returns the result::

    y = target(device, out, shape, dtype, is_channels_last(x), (x, w), accumulate)
    kernel(x, w, y, accumulate)
    return deliver(device, y, out)
"""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np

from ._arguments import as_bool, check_shape, show
from ._devices import Device, device_of, is_cupy, is_masked
from ._dtypes import FLOAT_NAMES, DType, is_complex, is_float, native
from ._layout import overlap, overlaps_itself
from ._types import Array, Shape


def as_accumulate(accumulate: Any, out: Any) -> bool:
    if accumulate is False or not as_bool("accumulate", accumulate):
        return False
    if out is None:
        raise ValueError("accumulate=True adds to out, but out is None")
    return True


def target(
    device: Device,
    out: Any,
    shape: Shape,
    dtype: DType,
    channels_last: bool,
    inputs: Iterable[Array],
    accumulate: bool = False,
    name: str = "out",
) -> Array:
    """Check `out`, and give the array for the kernel to write.

    That is `out` itself where it can be, and a stand-in where `out` is unaligned, byte-swapped or
    may overlap one of `inputs`. `dtype` and `channels_last` describe the result without `out`.
    """
    if out is None:
        return device.empty(shape, dtype, channels_last)
    check_out(device, out, shape, dtype, name)
    if device.is_addressable(out):
        footprint = device.footprint(out)
        for array in inputs:
            if array is not None and np.may_share_memory(footprint, device.footprint(array)):
                break
        else:
            # A subclass such as numpy.matrix would not reshape as arrays do.
            return out if type(out) is np.ndarray or is_cupy(out) else np.asarray(out)
    stand_in = device.empty(shape, native(out.dtype), channels_last)
    if accumulate:
        device.copy(out, stand_in)
    return stand_in


def deliver(device: Device, written: Array, out: Any) -> Array:
    """What the caller gets, once the kernels have filled the array from `target`."""
    if out is None:
        return written
    if written is not out and device.address(written) != device.address(out):
        device.copy(written, out)
    return out


def lazily(out: Any) -> Any:
    """What computes a result on the device `DASK`, where there can be no `out`."""
    if out is not None:
        raise TypeError("out cannot be used with a Dask array; store the result with its .store()")
    from . import _dask

    return _dask


def check_out(device: Device, out: Any, shape: Shape, dtype: DType, name: str = "out") -> None:
    if type(out) is not np.ndarray and (
        is_masked(out) or not (isinstance(out, np.ndarray) or is_cupy(out))
    ):
        raise TypeError(f"{name} must be a NumPy or CuPy array, got {type(out).__name__}")
    if device_of(out) is not device:
        raise TypeError(f"{name} is on {device_of(out).name} but the operands on {device.name}")
    if out.dtype != dtype:
        _check_out_dtype(name, out.dtype, dtype)
    check_shape(name, out.shape, shape)
    if overlaps_itself(out):
        raise ValueError(f"{name} overlaps itself, with shape {shape} and strides {out.strides}")
    if not device.is_writable(out):
        raise ValueError(f"{name} is read-only")


def _check_out_dtype(name: str, given: DType, dtype: DType) -> None:
    if is_complex(dtype):
        fits, wanted = is_complex(given), "complex64 or complex128"
    elif is_float(dtype):
        fits, wanted = is_float(given), FLOAT_NAMES
    else:
        fits, wanted = native(given) == dtype, str(dtype)
    if not fits:
        raise TypeError(f"{name} has dtype {given}, but must be {wanted}")


def as_outs(out: Any, count: int) -> tuple[Any, ...]:
    """`out` of a function with several results."""
    if out is None:
        return (None,) * count
    if not isinstance(out, (tuple, list)):
        raise TypeError(f"out must be a tuple of {count} arrays or Nones, got {show(out)}")
    if len(out) != count:
        raise ValueError(f"out must have {count} entries, got {len(out)}")
    return tuple(out)


def check_disjoint(device: Device, outs: Iterable[Array]) -> None:
    given = [(i, device.footprint(out)) for i, out in enumerate(outs) if out is not None]
    for (i, a), (j, b) in combinations(given, 2):
        if overlap(a, b):
            raise ValueError(f"out[{i}] and out[{j}] overlap")
