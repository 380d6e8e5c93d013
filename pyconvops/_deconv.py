"""Deconvolution (transposed convolution) and its gradients."""

from collections.abc import Collection, Sequence
from typing import SupportsIndex

from numpy.typing import DTypeLike

from . import _layers
from ._conv_plans import deconv_geometry, plan_deconv
from ._cpu import repeat
from ._dtypes import as_result_type
from ._layers import ALL_GRADIENTS, Gradients
from ._operands import gather
from ._types import ActivationLike, Array, IntsLike, PaddingLike, Result, Shape, ShapeLike


def deconv(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    output_padding: IntsLike = 0,
    output_size: IntsLike | None = None,
    activation: ActivationLike = None,
    algorithm: str = "auto",
    out: Array | None = None,
) -> Result:
    """Transposed convolution: the adjoint of `conv` with the same weights and geometry.

    Parameters
    ----------
    x : array of shape (N, C_in, *spatial)
        The data.
    w : array of shape (C_in, C_out / groups, *k)
        The weights.
    b : array of shape (C_out,), optional
        The bias.
    stride, padding, dilation, groups
        As for `conv`. Padding is cut from the result, and "same" gives ``n * stride`` outputs.
    output_padding : int, or one for each axis
        Extra outputs at the far end, fewer than ``max(stride, dilation)``.
    output_size : int, or one for each axis, optional
        The result's spatial lengths, in place of `output_padding`. The far end is cut or extended.
    activation : {None, "relu", "relu6", "leaky_relu", ("leaky_relu", slope), "sigmoid", "tanh"}
        Applied after the bias, inside the kernel.
    algorithm : {"auto", "direct"}
        "auto" may use Winograd or FFT. "direct" only sums products.
    out : array, optional
        Where the result goes.

    Returns
    -------
    array of shape (N, C_out, *lengths)
        With the dtype of `x`, and channels-last if `x` is.

    Examples
    --------
    >>> co.deconv([[[1.0, 2.0]]], [[[1.0, 1.0, 1.0]]], stride=2)
    array([[[1., 1., 3., 2., 2.]]])
    """
    options = stride, padding, dilation, groups, output_padding, output_size
    call = x, w, b, out, "deconv", options, algorithm, activation
    if (y := repeat(call)) is not None:
        return y
    device, (x, w, b) = gather("x* w b?", x, w, b, allow_complex=True)
    plan = plan_deconv((x.dtype, w.dtype), algorithm, x.shape, w.shape, options)
    return _layers.forward(device, plan, x, w, b, activation, out, call)


def deconv_backward(
    gy: Array,
    x: Array,
    w: Array,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    output_padding: IntsLike | None = None,
    output_size: IntsLike | None = None,
    algorithm: str = "auto",
    activation: ActivationLike = None,
    y: Array | None = None,
    wrt: Collection[str] = ALL_GRADIENTS,
    out: Sequence[Array | None] | None = None,
    accumulate: bool = False,
) -> Gradients:
    """The gradients of `deconv`'s data, weights and bias.

    Parameters
    ----------
    gy : array
        The gradient of the result.
    x, w : array
        The data and the weights.
    stride, padding, dilation, groups, output_padding, output_size, algorithm
        As given to `deconv`. The output size is read from `gy`, and checked against
        `output_padding` or `output_size` where one is given.
    activation, y : optional
        The activation, and the activated result, from which its derivative is taken.
    wrt : tuple of str
        The gradients to compute, from "x", "w" and "b".
    out : tuple of three, optional
        Where each gradient goes. One whose entry is None is allocated, and starts from zero.
    accumulate : bool
        Add to the arrays in `out`.

    Returns
    -------
    Gradients
        With the dtypes of `x`, `w` and `w`.

    Examples
    --------
    >>> co.deconv_backward([[[1.0, 2.0, 3.0]]], [[[1.0, 1.0]]], [[[1.0, -1.0]]])
    Gradients(x=array([[[-1., -1.]]]), w=array([[[3., 5.]]]), b=array([6.]))
    """
    device, (gy, x, w, y) = gather("gy x w y?", gy, x, w, y, allow_complex=True)
    options = stride, padding, dilation, groups, output_padding, output_size, gy.shape
    plan = plan_deconv((gy.dtype, x.dtype, w.dtype), algorithm, x.shape, w.shape, options)
    return _layers.backward(device, plan, gy, x, w, activation, y, wrt, out, accumulate)


