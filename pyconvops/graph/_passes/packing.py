"""Keep constant weights in the form that the kernels read.

The kernel chooses that form with its algorithm, packed panels or Winograd's transform, and fills it
in the plan's first call.
"""

from dataclasses import replace

from ..._cpu import PreparedWeights
from ..._devices import HOST
from ...autograd._nodes import Node
from ...autograd._ops import BackwardInput, Forward
from .._graph import Graph


def pack(graph: Graph) -> Graph:
    def rule(_: Node, node: Node) -> Node:
        op = node.op
        if not (isinstance(op, (Forward, BackwardInput)) and node.operands[1].is_constant):
            return node
        if not op.layer.is_real or node.spec.device is not HOST:
            return node
        return Node(node.spec, replace(op, prepared=PreparedWeights()), node.operands)

    return graph.rewrite(rule)
