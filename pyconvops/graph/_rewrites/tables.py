"""Replace whatever takes eight bits to eight bits, one element at a time, with its table."""

from typing import NamedTuple

import numpy as np

from ..._base.dtypes import is_eight_bit, is_float
from ..._base.types import Array
from ..._ops.elementwise import Elementwise
from ..._ops.formula import suits_formulas
from ..._ops.fused import Fused
from ..._ops.look_up import LookUp
from ..._ops.nodes import Node, constant_node
from ..._ops.running import compute
from .._graph import Graph
from .cleanup import number_of

_BYTES = np.arange(256, dtype=np.uint8)


class _Function(NamedTuple):
    source: Node
    values: Array  # for each byte of the source


def make_tables(graph: Graph) -> Graph:
    """Quantize and Dequantize must be formulas by now, and so on the host."""
    functions: dict[Node, _Function] = {}
    tables = {}
    for node in graph.nodes:
        if function := _function_of(node, functions):
            functions[node] = function
            if is_eight_bit(node.dtype):
                operands = function.source, constant_node(function.values)
                tables[node] = Node(node.spec, LookUp(), operands)
        elif is_eight_bit(node.dtype) and not node.is_constant and suits_formulas(node.spec):
            functions[node] = _Function(node, _BYTES.view(node.dtype))
    return graph.substitute(tables)


def _function_of(node: Node, functions: dict[Node, _Function]) -> _Function | None:
    sources = {functions[x].source for x in node.operands if x in functions}
    if not isinstance(node.op, Elementwise) or len(sources) != 1:
        return None
    (source,) = sources
    numbers = [x for x in node.operands if x not in functions]
    # Only a formula takes the bytes, so NumPy's arithmetic on integers stays as it is.
    if not (isinstance(node.op, Fused) or all(is_float(x.dtype) for x in node.operands)):
        return None
    if source.shape != node.shape or any(number_of(x) is None for x in numbers):
        return None
    arrays = [
        functions[x].values if x in functions else x.constant[(*(0,) * x.spec.ndim, ...)]
        for x in node.operands
    ]
    with np.errstate(all="ignore"):
        return _Function(source, compute(node.op, arrays, np.empty(len(_BYTES), node.dtype)))
