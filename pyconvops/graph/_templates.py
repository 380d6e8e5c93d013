"""Optimizing a trace by the example of an earlier one, which differs only in its sizes.

Rewriting a network and folding its weights takes several times as long as running it, and a new
image size changes none of that work.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import ref

import numpy as np

from .._arrays.devices import HOST
from .._arrays.specs import Spec
from .._base.types import Array, Shape
from .._ops.layers.passes import ForwardPass
from .._ops.nodes import Node, trace
from .._ops.op import Op
from .._ops.shapes import Reshape
from ._graph import Graph, base_of
from ._trace import Trace

# The memory order was chosen for the example's sizes, so arrays may grow or shrink only this much.
_LARGEST_FACTOR = 2


class _MismatchError(Exception):
    """The example does not serve."""


class Template:
    """A traced graph, and what the rewrites made of it."""

    def __init__(self, traced: Trace, optimized: Graph) -> None:
        self._optimized, self.watched = optimized, traced.watched
        # A later trace may write into a small constant, so those are known by their values. The
        # others are known by their memory. They are not held, since fn may have computed them.
        self._snapshots = {node: x for node, x in traced.snapshots.items() if x}
        large = {
            node: Node(node.spec)
            for node in traced.graph.nodes
            if node.is_constant and node not in self._snapshots
        }
        self._memory = {
            blank: (ref(_owner(node.constant)), HOST.address(node.constant))
            for node, blank in large.items()
        }
        self._traced = traced.graph.substitute(large)

    def adapt(self, traced: Trace) -> Graph | None:
        """The optimized form of another trace, if the same rewrites hold for it."""

        def is_same_constant(old: Node, new: Node) -> bool:
            if not new.is_constant or old.spec != new.spec:
                return False
            if old in self._snapshots:
                snapshot = traced.snapshots.get(new)
                return snapshot is not None and self._snapshots[old].has_bytes_of(snapshot)
            owner, address = self._memory[old]
            return owner() is _owner(new.constant) and address == HOST.address(new.constant)

        try:
            return _Adaptation(self._traced, traced.graph, is_same_constant).of(self._optimized)
        except _MismatchError:
            return None


class _Adaptation:
    """Compares two traces node by node, and learns what has become of each shape and each op.

    The rewrites asked whether shapes were equal, and whether lengths were 1. So their answers stand
    if equal shapes stay equal, and just the same lengths are 1.
    """

    def __init__(
        self, old: Graph, new: Graph, is_same_constant: Callable[[Node, Node], bool]
    ) -> None:
        _require(len(old.nodes) == len(new.nodes) and len(old.inputs) == len(new.inputs))
        self._new = new
        self._changes: dict[Any, Any] = {}  # of shapes, layers and ops
        self._inputs = dict(zip(old.inputs, new.inputs, strict=True))
        twins, varying = dict(self._inputs), set()
        for a, b in self._inputs.items():
            if a.spec != b.spec:
                _require(_in_same_order(a.spec, b.spec))
                varying.add(a)
            self._note_shape(a.shape, b.shape)
        for a, b in zip(old.nodes, new.nodes, strict=True):
            _require(twins.setdefault(a, b) is b)
            if a.op is None:
                _require(a in self._inputs or is_same_constant(a, b))
                continue
            _require(tuple([twins[x] for x in a.operands]) == b.operands and a.dtype == b.dtype)
            if varying.isdisjoint(a.operands):
                _require(a.op == b.op and a.spec == b.spec)
            else:
                varying.add(a)
                self._note_op(a, b)
        _require(tuple([twins[x] for x in old.outputs]) == new.outputs)
        self._varying_inputs = varying.intersection(old.inputs)

    def of(self, optimized: Graph) -> Graph:
        replaced, varying = dict(self._inputs), set(self._varying_inputs)
        for node in optimized.nodes:
            if node.op is None:
                replaced.setdefault(node, node)
                continue
            operands = tuple([replaced[x] for x in node.operands])
            if varying.isdisjoint(node.operands):
                replaced[node] = Node(node.spec, node.op, operands)
            else:
                varying.add(node)
                replaced[node] = self._resized(node, node.op, operands)
        outputs = tuple(replaced[node] for node in optimized.outputs)
        for node, wanted in zip(outputs, self._new.results, strict=True):
            _require(node.spec == wanted and base_of(node).spec.size == wanted.size)
        nodes = [replaced[node] for node in optimized.nodes]
        return Graph.of_nodes(self._new.inputs, outputs, self._new.results, nodes)

    def _resized(self, node: Node, op: Op, operands: tuple[Node, ...]) -> Node:
        _require(node.shape in self._changes)
        shape = self._changes[node.shape]
        if isinstance(op, ForwardPass):
            op = replace(op, layer=self._changes[op.layer])
            # A number may have become a bias, with an entry for each of the former channels.
            _require(not op.has_bias or operands[2].shape == op.layer.b_shape)
        elif op.holds_sizes:
            op = self._changes.get(op, op)
        if not node.is_view:
            _require(node.spec.is_dense)
            return Node(
                node.spec.dense(shape, channels_last=node.spec.is_channels_last), op, operands
            )
        _require(not isinstance(op, Reshape) or _can_view(op, operands[0].spec, shape))
        view = trace(op, *operands)
        _require(view.shape == shape)
        return view

    def _note_op(self, a: Node, b: Node) -> None:
        old, new = a.op, b.op
        _require(type(old) is type(new))
        self._note_shape(a.shape, b.shape)
        if isinstance(old, ForwardPass) and isinstance(new, ForwardPass):
            # Weights of another shape are data too, which no rewrite has read.
            _require(_without_sizes(old) == _without_sizes(new))
            self._note(old.layer, new.layer)
        elif old is not None and old.holds_sizes:
            # A view that changed nothing has been dropped.
            _require(not a.is_view or a.spec != a.operands[0].spec or b.spec == b.operands[0].spec)
            self._note(old, new)
        else:
            _require(old == new)

    def _note_shape(self, old: Shape, new: Shape) -> None:
        if old not in self._changes and old != new:
            _require(len(old) == len(new) and 0 not in old + new)
            _require(all((m == 1) == (n == 1) for m, n in zip(old, new, strict=True)))
        self._note(old, new)

    def _note(self, old: Any, new: Any) -> None:
        _require(self._changes.setdefault(old, new) == new)


def _owner(array: Array) -> Array:
    """The array of which this one is a view. NumPy skips any views in between."""
    return array.base if isinstance(array.base, np.ndarray) else array


def _require(holds: bool) -> None:
    if not holds:
        raise _MismatchError


def _in_same_order(a: Spec, b: Spec) -> bool:
    is_near = a.size <= _LARGEST_FACTOR * b.size and b.size <= _LARGEST_FACTOR * a.size
    orders = [(x.lies_in(False), x.lies_in(True), x.prefers_channels_last()) for x in (a, b)]
    return is_near and a.dtype == b.dtype and a.device is b.device and orders[0] == orders[1]


def _can_view(op: Reshape, x: Spec, shape: Shape) -> bool:
    return op.shape == shape and x.size == x.dense(shape).size and op.strides(x) is not None


def _without_sizes(op: ForwardPass) -> tuple[Any, ...]:
    """All that a rewrite has read of a layer, or copied from its op."""
    layer, problem = op.layer, op.layer.problem
    return (
        *(op.dtype, op.has_bias, op.has_residual, op.activation, type(layer), layer.name),
        *(layer.arithmetic, layer.is_complex, problem.groups, problem.log_quantize),
    )
