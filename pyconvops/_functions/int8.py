"""Convolution, deconvolution and linear on eight-bit operands, with exact sums."""

from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._base.arguments import cached, show
from .._base.dtypes import FLOAT_NAMES, INT32, DType, as_dtype, is_eight_bit, is_float, native
from .._base.types import ActivationLike, Array, IntsLike, PaddingLike
from .._ops.layers.conv import ConvOptions, DeconvOptions, conv_layer, deconv_layer
from .._ops.layers.int8 import Int8Operands, int8_forward
from .._ops.layers.layer import Layer
from .._ops.layers.linear import linear_layer
from .._ops.op import Call
from .dispatch import array_function
from .quantized import Quantized, as_quantization, beside


def int8_conv(
    x: Quantized,
    w: Quantized,
    b: Array | None = None,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    cover_all: bool = False,
    padding_mode: str = "zeros",
    activation: ActivationLike = None,
    dtype: DTypeLike = np.float32,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike = 0,
    out: Array | None = None,
) -> Any:
    """`conv` on eight-bit operands. The sums are exact: nothing saturates on the way.

    Parameters
    ----------
    x : Quantized of shape (N, C_in, *spatial)
        The data, with one scale and zero point.
    w : Quantized of shape (C_out, C_in / groups, *k)
        The weights, with one scale and zero point, or one for each index along axis 0.
    b : array of shape (C_out,), optional
        The bias, in real numbers.
    stride, padding, dilation, groups, cover_all, padding_mode, activation
        As for `conv`. Zero padding holds the real value 0.
    dtype : dtype
        A float type gives ``activation(sum * x.scale * w.scale + b)``, and int8 or uint8 gives that
        quantized. int32 gives the bare sums, of up to 33,025 products, with no `b` or `activation`.
    scale, zero_point : optional
        Those of an int8 or uint8 result, which needs a scale.
    out : array of `dtype`, optional
        Where the result goes, or its values.

    Returns
    -------
    array, or Quantized for int8 and uint8
        Of shape (N, C_out, *lengths), and channels-last if `x` is.

    Examples
    --------
    >>> x = co.Quantized(np.uint8([[[255, 255, 0]]]), scale=0.5)
    >>> w = co.Quantized(np.int8([[[127, 127]]]), scale=2)
    >>> co.int8_conv(x, w, [0.5])
    array([[[64770.5, 32385.5]]], dtype=float32)
    >>> co.int8_conv(x, w, dtype=np.uint8, scale=324).values
    array([[[200, 100]]], dtype=uint8)
    """
    geometry = "conv", stride, padding, dilation, groups, cover_all, padding_mode
    return _run(geometry, x, w, b, activation, dtype, scale, zero_point, out)


def int8_deconv(
    x: Quantized,
    w: Quantized,
    b: Array | None = None,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    output_padding: IntsLike = 0,
    output_size: IntsLike | None = None,
    activation: ActivationLike = None,
    dtype: DTypeLike = np.float32,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike = 0,
    out: Array | None = None,
) -> Any:
    """`deconv` on eight-bit operands, with exact sums.

    Parameters
    ----------
    x : Quantized of shape (N, C_in, *spatial)
        The data, with one scale and zero point.
    w : Quantized of shape (C_in, C_out / groups, *k)
        The weights, with one scale and zero point, or one for each index along axis 1. Entry j
        then serves channel j of every group.
    stride, padding, dilation, groups, output_padding, output_size
        As for `deconv`.
    b, activation, dtype, scale, zero_point, out
        As for `int8_conv`.

    Returns
    -------
    array, or Quantized for int8 and uint8
        Of shape (N, C_out, *lengths), and channels-last if `x` is.

    Examples
    --------
    >>> x, w = co.Quantized(np.int8([[[1, 2]]]), 1), co.Quantized(np.int8([[[1, 1, 1]]]), 1)
    >>> co.int8_deconv(x, w, stride=2, dtype=np.int32)
    array([[[1, 1, 3, 2, 2]]], dtype=int32)
    """
    geometry = "deconv", stride, padding, dilation, groups, output_padding, output_size
    return _run(geometry, x, w, b, activation, dtype, scale, zero_point, out)


