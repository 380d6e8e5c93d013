"""Rounding to powers of two, and its straight-through gradient."""

from typing import SupportsIndex

from .._base.types import Array, Result
from .._ops import quantize
from .dispatch import array_function


@array_function("x")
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
    return quantize.log_quantize(x, max_exponent, min_exponent)


@array_function("gy", "x")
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
    return quantize.log_quantize_backward(gy, x, max_exponent)
