"""How long a graph takes, as far as that depends on its memory order."""

from functools import cache
from math import prod
from typing import Any, cast

from .._cpu import conv_candidates
from .._devices import HOST, Device
from .._types import Array
from ..autograd._ops import Copy
from ..autograd._ops.layers import Pass, WeightedPass
from ..autograd._ops.pooling import Pool
from ..autograd._specs import Spec
from ._graph import Graph

# In cycles of one core, as the kernels' own estimates are.
_COPY_CALL, _COPY_ELEMENT = 20_000, 3
_POOL_ELEMENT = 1  # what a pool takes longer in C order


class _Estimator:
    """Stands in for the host and its kernels, and asks their cost model instead."""

    def __init__(self, packed: bool) -> None:
        self.kernels, self.packed, self.cycles = self, packed, 0.0

    def _add(self, problem: Any, which_pass: int, x: Array, w: Array, y: Array) -> None:
        candidates = conv_candidates(problem, which_pass, x, w, y, self.packed)
        self.cycles += min(cycles for _, cycles in candidates)

    def conv_forward(self, problem: Any, x: Array, w: Array, y: Array, *_: Any) -> None:
        self._add(problem, 0, x, w, y)

    def conv_backward_input(self, problem: Any, gy: Array, w: Array, gx: Array, *_: Any) -> None:
        self._add(problem, 1, gx, w, gy)

    def conv_backward_weight(self, problem: Any, gy: Array, x: Array, gw: Array, *_: Any) -> None:
        self._add(problem, 2, x, gw, gy)


def estimate_cycles(graph: Graph) -> float:
    """Copies and pools count, and convolutions: on a GPU, just the copies that they make."""

    @cache
    def convolution(op: Pass, packed: bool, *specs: Spec) -> float:
        if not all(spec.size for spec in specs):
            return 0
        estimator = _Estimator(packed)
        op.run(cast(Device, estimator), *(spec.compact().allocate() for spec in specs))
        return estimator.cycles

    cycles = 0.0
    for node in graph.steps:
        op = node.op
        if isinstance(op, Copy):
            cycles += _copy(node.spec)
        elif isinstance(op, Pool) and not node.spec.lies_in(True):
            cycles += _POOL_ELEMENT * prod(op.pooling.x_shape)
        elif isinstance(op, Pass) and op.is_image(0) and op.layer.is_real:
            specs = node.spec, *(operand.spec for operand in node.operands)
            packed = isinstance(op, WeightedPass) and node.operands[1].is_constant
            if node.spec.device is HOST:
                cycles += convolution(op, packed, *specs)
            elif specs[1].dtype.itemsize == 2 and not specs[1].lies_in(True):
                cycles += _copy(specs[1])  # the tensor cores read channels-last
    return cycles


def _copy(spec: Spec) -> float:
    return _COPY_CALL + _COPY_ELEMENT * spec.size
