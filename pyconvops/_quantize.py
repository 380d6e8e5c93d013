"""Rounding to powers of two, and its straight-through gradient."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import SupportsIndex

from ._arguments import as_int, check_shape
from ._devices import Device
from ._dtypes import DType, arithmetic_code, arithmetic_type, result_type
from ._geometry import MAX_SPATIAL
from ._layout import is_channels_last
from ._operands import as_float, gather
from ._results import as_accumulate, deliver, target
from ._types import Array, Result, Shape

# Beyond the exponents of every float, so that one further out would have the same effect.
_FAR_EXPONENT = 4096


def log_quantize(
    x: Array,
    *,
    max_exponent: SupportsIndex = 0,
    min_exponent: SupportsIndex | None = None,
    out: Array | None = None,
) -> Result:
    """Round to the nearest power of two on a log scale, keeping the sign.

    The rounding is exact: a significand above the square root of two rounds up. Zero and NaN stay
    as they are, and subnormals are not flushed.

    Parameters
    ----------
    x : array
        The values.
    max_exponent : int
        No magnitude comes out above ``2**max_exponent``, not even infinity.
    min_exponent : int, optional
        A magnitude that rounds to less than ``2**min_exponent`` becomes zero.
    out : array, optional
        Where the result goes.

    Returns
    -------
    array
        With the shape and dtype of `x`.

    Examples
    --------
    >>> co.log_quantize([0.3, -0.4, 7.0, 0.01], min_exponent=-4)
    array([ 0.25, -0.5 ,  1.  ,  0.  ])
    """
    device, (x,) = gather("x", x)
    most = as_int("max_exponent", max_exponent)
    least = None if min_exponent is None else as_int("min_exponent", min_exponent)
    if least is not None and least > most:
        raise ValueError(f"min_exponent must be at most max_exponent, {most}; got {least}")
    arithmetic = arithmetic_type(x.dtype)
    y = target(device, out, x.shape, result_type(x.dtype, arithmetic), is_channels_last(x), (x,))
    shape = _walkable(x.shape, x.size)
    exponents = -_FAR_EXPONENT if least is None else _clipped(least), _clipped(most)
    x = device.reshape(as_float(device, x, arithmetic), shape)
    with reshaped(device, y, shape) as view:
        device.kernels.log_quantize(arithmetic_code(arithmetic), x, view, *exponents)
    return deliver(device, y, out)


def log_quantize_backward(
    gy: Array,
    x: Array,
    *,
    max_exponent: SupportsIndex = 0,
    out: Array | None = None,
    accumulate: bool = False,
) -> Result:
    """The straight-through gradient of `log_quantize`: `gy`, but zero where `x` is beyond the cap.

    Parameters
    ----------
    gy : array
        The gradient of the result.
    x, max_exponent
        As given to `log_quantize`.
    out : array, optional
        Where the gradient goes.
    accumulate : bool
        Add to `out`.

    Returns
    -------
    array
        With the shape and dtype of `x`.

    Examples
    --------
    >>> co.log_quantize_backward([5.0, 6.0, 7.0], [0.3, -1.0, 1.5])
    array([5., 6., 0.])
    """
    device, (gy, x) = gather("gy x", gy, x)
    most = _clipped(as_int("max_exponent", max_exponent))
    accumulate = as_accumulate(accumulate, out)
    check_shape("gy", gy.shape, x.shape)
    arithmetic = arithmetic_type(gy.dtype, x.dtype)
    dtype = result_type(x.dtype, arithmetic)
    gx = target(device, out, x.shape, dtype, is_channels_last(gy), (gy, x), accumulate)
    gy, x = as_float(device, gy, arithmetic), as_float(device, x, arithmetic)
    mask_saturated(device, arithmetic, gy, x, gx, most, accumulate)
    return deliver(device, gx, out)


def mask_saturated(
    device: Device,
    arithmetic: DType,
    gy: Array,
    x: Array,
    gx: Array,
    max_exponent: int,
    accumulate: bool,
) -> None:
    """`log_quantize_backward` on float arrays, unchecked. `gx` may be `gy`."""
    shape = _walkable(x.shape, x.size)
    gy, x = device.reshape(gy, shape), device.reshape(x, shape)
    with reshaped(device, gx, shape) as view:
        code = arithmetic_code(arithmetic)
        device.kernels.mask_saturated(code, gy, x, view, max_exponent, accumulate)


@contextmanager
def reshaped(device: Device, result: Array, shape: Shape) -> Iterator[Array]:
    """`result` in another shape, to be written. If that takes a copy, it is written back."""
    if shape == result.shape:
        yield result
        return
    view = device.reshape(result, shape)
    yield view
    if device.address(view) != device.address(result):
        device.copy(view.reshape(result.shape), result)


def _walkable(shape: Shape, size: int) -> Shape:
    """The shape, or a flat one if the kernels cannot take so many axes, or so few."""
    return shape if 1 <= len(shape) <= MAX_SPATIAL + 2 else (size,)


def _clipped(exponent: int) -> int:
    return max(-_FAR_EXPONENT, min(exponent, _FAR_EXPONENT))
