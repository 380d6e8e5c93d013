"""Have a max pool note where its maxima are, so that its gradient need not search again."""

from math import prod

from ..._arrays.devices import HOST
from ..._base.dtypes import FLOAT32, FLOAT64
from ..._cpu import MOST_NOTED_TAPS
from ..._ops.nodes import Node, trace
from ..._ops.pooling import AddAtMaxima, FindMaxima, MaxPool, MaxPoolBackward, Pooling
from .._graph import Graph


def note_maxima(graph: Graph) -> Graph:
    pools = {_search(node) for node in graph.nodes if isinstance(node.op, MaxPool)}
    gradients = (node for node in graph.nodes if isinstance(node.op, MaxPoolBackward))
    repeated = pools & {_search(node) for node in gradients if _suits_kernels(node)}
    if not repeated:
        return graph
    taps: dict[tuple[Pooling, Node], Node] = {}

    def rule(old: Node, node: Node) -> Node:
        if isinstance(op := node.op, MaxPool) and _search(old) in repeated:
            taps[_search(old)] = trace(FindMaxima(op.pooling, which=1), *node.operands)
            return Node(node.spec, FindMaxima(op.pooling), node.operands)
        if isinstance(op, MaxPoolBackward) and _search(old) in taps and _suits_kernels(node):
            return Node(node.spec, AddAtMaxima(op.pooling), (node.operands[0], taps[_search(old)]))
        return node

    return graph.rewrite(rule)


def _search(node: Node) -> tuple[Pooling, Node]:
    assert isinstance(node.op, (MaxPool, MaxPoolBackward))
    return node.op.pooling, node.operands[-1]


def _suits_kernels(gradient: Node) -> bool:
    dtypes = {x.dtype for x in (gradient, *gradient.operands)}
    has_few_taps = prod(_search(gradient)[0].window.taps) <= MOST_NOTED_TAPS
    return gradient.spec.device is HOST and dtypes in ({FLOAT32}, {FLOAT64}) and has_few_taps
