"""Running a graph as a row of stages, each compiled for the shapes that reach it."""

from collections import Counter, defaultdict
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
from ._stages import Script, Stage, key_of, trace_stage
from ._tensors import as_array
from ._translations import TAKE_QUANTIZED_WEIGHTS
from ._translations.operands import NeedsValueError, UnsupportedError, is_plain, materialized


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
        self._outputs = [x.name for x in graph.output]
        inputs = {x.name for x in graph.input}
        own = {x.name: as_array(x) for x in graph.initializer if x.name not in inputs}
        constants = {**weights, **own}
        operations = _needed(self._operations(graph.node, opsets, constants), self._outputs)
        folded, operations = _fold(operations, constants, self._outputs)
        self.folded_kinds = Counter(operation.kind for operation in folded)
        last_reads = {name: i for i, step in enumerate(operations) for name in step.inputs}
        last_reads |= dict.fromkeys(self._outputs, len(operations))
        constants = {name: x for name, x in constants.items() if name in last_reads}
        self.script = Script(operations, constants, set(self._outputs), last_reads)
        self._programs: dict[int, Programs] = {}  # by the position at which their stages start

    def __call__(self, feed: Mapping[str, Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return self.run(feed, Programs.run, Operation.interpret)

    def run(
        self,
        feed: Mapping[str, Any],
        run_plan: Callable[[Programs, Program, Sequence[Any]], tuple[Stage, list[Any]]],
        interpret: Callable[[Operation, Sequence[Any]], list[Any]],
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
            if stage.interprets:
                operation = script.operations[position]
                results = interpret(operation, [self._value(x, values) for x in operation.inputs])
                values.update(zip(operation.outputs, map(_usable, results), strict=False))
                position += 1
        return [
            values[name] if name in fresh else _copy(self._value(name, values))
            for name in self._outputs
        ]

    def _program(
        self, position: int, values: dict[str, Any], known: Collection[str]
    ) -> tuple[Programs, Program, list[Any]]:
        if position not in self._programs:
            self._programs.setdefault(position, Programs(MAX_PLANS, self._arenas))
        programs, (key, arrays) = self._programs[position], key_of(values, known)
        program, _ = programs.find(key) or programs.add(
            key, lambda _: trace_stage(self.script, position, values, known)
        )
        return programs, program, arrays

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
                operations.append(Operation(node, opsets, control and control(node, compiled)))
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


def _needed(operations: list[Operation], outputs: Iterable[str]) -> list[Operation]:
    read, needed = set(outputs), []
    for operation in reversed(operations):
        if not read.isdisjoint(filter(None, operation.outputs)):
            needed.append(operation)
            read.update(operation.inputs)
    return needed[::-1]


def _fold(
    operations: list[Operation], constants: dict[str, Any], outputs: Iterable[str]
) -> tuple[list[Operation], list[Operation]]:
    """Add to `constants` what follows from them. Gives the operations that did, and the others."""
    readers = defaultdict(set, {name: {"output"} for name in outputs})
    for operation in operations:
        for name in operation.inputs:
            readers[name].add(operation.kind)
    folded, left = [], []
    for operation in operations:
        try:
            operands = [constants[name] if name else None for name in operation.inputs]
            with np.errstate(all="ignore"):
                results = operation.trace(operands)
        except (KeyError, NeedsValueError, UnsupportedError):
            left.append(operation)
            continue
        folded.append(operation)
        for name, result in zip(operation.outputs, results, strict=False):
            # Weights stay a node that dequantizes them, so that a layer can find their eight bits.
            is_weights = readers[name] <= TAKE_QUANTIZED_WEIGHTS
            constants[name] = result if is_weights else materialized(result)
    return folded, left


def _usable(value: Any) -> Any:
    return addressable(value) if is_plain(value) else value


def _copy(value: Any) -> Any:
    return np.array(value, order="C") if isinstance(value, np.ndarray) else deepcopy(value)
