"""Lazy results for Dask arrays. This is imported when the first of them arrives.

A public function checks its call and names an op as ever. Here the op's result is cut into blocks,
and each becomes a smaller op of the same kind on the part of the data that it reads.
"""

from collections.abc import Callable, Mapping

from .._base.types import Array
from .._ops.copies import AsFloat
from .._ops.layers.passes import BackwardInput, BackwardWeight, Forward
from .._ops.nodes import Node
from .._ops.pooling import AvgPool, MaxPool
from ._filters import lazy_filter
from ._layers import backward_input, backward_weight, forward
from ._operands import as_lazy_operands, spec_of
from ._pools import pool

__all__ = ["as_lazy_operands", "lazy_array_of", "lazy_filter", "spec_of"]

# Each takes the op, the dtype of its result, and its operands.
_BLOCKWISE: dict[type, Callable[..., Array]] = {
    Forward: forward,
    BackwardInput: backward_input,
    BackwardWeight: backward_weight,
    MaxPool: pool,
    AvgPool: pool,
    AsFloat: lambda op, dtype, x: x,  # integers travel as they are, and each block converts its own
}


def lazy_array_of(node: Node, inputs: Mapping[Node, Array]) -> Array:
    """The Dask array of a node, from those of the nodes that it starts from."""
    if node.op is None:
        return inputs[node]
    if type(node.op) not in _BLOCKWISE:
        raise NotImplementedError(f"{node.op.name} has no rule for the blocks of a Dask array")
    operands = (lazy_array_of(operand, inputs) for operand in node.operands)
    return _BLOCKWISE[type(node.op)](node.op, node.dtype, *operands)
