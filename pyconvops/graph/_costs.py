"""How long a graph takes, as far as that depends on its memory order."""

from functools import cache
from math import prod

from .._arrays.devices import HOST
from .._arrays.specs import Spec
from .._ops.copies import Copy
from .._ops.layers.passes import BackwardWeightAndBias, DataPass, PassOp
from .._ops.pooling import Pool
from ._graph import Graph

# In cycles of one core, as the kernels' own estimates are.
_COPY_CALL, _COPY_ELEMENT = 20_000, 3
_POOL_ELEMENT = 1  # what a pool takes longer in C order


def estimate_cycles(graph: Graph) -> float:
    """Copies and pools count, and convolutions: on a GPU, just the copies that they make."""
    convolution = cache(_convolution)  # a network repeats its layers
    cycles = 0.0
    for node in graph.written:
        op = node.op
        if isinstance(op, BackwardWeightAndBias) and op.which == 0:
            op = op.weight
        if isinstance(op, Copy):
            cycles += _copy(node.spec)
        elif isinstance(op, Pool) and not node.spec.lies_in(True):
            cycles += _POOL_ELEMENT * prod(op.pooling.x_shape)
        elif isinstance(op, PassOp) and op.is_image(0) and not op.layer.is_complex:
            first, second = node.operands[:2]
            if node.spec.device is HOST:
                constant_weights = isinstance(op, DataPass) and second.is_constant
                cycles += convolution(op, constant_weights, node.spec, first.spec, second.spec)
            elif first.dtype.itemsize == 2 and not first.spec.lies_in(True):
                cycles += _copy(first.spec)  # the tensor cores read channels-last
    return cycles


def _convolution(op: PassOp, constant_weights: bool, *specs: Spec) -> float:
    """From the specs of the result and the two operands."""
    roles = zip(op.computes.roles, specs, strict=True)
    arrays = {role: spec.compact().allocate() for role, spec in roles}  # which are never touched
    estimates = op.layer.estimates(op.computes, **arrays, constant_weights=constant_weights)
    return min(estimates.values(), default=0)


def _copy(spec: Spec) -> float:
    return _COPY_CALL + _COPY_ELEMENT * spec.size