def int8_linear(
    x: Quantized,
    w: Quantized,
    b: Array | None = None,
    *,
    batch_axes: SupportsIndex | None = None,
    activation: ActivationLike = None,
    dtype: DTypeLike = np.float32,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike = 0,
    out: Array | None = None,
) -> Any:
    """`linear` on eight-bit operands, with exact sums.

    Parameters
    ----------
    x : Quantized
        The data, with one scale and zero point.
    w : Quantized of shape (M, K)
        The weights, with one scale and zero point, or one for each index along axis 0.
    batch_axes : int, optional
        As for `linear`.
    b, activation, dtype, scale, zero_point, out
        As for `int8_conv`.

    Returns
    -------
    array, or Quantized for int8 and uint8
        Of shape (*kept, M), in C order.

    Examples
    --------
    >>> x = co.Quantized(np.uint8([[11, 12]]), scale=1, zero_point=10)
    >>> w = co.Quantized(np.int8([[3, 4], [3, 4]]), scale=[1, 0.5], axis=0)
    >>> co.int8_linear(x, w)
    array([[11. ,  5.5]], dtype=float32)
    """
    return _run(("linear", batch_axes), x, w, b, activation, dtype, scale, zero_point, out)


def _run(
    geometry: tuple[Any, ...],
    x: Quantized,
    w: Quantized,
    b: Array,
    activation: Any,
    dtype: Any,
    scale: Any,
    zero_point: Any,
    out: Array,
) -> Any:
    """The scales are operands, so that calls which differ only in those repeat one routine."""
    if not (isinstance(x, Quantized) and isinstance(w, Quantized)):
        name, value = ("w", w) if isinstance(x, Quantized) else ("x", x)
        raise TypeError(f"{name} must be a Quantized, got {type(value).__name__}; see quantize")
    dtype, meaning = _resolve_result(dtype, _as_number(scale), _as_number(zero_point))
    if out is not None and native(getattr(out, "dtype", dtype)) != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but must have the result's, dtype={dtype}")
    entries: tuple[Array, ...] = x._scale, x._zero_point, w._scale, w._zero_point, *meaning
    if type(x._values) is not np.ndarray:
        entries = beside(x._values, *entries)
    options = geometry, w._axis, activation, dtype
    y = _layer(options, x._values, w._values, b, *entries, out=out)
    return Quantized._of(y, *meaning) if meaning else y


def _as_number(value: Any) -> Any:
    """A number of NumPy's as one of Python's, which can be a key."""
    return value.item() if type(value) is np.ndarray and value.ndim == 0 else value


@cached
def _resolve_result(dtype: Any, scale: Any, zero_point: Any, /) -> tuple[DType, tuple[Array, ...]]:
    """The dtype, and for one of eight bits the scale and the zero point."""
    dtype = as_dtype("dtype", dtype)
    if is_eight_bit(dtype):
        if scale is None:
            raise ValueError(f"dtype={dtype} needs the scale of the result, but scale is None")
        return dtype, as_quantization(scale, zero_point, dtype)
    if not (is_float(dtype) or dtype == INT32):
        raise TypeError(f"dtype must be int8, uint8, int32, {FLOAT_NAMES}; got {dtype}")
    if scale is not None or not np.array_equal(zero_point, 0):
        name, value = ("zero_point", zero_point) if scale is None else ("scale", scale)
        raise ValueError(f"{name} is for a result of int8 or uint8, not {dtype}; got {show(value)}")
    return dtype, ()


@array_function("x", "w", "b", "x_scale", "x_zero", "w_scale", "w_zero", "scale", "zero")
def _layer(
    options: tuple[Any, ...],
    x: Array,
    w: Array,
    b: Array = None,
    x_scale: Array = None,
    x_zero: Array = None,
    w_scale: Array = None,
    w_zero: Array = None,
    scale: Array = None,
    zero: Array = None,
    *,
    out: Array = None,
) -> Call:
    geometry, w_axis, activation, dtype = options
    layer = _float_layer(x, w, *geometry)
    if (count := max(x_scale.spec.size, x_zero.spec.size)) > 1:
        raise ValueError(f"x must have one scale and one zero point, but has {count}")
    if w_axis != layer.w_output_axis and max(w_scale.spec.size, w_zero.spec.size) > 1:
        raise ValueError(
            f"w has scales or zero points along axis {w_axis}, but they must follow its output "
            f"channels, on axis {layer.w_output_axis}"
        )
    operands = Int8Operands(x, w, b, None, x_scale, x_zero, w_scale, w_zero, scale, zero)
    return int8_forward(layer, operands, dtype, activation)


def _float_layer(x: Array, w: Array, kind: str, *options: Any) -> Layer:
    dtypes = x.dtype, w.dtype
    if kind == "conv":
        return conv_layer(dtypes, x.shape, w.shape, ConvOptions(*options), "auto")
    if kind == "deconv":
        return deconv_layer(dtypes, x.shape, w.shape, DeconvOptions(*options), "auto")
    return linear_layer(dtypes, x.shape, w.shape, *options)
