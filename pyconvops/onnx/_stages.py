"""Tracing a stage: as many operations as can be compiled together, for one set of shapes.

Whatever follows from shapes and constants is computed on the way, and so folds away. A stage ends
at an operation that must be interpreted, or at one whose result's shape depends on data.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays.specs import spec_of
from .._ops.nodes import Node, needed_for
from ..graph._graph import Graph
from ..graph._snapshots import Snapshot
from ..graph._trace import Trace
from ..graph._tracer import Closure
from ._operations import OPAQUE, Operation
from ._translations.operands import (
    MOST_KNOWN_VALUES,
    NeedsValueError,
    UnsupportedError,
    is_plain,
)

# A trace computes constants of up to this size anew, such as a norm's gains. The compiler knows
# those by their values, and the larger ones by their memory.
_LARGEST_COMPUTED_BYTES = 64 << 10


class Script(NamedTuple):
    """A graph's operations, without those that have been folded into constants."""

    operations: Sequence[Operation]
    constants: Mapping[str, Any]
    outputs: Collection[str]
    last_reads: Mapping[str, int]  # the position of each value's last reader


class Stage(NamedTuple):
    """What a trace has found out. It holds for every call with the same key."""

    start: int
    end: int
    # The values that outlive it: what it got, what its plan gives, and what it has worked out.
    passed: tuple[str, ...]
    computed: tuple[str, ...]
    folded: dict[str, Any]
    # The values that the next stage takes as constants.
    known: frozenset[str]
    # Whether the operation at `end` is to be interpreted.
    interprets: bool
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
    traced, compiled = {"": None, **script.constants, **given}, []
    end, interprets, needed = start, False, []
    for operation in script.operations[start:]:
        operands = [traced[name] for name in operation.inputs]
        try:
            results = operation.trace(operands)
        except NeedsValueError as error:
            needed = [name for name in operation.inputs if traced[name] is error.node]
            # A constant that is kept as a node has no value in a call either.
            interprets = any(name in script.constants for name in needed)
            break
        except UnsupportedError:
            interprets = True
            break
        traced.update(x for x in zip(operation.outputs, results, strict=False) if x[0])
        if any(isinstance(result, Node) for result in results):
            compiled.append(end)
        end += 1

    def outlives(name: str) -> bool:
        return script.last_reads.get(name, -1) >= end

    made = [x for step in script.operations[start:end] for x in step.outputs if x and outlives(x)]
    passed = tuple(filter(outlives, values))
    computed = tuple(name for name in made if isinstance(traced[name], Node))
    folded = {name: traced[name] for name in made if name not in computed}
    small = [name for name, x in folded.items() if is_plain(x) and x.size <= MOST_KNOWN_VALUES]
    now_known = frozenset([*filter(outlives, known), *small, *needed])
    stage = Stage(start, end, passed, computed, folded, now_known, interprets, frozenset(compiled))

    inputs = tuple(x for x in given.values() if isinstance(x, Node))
    graph = _graph(inputs, {name: traced[name] for name in computed}, script.outputs)
    snapshots: dict[Node, Snapshot | None] = {
        node: Snapshot(node.constant)
        for node in graph.nodes
        if node.is_constant and node.spec.nbytes <= _LARGEST_COMPUTED_BYTES
    }
    return Trace(graph, lambda arrays: (stage, arrays), Closure([], [], []), {}, snapshots)


def _stand_in(value: Any, is_known: bool) -> Any:
    if not is_plain(value):
        return OPAQUE
    # A known value may be the caller's array, which a plan must not keep.
    return np.array(value) if is_known else Node(spec_of(value))


def _graph(inputs: tuple[Node, ...], results: dict[str, Node], outputs: Collection[str]) -> Graph:
    """The model's outputs come in C order, and other results in the one that is nearest."""
    specs = tuple(
        x.spec.dense() if name in outputs else x.spec.compact() for name, x in results.items()
    )
    nodes = sorted(needed_for(results.values()), key=lambda node: node.serial)
    return Graph.of_nodes(inputs, tuple(results.values()), specs, nodes)
