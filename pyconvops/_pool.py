"""Max and average pooling, and their gradients."""

from typing import Any

from ._arguments import as_bool, as_shape, check_shape
from ._devices import DASK, Device
from ._dtypes import FLOAT64, DType, arithmetic_code, arithmetic_type, is_integer, result_type
from ._geometry import Window
from ._layout import is_channels_last
from ._operands import as_float, gather
from ._pool_windows import pool_output_shape as pool_output_shape
from ._pool_windows import pool_window
from ._results import as_accumulate, deliver, lazily, target
from ._types import Array, IntsLike, PaddingLike, Result, ShapeLike


def _problem(arithmetic: DType, window: Window, count_padding: bool = False) -> tuple[Any, ...]:
    """PoolProblem of csrc/core/pool_problem.h."""
    _, _, taps, stride, dilation, before, after = window
    return arithmetic_code(arithmetic), count_padding, taps, stride, dilation, before, after


def _comparable(device: Device, x: Array, arithmetic: DType) -> tuple[Array, DType]:
    """`x` as floats, and an arithmetic type in which large integers do not tie."""
    if is_integer(x.dtype) and x.itemsize > 2:
        arithmetic = FLOAT64
    return as_float(device, x, arithmetic), arithmetic


def max_pool(
    x: Array,
    kernel_size: IntsLike,
    *,
    stride: IntsLike | None = None,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    ceil_mode: bool = False,
    out: Array | None = None,
) -> Result:
    """The largest value in each window. NaN counts as the largest.

    Parameters
    ----------
    x : array of shape (N, C, *spatial)
        The data, with 1 to 3 spatial axes.
    kernel_size : int, or one for each axis
        The number of taps in a window.
    stride : int, or one for each axis, optional
        The step between windows. The default is `kernel_size`.
    padding, dilation
        As for `conv`. Padding is never the maximum, and no window may hold only padding.
    ceil_mode : bool
        Round the output's lengths up, as long as the last window starts before the input ends.
    out : array, optional
        Where the result goes.

    Returns
    -------
    array of shape (N, C, *outputs)
        With the dtype of `x`, even if that is an integer type.

    Examples
    --------
    >>> co.max_pool([[[1, 5, 2, 4, 3]]], 2, ceil_mode=True)
    array([[[5, 4, 3]]])
    """
    device, (x,) = gather("x*", x)
    window = pool_window("x", x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    if device is DASK:
        return lazily(out).pool(max_pool, x, window, x.dtype)
    y = target(device, out, x.shape[:2] + window.outputs, x.dtype, is_channels_last(x), (x,))
    device.kernels.max_pool(_problem(arithmetic_type(x.dtype), window), x, y)
    return deliver(device, y, out)


def max_pool_backward(
    gy: Array,
    x: Array,
    kernel_size: IntsLike,
    *,
    stride: IntsLike | None = None,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    ceil_mode: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
) -> Result:
    """The gradient of `max_pool`. Each window's goes to its first maximum.

    Parameters
    ----------
    gy : array
        The gradient of the result.
    x, kernel_size, stride, padding, dilation, ceil_mode
        As given to `max_pool`.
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
    >>> co.max_pool_backward([[[10.0, 20.0]]], [[[1.0, 5.0, 4.0, 4.0]]], 2)
    array([[[ 0., 10., 20.,  0.]]])
    """
    device, (gy, x) = gather("gy x", gy, x)
    accumulate = as_accumulate(accumulate, out)
    window = pool_window("x", x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    check_shape("gy", gy.shape, x.shape[:2] + window.outputs)
    arithmetic = arithmetic_type(gy.dtype, x.dtype)
    dtype = result_type(x.dtype, arithmetic)
    gx = target(device, out, x.shape, dtype, is_channels_last(gy), (gy, x), accumulate)
    x, arithmetic = _comparable(device, x, arithmetic)
    gy = as_float(device, gy, arithmetic)
    device.kernels.max_pool_backward(_problem(arithmetic, window), gy, x, gx, accumulate)
    return deliver(device, gx, out)


def max_pool_select(
    values: Array,
    x: Array,
    kernel_size: IntsLike,
    *,
    stride: IntsLike | None = None,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    ceil_mode: bool = False,
    out: Array | None = None,
) -> Array:
    """`values` at each window's first maximum of `x`: the adjoint of `max_pool_backward` in gy."""
    device, (values, x) = gather("values x", values, x)
    window = pool_window("x", x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    check_shape("values", values.shape, x.shape)
    arithmetic = arithmetic_type(values.dtype, x.dtype)
    shape, dtype = x.shape[:2] + window.outputs, result_type(values.dtype, arithmetic)
    y = target(device, out, shape, dtype, is_channels_last(values), (values, x))
    x, arithmetic = _comparable(device, x, arithmetic)
    values = as_float(device, values, arithmetic)
    device.kernels.max_pool_select(_problem(arithmetic, window), values, x, y)
    return deliver(device, y, out)


def avg_pool(
    x: Array,
    kernel_size: IntsLike,
    *,
    stride: IntsLike | None = None,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    out: Array | None = None,
) -> Result:
    """The mean of each window.

    Parameters
    ----------
    x, kernel_size, stride, padding, dilation, ceil_mode, out
        As for `max_pool`.
    count_include_pad : bool
        Count the taps that fall on the padding, as zeros. Those that `ceil_mode` puts beyond the
        padding never count.

    Returns
    -------
    array of shape (N, C, *outputs)
        With the dtype of `x`, or float64 for integers.

    Examples
    --------
    >>> co.avg_pool([[[2.0, 4.0, 6.0]]], 2, padding=1)
    array([[[1., 5.]]])
    >>> co.avg_pool([[[2.0, 4.0, 6.0]]], 2, padding=1, count_include_pad=False)
    array([[[2., 5.]]])
    """
    device, (x,) = gather("x*", x)
    window = pool_window("x", x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    arithmetic = arithmetic_type(x.dtype)
    problem = _problem(arithmetic, window, as_bool("count_include_pad", count_include_pad))
    shape, dtype = x.shape[:2] + window.outputs, result_type(x.dtype, arithmetic)
    if device is DASK:
        return lazily(out).pool(avg_pool, x, window, dtype, count_include_pad=count_include_pad)
    y = target(device, out, shape, dtype, is_channels_last(x), (x,))
    device.kernels.avg_pool(problem, as_float(device, x, arithmetic), y)
    return deliver(device, y, out)


def avg_pool_backward(
    gy: Array,
    input_shape: ShapeLike,
    kernel_size: IntsLike,
    *,
    stride: IntsLike | None = None,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    out: Array | None = None,
    accumulate: bool = False,
) -> Result:
    """The gradient of `avg_pool`.

    Parameters
    ----------
    gy : array
        The gradient of the result.
    input_shape : tuple of int
        The shape of the data.
    kernel_size, stride, padding, dilation, ceil_mode, count_include_pad
        As given to `avg_pool`.
    out, accumulate
        As for `max_pool_backward`.

    Returns
    -------
    array of shape `input_shape`
        With the dtype of `gy`.

    Examples
    --------
    >>> co.avg_pool_backward([[[2.0, 6.0]]], (1, 1, 3), 2, stride=1)
    array([[[1., 4., 3.]]])
    """
    device, (gy,) = gather("gy", gy)
    accumulate = as_accumulate(accumulate, out)
    shape = as_shape("input_shape", input_shape)
    window = pool_window("input_shape", shape, kernel_size, stride, padding, dilation, ceil_mode)
    check_shape("gy", gy.shape, shape[:2] + window.outputs)
    arithmetic = arithmetic_type(gy.dtype)
    problem = _problem(arithmetic, window, as_bool("count_include_pad", count_include_pad))
    dtype = result_type(gy.dtype, arithmetic)
    gx = target(device, out, shape, dtype, is_channels_last(gy), (gy,), accumulate)
    device.kernels.avg_pool_backward(problem, as_float(device, gy, arithmetic), gx, accumulate)
    return deliver(device, gx, out)
