"""Have a bias's gradient computed in the same step as the weights', which reads the same `gy`."""

from ..._base.dtypes import is_float
from ..._base.types import Shape
from ..._ops.copies import Copy
from ..._ops.layers.passes import BackwardBias, BackwardWeight, BackwardWeightAndBias
from ..._ops.nodes import Node, trace
from ..._ops.shapes import Reshape
from ..._ops.sums import Sum
from .._graph import Graph


def join_bias_gradients(graph: Graph) -> Graph:
    partners = _find_partners(graph)
    sum_of = {weight_gradient: total for total, weight_gradient in partners.items()}
    joined: dict[Node, Node] = {}

    def rule(old: Node, node: Node) -> Node:
        if old in sum_of and isinstance(node.op, BackwardWeight):
            layer = node.op.layer
            bias = BackwardBias(layer.pixel_axes, sum_of[old].dtype, layer=layer)
            node = joined[old] = Node(
                node.spec, BackwardWeightAndBias(node.op, bias), node.operands
            )
        elif old in partners:
            both = joined.get(partners[old])
            if both is None or both.op is None:  # the weights' gradient needs the sum itself
                del sum_of[partners[old]]
                return node
            node = trace(Reshape(node.shape), trace(both.op.siblings()[1], *both.operands))
        return node

    schedule = (x for node in graph.nodes for x in (partners.get(node, node), node))
    return Graph(graph.inputs, graph.outputs, graph.results, schedule).rewrite(rule)


def _find_partners(graph: Graph) -> dict[Node, Node]:
    """For each sum that is a bias's gradient, the gradient of that layer's weights."""
    weight_gradients = {
        _summed(node, node.op.layer.pixel_axes): node
        for node in graph.nodes
        if isinstance(node.op, BackwardWeight) and not node.op.layer.is_complex
    }
    partners = {}
    for node in graph.nodes:
        if not (isinstance(node.op, Sum) and node.op.name == "sum" and is_float(node.dtype)):
            continue
        if partner := weight_gradients.pop(_summed(node, node.op.axes), None):
            partners[node] = partner
    return partners


def _summed(node: Node, axes: Shape) -> tuple[Node, Shape]:
    """The operand of a sum, before any copy, and the axes along which it has terms to add."""
    gy = node.operands[0]
    gy = gy.operands[0] if isinstance(gy.op, Copy) else gy
    return gy, tuple(axis for axis in axes if gy.shape[axis] != 1)
