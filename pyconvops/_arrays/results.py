"""Where results go: the checks of `out` and `accumulate`, and stand-ins for an `out`."""

from collections.abc import Callable, Iterable
from itertools import combinations
from typing import Any

import numpy as np

from .._base.arguments import as_bool, check_shape, show
from .._base.dtypes import FLOAT_NAMES, DType, is_complex, is_float, native
from .._base.layout import overlap, overlaps_itself
from .._base.types import Array
from .devices import device_of, is_cupy, is_masked
from .specs import Spec


def as_accumulate(accumulate: Any, out: Any) -> bool:
    if accumulate is False or not as_bool("accumulate", accumulate):
        return False
    if out is None:
        raise ValueError("accumulate=True adds to out, but out is None")
    return True


def as_plain_array(out: Array) -> Array:
    """A subclass such as numpy.matrix would not reshape as arrays do."""
    return out if is_cupy(out) else np.asarray(out)


def needs_stand_in(out: Array, operands: Iterable[Array]) -> bool:
    """Whether a checked `out` is unaligned, byte-swapped or may overlap an operand."""
    device = device_of(out)
    footprint = device.footprint(out)
    overlaps = any(np.may_share_memory(footprint, device.footprint(x)) for x in operands)
    return overlaps or not device.is_addressable(out)


def run_on_stand_ins(
    run: Callable[[list[Array]], list[Array]],
    results: dict[int, Spec],
    accumulate: bool,
    arrays: list[Array],
) -> list[Array]:
    """Call `run` with new arrays in the place of some outs, and then copy them there.

    `results` gives the positions of those outs, and each result as it would be without `out`.
    """
    outs = {slot: arrays[slot] for slot in results}
    for slot, spec in results.items():
        arrays[slot] = spec.device.empty(
            spec.shape, native(outs[slot].dtype), spec.is_channels_last
        )
        if accumulate:
            spec.device.copy(outs[slot], arrays[slot])
    arrays = run(arrays)
    for slot, spec in results.items():
        spec.device.copy(arrays[slot], outs[slot])
        arrays[slot] = outs[slot]
    return arrays


def check_out(name: str, out: Any, spec: Spec) -> None:
    """`spec` describes the result as it would be without `out`."""
    shape, dtype, device = spec.shape, spec.dtype, spec.device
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


def check_disjoint(outs: Iterable[Array]) -> None:
    given = [(i, device_of(out).footprint(out)) for i, out in enumerate(outs) if out is not None]
    for (i, a), (j, b) in combinations(given, 2):
        if overlap(a, b):
            raise ValueError(f"out[{i}] and out[{j}] overlap")


def are_apart(outs: Iterable[Array]) -> bool:
    """Whether not even their ranges of addresses meet, as those of interleaved arrays do."""
    footprints = [device_of(out).footprint(out) for out in outs if out is not None]
    return not any(np.may_share_memory(a, b) for a, b in combinations(footprints, 2))
