"""A routine whose stretches of kernels run in C++, without Python or the GIL between them."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from time import perf_counter
from typing import Any, TypeAlias

from .._arrays.devices import HOST
from .._base.dtypes import is_float
from .._base.geometry import MAX_RANK
from .._base.types import Array
from .._cpu import Stretch
from .._ops.nodes import Node
from .._ops.op import Kernel
from .._ops.running import Routine, Step
from ._graph import base_of

# It runs one step or many, on a routine's list of arrays.
_Stage: TypeAlias = Callable[[list[Array]], None]

# The owners of the arrays that keep their places relative to each other. Any other owns itself.
_CONSTANTS, _ARENA = -1, -2


class NativeRoutine(Routine):
    """Its first run records the drivers that each step calls: see csrc/bindings/stretch.h."""

    def __init__(self, nodes: Collection[Node], given: Sequence[Node], in_arena: Collection[Node]):
        super().__init__(nodes, given)
        self._in_arena = in_arena
        self._recording: tuple[Stretch, list[_Stage]] | None = None

    def run(self, arrays: list[Array]) -> list[Array]:
        self._complete(arrays)
        recording = self._recording
        if recording is None or not recording[0].is_current():
            self._recording = self._record(arrays)
        else:
            for stage in recording[1]:
                stage(arrays)
        return arrays

    def time_steps(self, arrays: list[Array]) -> list[float]:
        """Run the steps one by one, and give the seconds of each."""
        self._complete(arrays)
        seconds = []
        for kernel, pick in self._kernels:
            start = perf_counter()
            kernel(*pick(arrays))
            seconds.append(perf_counter() - start)
        return seconds

    def _record(self, arrays: list[Array]) -> tuple[Stretch, list[_Stage]]:
        """Run the steps. The stretch that is returned tells how long the stages stay current."""
        first = stretch = Stretch()
        stages: list[_Stage] = []
        slots = range(len(arrays))
        for step, (kernel, pick) in zip(self.steps, self._kernels, strict=True):
            if not _can_be_recorded(step):
                kernel(*pick(arrays))
            elif stretch.record(kernel, pick(arrays), pick(slots), self._owners(step)):
                if stretch.run not in stages[-1:]:
                    stages.append(stretch.run)
                continue
            stages.append(partial(_run_in_python, kernel, pick))
            stretch = Stretch()
        return first, stages

    def _owners(self, step: Step) -> list[int]:
        return [
            _CONSTANTS
            if base.is_constant
            else _ARENA
            if base in self._in_arena
            else self.slots[base]
            for base in map(base_of, filter(None, (*step.results, *step.operands)))
        ]


def _can_be_recorded(step: Step) -> bool:
    if not step.op.only_calls_kernels:
        return False
    for node in filter(None, (*step.results, *step.operands)):
        shape, dtype, _, device = node.spec
        is_taken = is_float(dtype) or step.op.kernels_take_integers
        if device is not HOST or not is_taken or len(shape) > MAX_RANK or 0 in shape:
            return False
    return True


def _run_in_python(kernel: Kernel, pick: Callable[[Any], Any], arrays: list[Array]) -> None:
    kernel(*pick(arrays))
