"""Copy each operand that is not dense, once for all the ops that want it so."""

from ..._ops.copies import Copy
from ..._ops.nodes import Node, copy_node
from .._graph import Graph, with_operands


def make_contiguous(graph: Graph) -> Graph:
    copies: dict[Node, Node] = {}

    def dense(node: Node) -> Node:
        if node.spec.is_dense:
            return node
        if node not in copies:
            copies[node] = copy_node(
                node, node.spec.dense(channels_last=bool(node.spec.prefers_channels_last()))
            )
        return copies[node]

    def rule(_: Node, node: Node) -> Node:
        op, operands = node.op, node.operands
        if op == Copy("contiguous"):
            return copies.setdefault(operands[0], node)
        if op is None:
            return node
        return with_operands(
            node, *(dense(x) if op.wants_dense(i) else x for i, x in enumerate(operands))
        )

    return graph.rewrite(rule)
