"""The quantized forms. The QLinear and Integer ops are spelled as QDQ, and then run as it does."""

from functools import wraps
from typing import Any

import numpy as np
from onnx import helper

from ... import autograd as ag
from ..._base.dtypes import FLOAT32, INT32, DType, is_eight_bit
from ..._base.types import Array
from ..._ops.affine import Quantize
from ..._ops.shapes import Concatenate
from ...autograd import Variable
from ...autograd._variable import evaluate
from .eight_bits import EightBits
from .elementwise import ufunc
from .layers import conv, matmul
from .operands import Table, along, axis_of, cast, node_of, number, require, variable
from .reductions import largest

_UINT8 = np.dtype(np.uint8)
_FLOAT = 1  # among ONNX's types
_ONE = np.ones((), FLOAT32)


def _meaning(
    x: Variable, scale: Variable, zero_point: Variable | None, axis: int
) -> tuple[Variable, Variable, int | None]:
    """The scale, the zero point and their axis, as the kernels take them."""
    zero_point = variable(np.zeros((), INT32)) if zero_point is None else cast(zero_point, INT32)
    require(scale.dtype == FLOAT32 and (node_of(scale) or _is_positive(scale._value)))
    entries = [y.reshape(()) if y._spec.size == 1 else y for y in (scale, zero_point)]
    require(all(y.ndim <= 1 for y in entries))
    return entries[0], entries[1], axis_of(x, axis) if any(y.ndim for y in entries) else None


def _spread(entries: Variable, axis: int | None, x: Variable) -> Variable:
    return entries if axis is None or entries.ndim == 0 else along(axis, entries, x)


def _is_positive(scale: Array) -> bool:
    return bool((np.isfinite(scale) & (scale > 0)).all())


def _dequantize(
    x: Variable,
    scale: Variable,
    zero_point: Variable | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Variable:
    require(not block_size and output_dtype in (0, _FLOAT))
    scale, zero_point, own_axis = _meaning(x, scale, zero_point, axis)
    if is_eight_bit(x.dtype):
        return EightBits(x, scale, zero_point, own_axis).reals()
    steps = cast(x, INT32) - _spread(zero_point, own_axis, x)
    return cast(steps, FLOAT32) * _spread(scale, own_axis, x)


def _quantize(
    x: Variable,
    scale: Variable,
    zero_point: Variable | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # for eight-bit floats
) -> Variable:
    dtype = helper.tensor_dtype_to_np_dtype(output_dtype) if output_dtype else _UINT8
    dtype = dtype if zero_point is None else zero_point.dtype
    require(not block_size and precision in (0, _FLOAT))
    require(dtype.kind in "iu" and dtype.itemsize <= 2 and x.dtype == FLOAT32)
    scale, zero_point, own_axis = _meaning(x, scale, zero_point, axis)
    if is_eight_bit(dtype):
        return _quantized(x, dtype, scale, zero_point, own_axis)
    steps = ufunc("rint", x / _spread(scale, own_axis, x))
    steps, limits = steps + cast(_spread(zero_point, own_axis, x), FLOAT32), np.iinfo(dtype)
    return cast(ufunc("minimum", ufunc("maximum", steps, limits.min), limits.max), dtype)


def _quantized(
    x: Variable, dtype: DType, scale: Variable, zero_point: Variable, axis: int | None
) -> Variable:
    meaning, bits, node = (number(scale), number(zero_point)), EightBits.behind(x), node_of(x)
    if axis is None and None not in meaning:
        is_same = bits and meaning == (number(bits.scale), number(bits.zero_point))
        if bits and is_same and bits.values.dtype == dtype:
            return bits.values
        if node and isinstance(node.op, Concatenate):  # Then bytes are moved, and not floats.
            parts = [_quantized(variable(y), dtype, scale, zero_point, None) for y in node.operands]
            return ag.concatenate(parts, node.op.axis)
    return evaluate(Quantize(dtype, axis)(x, scale, zero_point))


def _dynamic_quantize(x: Variable) -> tuple[Variable, Variable, Variable]:
    require(x.dtype == FLOAT32)
    axes = tuple(range(x.ndim))
    above, below = (ag.relu(largest(y, axes).reshape(())) for y in (x, -x))
    span = above + below
    # Data that is all zeros gets a scale of 1.
    scale = span / 255 + cast(ufunc("equal", span, 0), FLOAT32)
    zero_point = _quantize(below, scale)
    return _quantize(x, scale, zero_point), scale, zero_point


@wraps(conv)  # for its attributes
def _qlinear_conv(*operands: Any, **attributes: Any) -> Variable:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *rest = operands
    b = next(iter(rest), None)
    b = None if b is None else cast(b, FLOAT32) * (x_scale * w_scale).reshape(-1)
    x, w = _dequantize(x, x_scale, x_zero), _dequantize(w, w_scale, w_zero, axis=0)
    return _quantize(conv(x, w, b, **attributes), y_scale, y_zero)


@wraps(conv)
def _conv_integer(
    x: Variable, w: Variable, x_zero: Any = None, w_zero: Any = None, **attributes: Any
) -> Variable:
    x, w = _dequantize(x, variable(_ONE), x_zero), _dequantize(w, variable(_ONE), w_zero, axis=0)
    return conv(x, w, None, INT32, **attributes)


def _qlinear_matmul(*operands: Variable) -> Variable:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    a, b = _dequantize(a, a_scale, a_zero, axis=-2), _dequantize(b, b_scale, b_zero, axis=-1)
    require(y_scale._spec.size == 1)
    return _quantize(matmul(a, b), y_scale, y_zero)


def _matmul_integer(a: Variable, b: Variable, a_zero: Any = None, b_zero: Any = None) -> Variable:
    one = variable(_ONE)
    return matmul(_dequantize(a, one, a_zero, axis=-2), _dequantize(b, one, b_zero, axis=-1), INT32)


TABLE: Table = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "QLinearConv": _qlinear_conv,
    "ConvInteger": _conv_integer,
    "QLinearMatMul": _qlinear_matmul,
    "MatMulInteger": _matmul_integer,
}
