"""Looking through DequantizeLinear, so that the ops of a QDQ model work on the eight bits."""

from functools import wraps
from typing import Any, NamedTuple

from ..._base.dtypes import FLOAT32, DType
from ..._ops.affine import Dequantize
from ..._ops.layers.int8 import Int8Operands, int8_forward
from ..._ops.layers.layer import Layer
from ..._ops.nodes import trace
from ...autograd import Variable
from ...autograd._recorded import as_node
from ...autograd._variable import evaluate
from .operands import Translation, node_of, variable


class EightBits(NamedTuple):
    """``(values - zero_point) * scale``, with a positive scale, or one for each index of `axis`."""

    values: Variable
    scale: Variable
    zero_point: Variable
    axis: int | None

    @classmethod
    def behind(cls, x: Variable) -> "EightBits | None":
        node = node_of(x)
        if node is None or not isinstance(node.op, Dequantize):
            return None
        values, scale, zero = (variable(y.constant if y.is_constant else y) for y in node.operands)
        return cls(values, scale, zero, node.op.axis)

    def reals(self) -> Variable:
        """They are a node even if all is known, so that `behind` finds them."""
        return variable(trace(Dequantize(FLOAT32, self.axis), *map(as_node, self[:3])))


def on_eight_bits(translation: Translation) -> Translation:
    """For an op that only moves or compares the values of its first operand."""

    @wraps(translation)
    def wrapped(x: Variable, *others: Any, **attributes: Any) -> Any:
        bits = EightBits.behind(x)
        if bits is None or bits.axis is not None:
            return translation(x, *others, **attributes)
        moved = translation(bits.values, *others, **attributes)
        if isinstance(moved, list):
            return [bits._replace(values=part).reals() for part in moved]
        return bits._replace(values=moved).reals()

    return wrapped


def transposed(x: Variable, axes: Any) -> Variable:
    bits = EightBits.behind(x)
    if bits is None:
        return x.transpose(axes)
    values = bits.values.transpose(axes)
    axis = None if bits.axis is None else [i % x.ndim for i in axes].index(bits.axis)
    return bits._replace(values=values, axis=axis).reals()


def eight_bit_layer(
    layer: Layer, x: Variable, w: Variable, b: Variable | None, dtype: DType = FLOAT32
) -> Variable | None:
    """The layer on the eight bits behind x and w, if both have such as the kernels take."""
    data, weights = EightBits.behind(x), EightBits.behind(w)
    if not (data and weights and data.axis is None and weights.axis in (None, layer.w_output_axis)):
        return None
    operands = Int8Operands(
        *(data.values, weights.values, b, None),
        *(data.scale, data.zero_point, weights.scale, weights.zero_point),
    )
    return evaluate(int8_forward(layer, operands, dtype, None))
