"""Deconvolution (transposed convolution) and its gradients."""

from collections.abc import Collection, Sequence
from typing import SupportsIndex

from numpy.typing import DTypeLike

from .._arrays.operands import real_or_complex_dtype
from .._base.dtypes import as_result_type
from .._base.types import ActivationLike, Array, IntsLike, PaddingLike, Result, Shape, ShapeLike
from .._ops.layers import terms
from .._ops.layers.conv import DeconvOptions, deconv_geometry, deconv_layer
from .dispatch import array_function
from .gradients import ALL_GRADIENTS, Gradients, gradients


@array_function("x", "w", "b", dtypes=real_or_complex_dtype, lazy=["x"])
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
    >>> co.deconv([[[1.0, 2.0]]], [[[1.0, 1.0, 1.0]]], stride=2)
    array([[[1., 1., 3., 2., 2.]]])
    """
    options = DeconvOptions(stride, padding, dilation, groups, output_padding, output_size)
    layer = deconv_layer((x.dtype, w.dtype), x.shape, w.shape, options, algorithm)
    return terms.forward(layer, x, w, b, activation)


@array_function("gy", "x", "w", "y", dtypes=real_or_complex_dtype)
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
    options = DeconvOptions(
        stride, padding, dilation, groups, output_padding, output_size, gy.shape
    )
    layer = deconv_layer((gy.dtype, x.dtype, w.dtype), x.shape, w.shape, options, algorithm)
    return gradients(layer, gy, x, w, activation=activation, y=y, wrt=wrt, out=out)


@array_function("gy", "w", dtypes=real_or_complex_dtype, lazy=["gy"])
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
    options = DeconvOptions(
        stride, padding, dilation, groups, output_padding, output_size, gy.shape
    )
    layer = deconv_layer((gy.dtype, w.dtype), input_shape, w.shape, options, algorithm)
    return terms.backward_input(layer, gy, w)


@array_function("gy", "x", dtypes=real_or_complex_dtype, lazy=["gy", "x"])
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
    options = DeconvOptions(
        stride, padding, dilation, groups, output_padding, output_size, gy.shape
    )
    dtype = None if dtype is None else as_result_type("dtype", dtype)
    dtypes = terms.weight_gradient_types(gy, x, dtype)
    layer = deconv_layer(dtypes, x.shape, weight_shape, options, algorithm)
    return terms.backward_weight(layer, gy, x, dtype)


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
    options = DeconvOptions(stride, padding, dilation, groups, output_padding, output_size)
    return deconv_geometry(input_shape, weight_shape, options).y_shape
