"""Keep quantized data in eight bits: convert it inside the layers and chains that use it."""

from dataclasses import replace

import numpy as np

from ..._arrays.devices import HOST
from ..._base.activations import NO_ACTIVATION
from ..._base.dtypes import FLOAT32
from ..._ops.activations import Activate
from ..._ops.affine import Dequantize, Quantize
from ..._ops.arithmetic import add
from ..._ops.elementwise import Operation
from ..._ops.formula import Instruction, Symbol, formula_of, suits_formulas
from ..._ops.fused import Fused
from ..._ops.layers.int8 import Int8Forward
from ..._ops.nodes import Node, constant_node
from .._graph import Graph
from .tables import make_tables


def fuse_eight_bits(graph: Graph) -> Graph:
    if not any(isinstance(node.op, (Quantize, Dequantize, Int8Forward)) for node in graph.nodes):
        return graph
    uses = graph.uses()

    def into_layers(old: Node, node: Node) -> Node:
        for index, operand in enumerate(old.operands):
            if uses[operand] == 1 and (fused := _into_layer(node, index)):
                return fused
        return node

    return make_tables(graph.rewrite(into_layers).rewrite(lambda _, node: _as_formula(node)))


def _into_layer(user: Node, index: int) -> Node | None:
    """`user` as a part of the epilogue of the layer that is its operand, if it can be."""
    layer = user.operands[index]
    op = layer.op
    if not isinstance(op, Int8Forward) or op.dtype != FLOAT32 or layer.shape != user.shape:
        return None
    given = op.named(layer.operands)
    if isinstance(user.op, Quantize) and user.op.axis is None:
        given = given._replace(scale=user.operands[1], zero_point=user.operands[2])
    elif op.activation != NO_ACTIVATION or user.dtype != FLOAT32:
        return None
    elif isinstance(user.op, Activate):
        op = replace(op, activation=user.op.activation)
    elif user.op == add:
        term = user.operands[1 - index]
        if given.b is None and (bias := _as_bias(op, term)):
            given = given._replace(b=bias)
        elif given.residual is None and (term.shape, term.dtype) == (user.shape, FLOAT32):
            given = given._replace(**_as_residual(term))
        else:
            return None
    else:
        return None
    call = replace(op, dtype=user.dtype).on(given)
    return Node(user.spec, call.op, call.operands)


def _as_bias(op: Int8Forward, term: Node) -> Node | None:
    layer = op.layer
    shape = (1,) * (len(layer.y_shape) - len(term.shape)) + term.shape
    is_vector = term.spec.size == shape[layer.channel_axis] == layer.b_shape[0]
    if not (is_vector and term.is_constant and term.dtype == FLOAT32):
        return None
    return constant_node(term.constant.reshape(layer.b_shape))


def _as_residual(term: Node) -> dict[str, Node]:
    if not isinstance(term.op, Dequantize) or term.op.axis is not None:
        return {"residual": term}
    roles = "residual", "residual_scale", "residual_zero_point"
    return dict(zip(roles, term.operands, strict=True))


def _as_formula(node: Node) -> Node:
    """A conversion with one constant scale and zero point, as an op that chains can take in."""
    if not isinstance(node.op, (Quantize, Dequantize)) or node.op.axis is not None:
        return node
    x, *numbers = node.operands
    is_suited = (
        x.spec.device is HOST and suits_formulas(x.spec) and FLOAT32 in (x.dtype, node.dtype)
    )
    if not (is_suited and all(number.is_constant for number in numbers)):
        return node
    formula = formula_of(_CONVERSIONS[node.dtype.type])
    floats = (constant_node(number.constant.astype(FLOAT32).reshape(())) for number in numbers)
    return Node(node.spec, Fused(node.op.name, formula, node.dtype), (x, *floats))


# By the type of the result.
_CONVERSIONS = {
    np.float32: lambda values, scale, zero_point: (values - zero_point) * scale,
    np.uint8: lambda x, scale, zero_point: Symbol(
        Instruction(Operation.ROUND_TO_UINT8), [x / scale, zero_point]
    ),
    np.int8: lambda x, scale, zero_point: Symbol(
        Instruction(Operation.ROUND_TO_INT8), [x / scale, zero_point]
    ),
}
