"""Tracing a stage: as many operations as can be compiled together, for one set of shapes.

Whatever follows from shapes and constants is computed on the way, and so folds away. A stage ends
at an operation that must run by itself: one without a translation, or one whose translation needs
values that only the call knows.
"""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._arrays.specs import spec_of
from .._ops.nodes import Node, needed_for
from ..graph._graph import Graph
from ..graph._snapshots import Snapshot, without_repeats
from ..graph._trace import Trace
from ..graph._tracer import Closure
from ._operations import OPAQUE
from ._script import Script
from ._translations.operands import (
    UnsupportedError,
    is_plain,
    is_small,
    variable,
)

# A trace computes constants of up to this size anew, such as a norm's gains. The compiler knows
# those by their values, and the larger ones by their memory.
_LARGEST_COMPUTED_BYTES = 64 << 10
# Each shape keeps what its trace has worked out, such as masks. Beyond this, every call does that
# work again, so that memory does not grow with the shapes seen.
_MOST_FOLDED_BYTES = 1 << 20


class Stage(NamedTuple):
    """What a trace has found out. It holds for every call with the same key."""

    start: int
    end: int  # the position of the operation that runs by itself after it, if there is one
    # The values that outlive it: what it got, what its plan gives, and what it has worked out.
    passed: tuple[str, ...]
    computed: tuple[str, ...]
    folded: dict[str, Any]
    # The values that the next stage takes as constants.
    known: frozenset[str]
    # The positions of the operations that are in its plan.
    compiled: frozenset[int]


def key_of(values: Mapping[str, Any], known: Collection[str]) -> tuple[Hashable, list[Any]]:
    """All that a trace depends on, and the arrays that its plan takes."""
    key: list[Hashable] = []
    arrays = []
    for name, value in values.items():
        if not is_plain(value):
            key.append(name)
        elif name in known:
            key.append((name, value.dtype, value.shape, value.tobytes()))
        else:
            key.append((name, spec_of(value)))
            arrays.append(value)
    return tuple(key), arrays


def trace_stage(
    script: Script, start: int, values: Mapping[str, Any], known: Collection[str]
) -> Trace:
    """Its plan gives the pair of a `Stage` and the arrays of its `computed`."""
    given = {name: _stand_in(value, name in known) for name, value in values.items()}
    traced = {"": None, **script.constants, **given}
    end = _trace_operations(script, start, traced)

    def outlives(name: str) -> bool:
        return script.last_reads.get(name, -1) >= end

    results = {
        position: [name for name in script.operations[position].outputs if name and name in traced]
        for position in range(start, end)
    }
    made = {name: traced[name] for names in results.values() for name in names}
    nodes = {name: x for name, x in made.items() if isinstance(x, Node)}
    computed = {name: x for name, x in nodes.items() if outlives(name)}
    folded = {name: x for name, x in made.items() if name not in nodes and outlives(name)}
    small = (name for name, x in folded.items() if is_small(x))
    stage = Stage(
        start=start,
        end=end,
        passed=tuple(filter(outlives, values)),
        computed=tuple(computed),
        folded=folded,
        known=frozenset([*filter(outlives, known), *small]),
        compiled=frozenset(i for i, names in results.items() if nodes.keys() & names),
    )
    inputs = tuple(x for x in given.values() if isinstance(x, Node))
    graph = _graph(inputs, computed, script.outputs)
    weights = set(map(id, script.constants.values()))
    sized = {id(x) for x in (*given.values(), *made.values())} - weights
    graph, closure = _with_sized_inputs(graph, sized)
    return Trace(graph, lambda arrays: (stage, arrays), closure, {}, _snapshots(graph))


def _trace_operations(script: Script, start: int, traced: dict[str, Any]) -> int:
    """Add results to `traced`, and give the position of the first operation that has none."""
    room = _MOST_FOLDED_BYTES
    for position, operation in enumerate(script.operations[start:], start):
        operands = [traced[name] for name in operation.inputs]
        try:
            results = operation.trace(operands)
        except UnsupportedError:
            return position
        if (nbytes := sum(_new_bytes(result, operands) for result in results)) > room:
            return position
        room -= nbytes
        traced.update(pair for pair in zip(operation.outputs, results, strict=False) if pair[0])
    return len(script.operations)


def _new_bytes(result: Any, operands: list[Any]) -> int:
    if not isinstance(result, np.ndarray) or is_small(result):
        return 0
    is_view = any(isinstance(x, np.ndarray) and np.may_share_memory(x, result) for x in operands)
    return 0 if is_view else int(without_repeats(result).nbytes)


def _stand_in(value: Any, is_known: bool) -> Any:
    if not is_plain(value):
        return OPAQUE
    return value if is_known else Node(spec_of(value))


def _graph(inputs: tuple[Node, ...], results: dict[str, Node], outputs: Collection[str]) -> Graph:
    """The model's outputs come in C order, and other results in the one that is nearest."""
    specs = tuple(
        x.spec.dense() if name in outputs else x.spec.compact() for name, x in results.items()
    )
    nodes = sorted(needed_for(results.values()), key=lambda node: node.serial)
    return Graph.of_nodes(inputs, tuple(results.values()), specs, nodes)


def _with_sized_inputs(graph: Graph, sized: Collection[int]) -> tuple[Graph, Closure]:
    """The arrays with these ids follow from the shapes, as a mask or a range does.

    As inputs they leave the graph the same for other sizes, and so fit to be their template.
    """
    inputs = {
        node: Node(node.spec)
        for node in graph.nodes
        if node.is_constant and id(node.constant) in sized and node.spec.size != 1
    }
    graph = graph.substitute(inputs)
    closure = Closure([(variable(node.constant), node.spec) for node in inputs], [], [])
    all_inputs = *graph.inputs, *inputs.values()
    return Graph.of_nodes(all_inputs, graph.outputs, graph.results, graph.nodes), closure


def _snapshots(graph: Graph) -> dict[Node, Snapshot | None]:
    return {
        node: Snapshot(node.constant)
        for node in graph.nodes
        if node.is_constant and node.spec.nbytes <= _LARGEST_COMPUTED_BYTES
    }
