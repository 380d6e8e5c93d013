"""Max and average pooling, and their gradients."""

from .._base.arguments import as_shape
from .._base.dtypes import FLOAT64
from .._base.types import Array, IntsLike, PaddingLike, Result, ShapeLike
from .._ops import pooling
from .._ops.copies import as_float
from .._ops.pooling import AvgPool, AvgPoolBackward, MaxPool, Pooling
from .dispatch import array_function


@array_function("x", lazy=["x"])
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
    return MaxPool(Pooling.of(x.shape, kernel_size, stride, padding, dilation, ceil_mode))(x)


@array_function("gy", "x")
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
    resolved = Pooling.of(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    return pooling.max_pool_backward(resolved, gy, x)


@array_function("x", lazy=["x"])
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
    resolved = Pooling.of(
        x.shape, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad
    )
    return AvgPool(resolved)(as_float(x, FLOAT64))


@array_function("gy")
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
    shape = as_shape("input_shape", input_shape)
    resolved = Pooling.of(
        shape,
        kernel_size,
        stride,
        padding,
        dilation,
        ceil_mode,
        count_include_pad,
        name="input_shape",
    )
    return AvgPoolBackward(resolved)(as_float(gy, FLOAT64))