def deconv_backward_input(
    gy: Array,
    w: Array,
    input_shape: ShapeLike,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    output_padding: IntsLike | None = None,
    output_size: IntsLike | None = None,
    algorithm: str = "auto",
    out: Array | None = None,
    accumulate: bool = False,
) -> Result:
    """The gradient of `deconv`'s data.

    Parameters
    ----------
    gy : array
        The gradient of the result.
    w : array
        The weights.
    input_shape : tuple of int
        The shape of the data.
    stride, padding, dilation, groups, output_padding, output_size, algorithm
        As given to `deconv`. The output size is read from `gy`, and checked against
        `output_padding` or `output_size` where one is given.
    out : array, optional
        Where the gradient goes.
    accumulate : bool
        Add to `out`.

    Returns
    -------
    array
        With the dtype and memory order of `gy`.

    Examples
    --------
    >>> co.deconv_backward_input([[[1.0, 2.0, 3.0]]], [[[1.0, -1.0]]], (1, 1, 2))
    array([[[-1., -1.]]])
    """
    options = stride, padding, dilation, groups, output_padding, output_size
    call = gy, w, None, out, "deconv input", input_shape, options, algorithm, accumulate
    if (gx := repeat(call)) is not None:
        return gx
    device, (gy, w) = gather("gy* w", gy, w, allow_complex=True)
    plan = plan_deconv((gy.dtype, w.dtype), algorithm, input_shape, w.shape, (*options, gy.shape))
    return _layers.backward_input(device, plan, gy, w, out, accumulate, call)


def deconv_backward_weight(
    gy: Array,
    x: Array,
    weight_shape: ShapeLike,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    output_padding: IntsLike | None = None,
    output_size: IntsLike | None = None,
    algorithm: str = "auto",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    accumulate: bool = False,
) -> Result:
    """The gradient of `deconv`'s weights.

    Parameters
    ----------
    gy : array
        The gradient of the result.
    x : array
        The data.
    weight_shape : tuple of int
        The shape of the weights.
    stride, padding, dilation, groups, output_padding, output_size, algorithm
        As given to `deconv`. The output size is read from `gy`, and checked against
        `output_padding` or `output_size` where one is given.
    dtype : dtype, optional
        The dtype of the weights. The default is that of `gy`.
    out : array, optional
        Where the gradient goes.
    accumulate : bool
        Add to `out`.

    Returns
    -------
    array
        In C order.

    Examples
    --------
    >>> co.deconv_backward_weight([[[1.0, 2.0, 3.0]]], [[[1.0, 1.0]]], (1, 1, 2))
    array([[[3., 5.]]])
    """
    options = stride, padding, dilation, groups, output_padding, output_size
    call = gy, x, None, out, "deconv weight", weight_shape, options, algorithm, dtype, accumulate
    if (gw := repeat(call)) is not None:
        return gw
    device, (gy, x) = gather("gy* x*", gy, x, allow_complex=True)
    dtype = None if dtype is None else as_result_type("dtype", dtype)
    dtypes = _layers.weight_gradient_types(gy, x, dtype)
    plan = plan_deconv(dtypes, algorithm, x.shape, weight_shape, (*options, gy.shape))
    return _layers.backward_weight(device, plan, gy, x, dtype, out, accumulate, call)


def deconv_output_shape(
    input_shape: ShapeLike,
    weight_shape: ShapeLike,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    output_padding: IntsLike = 0,
    output_size: IntsLike | None = None,
) -> Shape:
    """The shape of `deconv`'s result, for these shapes and the same geometry.

    Examples
    --------
    >>> co.deconv_output_shape((8, 64, 28, 28), (64, 32, 4, 4), stride=2, padding=1)
    (8, 32, 56, 56)
    """
    options = stride, padding, dilation, groups, output_padding, output_size
    return deconv_geometry(input_shape, weight_shape, *options).y_shape
