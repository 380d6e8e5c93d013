"""A layer's passes on operands of any dtype: what conv, deconv and linear have in common.

Integers become floats of the arithmetic type, and one complex operand makes the layer complex.
"""

from dataclasses import replace
from typing import Any

from ..._base.activations import as_activation
from ..._base.arguments import show
from ..._base.dtypes import DType, is_complex, is_double, result_type
from ..copies import as_float
from ..op import Call, Term, check_real
from .layer import Layer
from .passes import BackwardInput, BackwardWeight, Forward


def for_operands(layer: Layer, activation: Any, *operands: Term) -> Layer:
    """The layer, or its complex form. An operand may be None."""
    given = [operand for operand in operands if operand is not None]
    if not any(is_complex(operand.dtype) for operand in given):
        return layer
    if layer.problem.log_quantize:
        check_real(layer.name, *given)
    if activation is not None:
        raise TypeError(f"complex operands take no activation, got {show(activation)}")
    return replace(layer, is_complex=True)


def as_floats(layer: Layer, *operands: Term) -> list[Term]:
    return [as_float(operand, layer.arithmetic) for operand in operands]


def forward(layer: Layer, x: Term, w: Term, b: Term, activation: Any) -> Call:
    fused, operands = as_activation(activation), [x, w] if b is None else [x, w, b]
    layer = for_operands(layer, activation, *operands)
    dtype = result_type(x.dtype, layer.arithmetic, layer.is_complex)
    op = Forward(layer, dtype, has_bias=b is not None, activation=fused)
    return op(*as_floats(layer, *operands))


def backward_input(layer: Layer, gy: Term, w: Term) -> Call:
    layer = for_operands(layer, None, gy, w)
    dtype = result_type(gy.dtype, layer.arithmetic, layer.is_complex)
    return BackwardInput(layer, dtype)(*as_floats(layer, gy, w))


def backward_weight(layer: Layer, gy: Term, x: Term, dtype: DType | None) -> Call:
    layer = for_operands(layer, None, gy, x)
    if dtype is None:
        dtype = result_type(gy.dtype, layer.arithmetic, layer.is_complex)
    elif is_complex(dtype):
        layer = replace(layer, is_complex=True)
    return BackwardWeight(layer, dtype)(*as_floats(layer, gy, x))


def weight_gradient_types(gy: Term, x: Term, dtype: DType | None) -> tuple[DType, ...]:
    """The dtypes of a weight gradient's layer. `dtype` can only widen the arithmetic."""
    if dtype is None or not is_double(dtype):
        return gy.dtype, x.dtype
    return gy.dtype, x.dtype, dtype
