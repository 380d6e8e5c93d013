"""Convolution and its gradients."""

from collections.abc import Collection, Sequence
from typing import SupportsIndex

from numpy.typing import DTypeLike

from .._arrays.operands import real_or_complex_dtype
from .._base.dtypes import as_result_type
from .._base.types import ActivationLike, Array, IntsLike, PaddingLike, Result, Shape, ShapeLike
from .._ops.layers import terms
from .._ops.layers.conv import ConvOptions, conv_geometry, conv_layer
from .dispatch import array_function
from .gradients import ALL_GRADIENTS, Gradients, gradients


@array_function("x", "w", "b", dtypes=real_or_complex_dtype, lazy=["x"])
def conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    cover_all: bool = False,
    padding_mode: str = "zeros",
    activation: ActivationLike = None,
    algorithm: str = "auto",
    out: Array | None = None,
) -> Result:
    """Convolve over 1 to 6 spatial axes. As in deep learning, the filter is not flipped.

    Parameters
    ----------
    x : array of shape (N, C_in, *spatial)
        The data.
    w : array of shape (C_out, C_in / groups, *k)
        The weights.
    b : array of shape (C_out,), optional
        The bias.
    stride, dilation : int, or one for each axis
        The step between outputs, and between the taps of the filter.
    padding : int, one int or (before, after) pair for each axis, "valid", "same" or "full"
        "same" gives ``ceil(n / stride)`` outputs, with any odd element at the far end.
    groups : int
        The number of groups of channels that are convolved apart.
    cover_all : bool
        Round the output length up, reading zeros past the far end, so that no input is left over.
    padding_mode : {"zeros", "reflect", "symmetric", "replicate", "circular"}
        What the padding holds.
    activation : str or ("leaky_relu", slope), optional
        Applied after the bias, inside the kernel: "relu", "relu6", "leaky_relu", "sigmoid",
        "tanh", "gelu", "gelu_tanh", "silu", "hardswish" or "hardsigmoid".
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
    >>> co.conv([[[1.0, 2.0, 3.0, 4.0]]], [[[1.0, 1.0]]], padding="same")
    array([[[3., 5., 7., 4.]]])
    """
    options = ConvOptions(stride, padding, dilation, groups, cover_all, padding_mode)
    layer = conv_layer((x.dtype, w.dtype), x.shape, w.shape, options, algorithm)
    return terms.forward(layer, x, w, b, activation)


@array_function("gy", "x", "w", "y", dtypes=real_or_complex_dtype)
def conv_backward(
    gy: Array,
    x: Array,
    w: Array,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    cover_all: bool = False,
    padding_mode: str = "zeros",
    algorithm: str = "auto",
    activation: ActivationLike = None,
    y: Array | None = None,
    wrt: Collection[str] = ALL_GRADIENTS,
    out: Sequence[Array | None] | None = None,
    accumulate: bool = False,
) -> Gradients:
    """The gradients of `conv`'s data, weights and bias.

    Parameters
    ----------
    gy : array
        The gradient of the result.
    x, w : array
        The data and the weights.
    stride, padding, dilation, groups, cover_all, padding_mode, algorithm
        As given to `conv`.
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
    >>> co.conv_backward([[[1.0, 1.0]]], [[[1.0, 2.0, 3.0]]], [[[1.0, -1.0]]])
    Gradients(x=array([[[ 1.,  0., -1.]]]), w=array([[[3., 5.]]]), b=array([2.]))
    """
    options = ConvOptions(stride, padding, dilation, groups, cover_all, padding_mode)
    layer = conv_layer((gy.dtype, x.dtype, w.dtype), x.shape, w.shape, options, algorithm)
    return gradients(layer, gy, x, w, activation=activation, y=y, wrt=wrt, out=out)


@array_function("gy", "w", dtypes=real_or_complex_dtype, lazy=["gy"])
def conv_backward_input(
    gy: Array,
    w: Array,
    input_shape: ShapeLike,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    cover_all: bool = False,
    padding_mode: str = "zeros",
    algorithm: str = "auto",
    out: Array | None = None,
    accumulate: bool = False,
) -> Result:
    """The gradient of `conv`'s data.

    Parameters
    ----------
    gy : array
        The gradient of the result.
    w : array
        The weights.
    input_shape : tuple of int
        The shape of the data.
    stride, padding, dilation, groups, cover_all, padding_mode, algorithm
        As given to `conv`.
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
    >>> co.conv_backward_input([[[1.0, 1.0]]], [[[1.0, -1.0]]], (1, 1, 3))
    array([[[ 1.,  0., -1.]]])
    """
    options = ConvOptions(stride, padding, dilation, groups, cover_all, padding_mode)
    layer = conv_layer((gy.dtype, w.dtype), input_shape, w.shape, options, algorithm)
    return terms.backward_input(layer, gy, w)


@array_function("gy", "x", dtypes=real_or_complex_dtype, lazy=["gy", "x"])
def conv_backward_weight(
    gy: Array,
    x: Array,
    weight_shape: ShapeLike,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    cover_all: bool = False,
    padding_mode: str = "zeros",
    algorithm: str = "auto",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    accumulate: bool = False,
) -> Result:
    """The gradient of `conv`'s weights.

    Parameters
    ----------
    gy : array
        The gradient of the result.
    x : array
        The data.
    weight_shape : tuple of int
        The shape of the weights.
    stride, padding, dilation, groups, cover_all, padding_mode, algorithm
        As given to `conv`.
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
    >>> co.conv_backward_weight([[[1.0, 1.0]]], [[[1.0, 2.0, 3.0]]], (1, 1, 2))
    array([[[3., 5.]]])
    """
    options = ConvOptions(stride, padding, dilation, groups, cover_all, padding_mode)
    dtype = None if dtype is None else as_result_type("dtype", dtype)
    dtypes = terms.weight_gradient_types(gy, x, dtype)
    layer = conv_layer(dtypes, x.shape, weight_shape, options, algorithm)
    return terms.backward_weight(layer, gy, x, dtype)


def conv_output_shape(
    input_shape: ShapeLike,
    weight_shape: ShapeLike,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    cover_all: bool = False,
    padding_mode: str = "zeros",
) -> Shape:
    """The shape of `conv`'s result, for these shapes and the same geometry.

    Examples
    --------
    >>> co.conv_output_shape((8, 3, 224, 224), (64, 3, 7, 7), stride=2, padding="same")
    (8, 64, 112, 112)
    """
    options = ConvOptions(stride, padding, dilation, groups, cover_all, padding_mode)
    return conv_geometry(input_shape, weight_shape, options).y_shape
