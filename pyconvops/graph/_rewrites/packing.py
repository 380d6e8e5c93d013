"""Keep constant weights in the form that the kernels read.

The kernel chooses that form with its algorithm, packed panels or Winograd's transform, and fills it
in the plan's first call, unless another plan of the function holds the same form.
"""

from dataclasses import replace

from ..._arrays.devices import HOST
from ..._ops.layers.passes import DataPass
from ..._ops.nodes import Node
from .._constants import ConstantPool
from .._graph import Graph


def pack(graph: Graph, constants: ConstantPool) -> Graph:
    def rule(_: Node, node: Node) -> Node:
        op = node.op
        if not isinstance(op, DataPass) or op.layer.is_complex or node.spec.device is not HOST:
            return node
        packed = [node.operands[i] for i in op.packed_operands]
        if not all(x.is_constant for x in packed):
            return node
        weights = constants.weights(*(x.constant for x in packed))
        return Node(node.spec, replace(op, constant_weights=weights), node.operands)

    return graph.rewrite(rule)
