"""The constants of a compiled function, of which all its plans share one copy each."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count
from weakref import WeakValueDictionary

import numpy as np

from .._arrays.specs import byte_range, spec_of
from .._base.types import Array
from .._ops.layers.passes import ConstantWeights
from .._ops.nodes import Node, constant_node
from .._ops.running import compute
from .._ops.shapes import Broadcast
from . import _lasting
from ._graph import Graph
from ._snapshots import Snapshot, bytes_of, place_of, without_repeats

# So many of an array's bytes tell it from most others, which then need no comparison.
_SAMPLED_BYTES = 61


class ConstantPool:
    """Finds constants by their values, since a function may compute them anew in each trace.

    It keeps nothing alive: an array, and its packed forms, go with the last plan that reads them.
    """

    def __init__(self) -> None:
        self._arrays: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()
        # Each of these holds its arrays, so no others can have those ids.
        self._weights: WeakValueDictionary[Hashable, ConstantWeights] = WeakValueDictionary()

    def share(self, graph: Graph) -> Graph:
        """The graph, with an equal array of an earlier one in the place of each constant."""
        return _with_constants(graph, self._first_equal)

    def weights(self, *arrays: Array) -> ConstantWeights:
        """For the weights, and any zero point of theirs, of a graph that `share` has given."""
        return self._weights.setdefault(tuple(map(id, arrays)), ConstantWeights(*arrays))

    def weight_bytes(self) -> tuple[int, int]:
        """Those of the weights, and those of all their packed forms."""
        weights = [x for reference in self._weights.valuerefs() if (x := reference())]
        return sum(x.array.nbytes for x in weights), sum(x.packed.nbytes for x in weights)

    def _first_equal(self, array: Array) -> Array:
        data = bytes_of(array)
        sample = data[:: len(data) // _SAMPLED_BYTES | 1].tobytes()
        for rival in count():
            known = self._arrays.setdefault((spec_of(array), sample, rival), array)
            if known is array or np.array_equal(bytes_of(known), data):
                return known


def with_private_constants(
    graph: Graph, snapshots: Mapping[Node, Snapshot | None], changing: Sequence[Array]
) -> Graph:
    """Copy the constants that may not stay as they are.

    Those are the small ones that have snapshots, since the next trace may write into the same
    arrays, and any that overlaps one of `changing`, the arrays of Variables.
    """
    watched = {place_of(node.constant) for node, snapshot in snapshots.items() if snapshot}
    ranges = list(map(byte_range, changing))

    def private(array: Array) -> Array:
        start, end = byte_range(array)
        may_change = place_of(array) in watched or any(start < b and a < end for a, b in ranges)
        return _copy(array) if may_change else array

    return _with_constants(graph, private)


def _with_constants(graph: Graph, replace: Callable[[Array], Array]) -> Graph:
    """`replace` is asked once for all the constants that are the same memory."""
    replaced: dict[Hashable, Node] = {}

    def rule(_: Node, node: Node) -> Node:
        if not node.is_constant:
            return node
        place = place_of(node.constant)
        if place not in replaced:
            replaced[place] = constant_node(replace(node.constant))
        return replaced[place]

    return graph.rewrite(rule)


def _copy(array: Array) -> Array:
    """With its axes in the same order. What was broadcast still is."""
    distinct = without_repeats(array)
    spec = spec_of(distinct).compact()
    copy = _lasting.allocate(spec)
    spec.device.copy(distinct, copy)
    return copy if copy.shape == array.shape else compute(Broadcast(array.shape), [copy])
