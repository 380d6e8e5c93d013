"""Fold constants, merge equal nodes and skip those that change nothing.

Dead nodes need no rule: a graph holds only what its outputs need.
"""

from collections.abc import Hashable

from ..._arrays.transfers import download
from ..._base.dtypes import is_complex
from ..._ops.arithmetic import divide, multiply
from ..._ops.copies import Cast, Copy
from ..._ops.nodes import Node, constant_node
from ..._ops.shapes import Reshape, Transpose
from .._graph import Graph, with_operands
from .._lasting import compute_constant


def clean_up(graph: Graph) -> Graph:
    seen: dict[Hashable, Node] = {}

    def rule(_: Node, node: Node) -> Node:
        node = _simplified(node)
        key = _identity(node)
        if key not in seen:
            seen[key] = folded(node)
        return seen[key]

    return graph.rewrite(rule)


def folded(node: Node) -> Node:
    """The node's value as a constant, if all its operands are constants."""
    if node.op is None or not all(operand.is_constant for operand in node.operands):
        return node
    return constant_node(compute_constant(node.op, [x.constant for x in node.operands], node.spec))


def _identity(node: Node) -> Hashable:
    """Equal for nodes that are sure to hold the same values in the same layout."""
    if node.op is not None:
        return node.op, node.operands, node.spec
    if not node.is_constant:
        return node
    if node.spec.size == 1:  # each number in the function has become an array of its own
        return node.spec, download(node.constant).tobytes()
    return node.spec, node.spec.device.address(node.constant)


def _simplified(node: Node) -> Node:
    if node.op is None:
        return node
    first = node.operands[0]
    if isinstance(node.op, Reshape) and isinstance(first.op, Reshape):
        node = with_operands(node, *first.operands)
    elif isinstance(node.op, Transpose) and isinstance(first.op, Transpose):
        axes = tuple(first.op.axes[axis] for axis in node.op.axes)
        node = Node(node.spec, Transpose(axes), first.operands)
    first = node.operands[0]
    if (node.is_view or isinstance(node.op, Copy)) and node.spec == first.spec:
        return first
    if isinstance(node.op, Cast) and node.spec.dtype == first.spec.dtype:
        return first
    # A complex product with 1 is no identity: it multiplies an infinite part by 0.
    if node.op not in (multiply, divide) or is_complex(node.spec.dtype):
        return node
    if node.spec == first.spec and _is_one(node.operands[1]):
        return first
    if node.op == multiply and node.spec == node.operands[1].spec and _is_one(first):
        return node.operands[1]
    return node


def _is_one(node: Node) -> bool:
    return number_of(node) == 1


def number_of(node: Node) -> float | None:
    """The value of a real constant that is one number, perhaps broadcast."""
    if not node.is_constant or any(node.spec.strides) or node.spec.size == 0:
        return None
    first = download(node.constant[(*(0,) * node.spec.ndim, ...)])
    return None if is_complex(node.dtype) else float(first)
