"""What a traced function uses besides its arguments.

An array is a constant. A Variable from outside is one more input of the graph, which each call
reads anew.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple
from weakref import WeakValueDictionary

from .._arrays.operands import addressable
from .._arrays.specs import Spec, spec_of
from .._base.types import Array
from .._ops.nodes import Node, constant_node
from .._ops.running import compute
from ..autograd._recorded import Recorded, this_thread
from ._graph import Graph, base_of
from ._rewrites.cleanup import folded
from ._snapshots import Snapshot, Watched, is_small, place_of


class Closure(NamedTuple):
    """The Variables that a function closes over, and what its graph takes for granted of them."""

    inputs: list[tuple[Recorded, Spec]]
    # Python has seen these values, so they may have steered it or gone into constants.
    seen_data: list[tuple[Recorded, Snapshot]]
    seen_grads: list[tuple[Recorded, Snapshot]]

    @property
    def seen_arrays(self) -> list[Array]:
        snapshots = (snapshot for _, snapshot in (*self.seen_data, *self.seen_grads))
        return [snapshot.array for snapshot in snapshots if snapshot.is_array]

    def sharing_snapshots(self, others: Iterable["Closure"]) -> "Closure":
        """With the snapshots of other closures in the place of its own, where those still match."""
        known: defaultdict[int, set[Snapshot]] = defaultdict(set)
        for other in others:
            for _, snapshot in other.seen_data + other.seen_grads:
                known[id(snapshot.array)].add(snapshot)

        def shared(variable: Recorded, own: Snapshot) -> tuple[Recorded, Snapshot]:
            return variable, next((x for x in known[id(own.array)] if x.matches(own.array)), own)

        return self._replace(
            seen_data=list(starmap(shared, self.seen_data)),
            seen_grads=list(starmap(shared, self.seen_grads)),
        )

    def arrays(self) -> list[Array] | None:
        """The inputs as they are now, or None if the function must be traced again."""
        arrays = []
        for variable, spec in self.inputs:
            arrays.append(array := addressable(variable._stored))
            if spec_of(array) != spec:
                return None
        for variable, snapshot in self.seen_data:
            if not snapshot.matches(variable._stored):
                return None
        for variable, snapshot in self.seen_grads:
            if not snapshot.matches(variable._grad):
                return None
        return arrays


@dataclass
class _ClosedOver:
    variable: Recorded
    array: Array  # that it held when the function first used it
    node: Node
    value: Array  # the node, unless the function has assigned something else
    seen: Snapshot | None = None


class Tracer:
    """One trace of a function. `TracerHooks`, in autograd, describes what Variables ask of it."""

    def __init__(self, earlier: Watched) -> None:
        """It takes over those of an earlier trace's snapshots that still match."""
        self._earlier = earlier
        self.watched: Watched = {}
        self.snapshots: dict[Node, Snapshot | None] = {}  # of each constant that is small
        self._own: WeakValueDictionary[int, Recorded] = WeakValueDictionary()
        self._closed_over: dict[int, _ClosedOver] = {}
        self._inputs: dict[Node, _ClosedOver] = {}
        self._seen_grads: dict[int, tuple[Recorded, Snapshot]] = {}
        self._known: dict[Node, bool] = {}
        self._computed: dict[Node, Array] = {}  # for Python, which may write into them

    @contextmanager
    def tracing(self) -> Iterator[None]:
        outer, this_thread.tracer = this_thread.tracer, self
        try:
            yield
        finally:
            this_thread.tracer = outer

    def adopt(self, variable: Recorded) -> None:
        self._own[id(variable)] = variable

    def value_of(self, variable: Recorded) -> Array:
        if type(node := variable._stored) is not Node:
            return node if id(variable) in self._own else self._close_over(variable).value
        if self._computed and base_of(node) in self._computed:
            variable._stored = self._array_of(node)
        return variable._stored

    def assign(self, variable: Recorded, value: Array) -> None:
        if self._is_outer(variable):
            outer = self._close_over(variable)
            outer.value = outer.node if value is outer.array else value
        else:
            variable._stored = value

    def data_of(self, variable: Recorded) -> Array:
        value = self.value_of(variable)
        return self._array_of(value) if type(value) is Node and self._is_known(value) else value

    def depends_on_arguments(self, variables: Iterable[Recorded]) -> bool:
        return any(type(x) is Node and not self._is_known(x) for x in map(self.value_of, variables))

    def grad_of(self, variable: Recorded) -> Array:
        if self._is_outer(variable) and id(variable) not in self._seen_grads:
            self._seen_grads[id(variable)] = variable, Snapshot(variable._grad)
        return variable._grad

    def constant(self, array: Array) -> Node:
        node = constant_node(array)
        self.snapshots[node] = self._watch(node.constant)
        return node

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The nodes of the closed-over Variables, in the closure's order."""
        return tuple(self._inputs)

    def closure(self) -> Closure:
        outers = self._inputs.values()
        return Closure(
            [(outer.variable, outer.node.spec) for outer in outers],
            [(outer.variable, outer.seen) for outer in outers if outer.seen],
            list(self._seen_grads.values()),
        )

    def initialize_parameters(self, graph: Graph) -> bool:
        """Keep a new kind of array that a Variable got before its first use. True if any did."""
        used = set(graph.nodes)
        initialized = [
            outer
            for node, outer in self._inputs.items()
            if not (type(outer.value) is Node or node in used or spec_of(outer.value) == node.spec)
        ]
        for outer in initialized:
            outer.variable._stored, outer.value = outer.value, outer.node
        return bool(initialized)

    def release_kept(self) -> bool:
        """Give arrays to the Variables that the function has made and kept, as a cache does.

        True if it has kept any, apart from constants and those that depend on its arguments.
        """
        kept = list(self._own.values())
        for variable in kept:
            variable._stored = self.data_of(variable)
        return any(x._tracked and type(x._stored) is not Node for x in kept)

    def check_unchanged(self) -> None:
        """A plan does not repeat what the function wrote, and reads only the last values."""
        for outer in self._inputs.values():
            if outer.value is not outer.node or (
                outer.seen and not outer.seen.matches(outer.array)
            ):
                raise _variable_changed("data", outer.node.spec)
        for variable, snapshot in self._seen_grads.values():
            if not snapshot.matches(variable._grad):
                raise _variable_changed("grad", spec_of(variable._stored))
        for snapshot in self.watched.values():
            _check_array(snapshot)

    def _is_outer(self, variable: Recorded) -> bool:
        return id(variable) not in self._own and type(variable._stored) is not Node

    def _close_over(self, variable: Recorded) -> _ClosedOver:
        if id(variable) not in self._closed_over:
            array = variable._stored
            node = Node(spec_of(addressable(array)))
            outer = _ClosedOver(variable, array, node, node)
            self._closed_over[id(variable)] = self._inputs[node] = outer
            self._watch(array)
        return self._closed_over[id(variable)]

    def _watch(self, array: Array) -> Snapshot | None:
        if not is_small(array):
            return None
        place = place_of(array)
        if snapshot := self.watched.get(place):
            _check_array(snapshot)
        else:
            earlier = self._earlier.get(place)
            snapshot = earlier if earlier and earlier.matches(earlier.array) else Snapshot(array)
            self.watched[place] = snapshot
        return snapshot

    def _is_known(self, node: Node) -> bool:
        """Whether it follows from constants and closed-over Variables alone."""
        known, stack = self._known, [node]
        while stack:
            if pending := [x for x in stack[-1].operands if x not in known]:
                stack += pending
            elif (last := stack.pop()).op:
                known[last] = all(known[x] for x in last.operands)
            else:
                known[last] = last.is_constant or last in self._inputs
        return known[node]

    def _array_of(self, node: Node) -> Array:
        """A known node's array, which shares memory with its views as the eager one would."""
        if outer := self._inputs.get(node):
            outer.seen = outer.seen or Snapshot(outer.array)
            return outer.array
        if node.op and node.is_view:
            return compute(node.op, [self._array_of(node.operands[0])])

        def rule(_: Node, x: Node) -> Node:
            return constant_node(self._array_of(x)) if x in self._inputs else folded(x)

        if node not in self._computed:
            self._computed[node] = Graph((), (node,), ()).rewrite(rule).outputs[0].constant
        return self._computed[node]


def _check_array(snapshot: Snapshot) -> None:
    array = snapshot.array
    if not snapshot.matches(array):
        raise ValueError(
            f"fn changed an array of shape {array.shape} and dtype {array.dtype} after an op had "
            "used it, but a compiled function's arrays are constants; give the op a copy"
        )


def _variable_changed(attribute: str, spec: Spec) -> ValueError:
    return ValueError(
        f"fn changed the {attribute} of a Variable of shape {spec.shape} that it closes over, "
        "which later calls would not do; return the new value, and assign it outside"
    )
