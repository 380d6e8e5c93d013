"""Running a graph as a row of stages, each compiled for the shapes that reach it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto

from .._arrays.operands import addressable
from ..graph._arenas import ArenaPool
from ..graph._compile import MAX_PLANS
from ..graph._programs import Program, Programs
from ._control_flow import CONTROL_FLOW
from ._operations import Operation
from ._script import Script
from ._stages import Stage, key_of, trace_stage
from ._tensors import as_array
from ._translations.operands import is_plain


class Runner:
    """Making one raises NotImplementedError if there is an op that nothing can run."""

    def __init__(
        self,
        graph: GraphProto,
        opsets: dict[str, int],
        weights: Mapping[str, Any],
        arenas: ArenaPool | None = None,
    ) -> None:
        """Those of the graph's inputs and outer values that are among `weights` are constants."""
        self._arenas = arenas or ArenaPool()
        inputs = {x.name for x in graph.input}
        own = {x.name: as_array(x) for x in graph.initializer if x.name not in inputs}
        constants = {**weights, **own}
        operations = self._operations(graph.node, opsets, constants)
        self.script = Script.of(operations, constants, [x.name for x in graph.output])
        self._programs: dict[int, Programs] = {}  # by the position at which their stages start

    def __call__(self, feed: Mapping[str, Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return self.run(feed, Programs.run, Operation.run)

    def run(
        self,
        feed: Mapping[str, Any],
        run_plan: Callable[[Programs, Program, Sequence[Any]], tuple[Stage, list[Any]]],
        run_alone: Callable[[Operation, Sequence[Any]], list[Any]],
    ) -> list[Any]:
        """The outputs, which share memory with nothing. A profiler passes functions of its own."""
        script = self.script
        values = {x: feed[x] for x in feed if x in script.last_reads and x not in script.constants}
        known: Collection[str] = ()
        position, fresh = 0, set[str]()
        while position < len(script.operations):
            stage, arrays = run_plan(*self._program(position, values, known))
            values = {name: values[name] for name in stage.passed} | stage.folded
            values.update(zip(stage.computed, arrays, strict=True))
            position, known = stage.end, stage.known
            fresh.update(stage.computed)
            if position < len(script.operations):
                operation = script.operations[position]
                results = run_alone(operation, [self._value(x, values) for x in operation.inputs])
                values.update(zip(operation.outputs, map(_usable, results), strict=False))
                position += 1
        return [
            values[name] if name in fresh else _copy(self._value(name, values))
            for name in script.outputs
        ]

    def _program(
        self, position: int, values: dict[str, Any], known: Collection[str]
    ) -> tuple[Programs, Program, list[Any]]:
        if position not in self._programs:
            self._programs.setdefault(position, Programs(MAX_PLANS, self._arenas))
        programs, (key, arrays) = self._programs[position], key_of(values, known)
        program, sized = programs.find(key) or programs.add(
            key, lambda _: trace_stage(self.script, position, values, known)
        )
        return programs, program, arrays + sized

    def _value(self, name: str, values: dict[str, Any]) -> Any:
        return values.get(name, self.script.constants.get(name)) if name else None

    def _operations(
        self, nodes: Iterable[NodeProto], opsets: dict[str, int], constants: dict[str, Any]
    ) -> list[Operation]:
        def compiled(body: GraphProto) -> Runner:
            hidden = {x.name for x in body.input}
            outer = {name: x for name, x in constants.items() if name not in hidden}
            return Runner(body, opsets, outer, self._arenas)

        operations, lacking = [], set[str]()
        for node in nodes:
            try:
                control = None if node.domain else CONTROL_FLOW.get(node.op_type)
                interpreter = None if control is None else control(node, compiled)
                operations.append(Operation(node, opsets, interpreter))
                operations[-1].check()
            except LackingOpsError as error:
                lacking |= error.ops
            except NotImplementedError as error:
                lacking.add(str(error))
        if lacking:
            raise LackingOpsError(lacking)
        return operations


class LackingOpsError(NotImplementedError):
    def __init__(self, ops: set[str]) -> None:
        super().__init__(ops)
        self.ops = ops

    def __str__(self) -> str:
        names = ", ".join(sorted(self.ops))
        return f"the model has ops that neither pyconvops nor onnx.reference runs: {names}"


def _usable(value: Any) -> Any:
    """In an array that our kernels can read. ONNX Runtime gives strings as objects."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return value.astype(object)
    return addressable(value) if is_plain(value) else value


def _copy(value: Any) -> Any:
    return np.array(value, order="C") if isinstance(value, np.ndarray) else deepcopy(value)
