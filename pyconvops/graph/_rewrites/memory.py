"""Place the intermediate results in one arena, where those that never meet share bytes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from ..._arrays.device import Device
from ..._arrays.devices import HOST
from ..._ops.fused import Fused
from ..._ops.layers.passes import ForwardPass
from ..._ops.look_up import LookUp
from ..._ops.nodes import Node
from ..._ops.resize import Resize
from ..._ops.shapes import Concatenate
from .._arenas import ALIGNMENT
from .._graph import Graph, base_of


class Placement(NamedTuple):
    """How large an arena a plan needs, and where in it each intermediate result lies."""

    nbytes: int
    offsets: dict[Node, int]


@dataclass(eq=False)
class _Buffer:
    """Bytes that are in use from one step to another, inclusive."""

    nbytes: int
    first: int
    last: int


def concatenate_in_place(graph: Graph) -> Graph:
    """Have an op whose result is only concatenated write it straight into its place."""
    if not any(isinstance(node.op, Concatenate) for node in graph.nodes):
        return graph
    uses, returned = graph.uses(), set(map(base_of, graph.outputs))

    def rule(old: Node, node: Node) -> Node:
        if not isinstance(node.op, Concatenate) or old in returned:
            return node
        parts, placed = list(node.operands), []
        for i, part in enumerate(parts):
            if (
                _writes_anywhere(part)
                and uses[old.operands[i]] == 1
                and part.spec.dtype == node.spec.dtype
            ):
                spec = node.spec.view(part.spec.shape, node.spec.strides)
                parts[i] = Node(spec, part.op, part.operands)
                placed.append(i)
        return Node(node.spec, replace(node.op, placed=tuple(placed)), tuple(parts))

    return graph.rewrite(rule)


def _writes_anywhere(node: Node) -> bool:
    """Whether its kernel is about as fast on a part of a larger array."""
    if isinstance(node.op, ForwardPass):
        return node.op.makes_image
    return isinstance(node.op, (Fused, LookUp, Resize)) and node.spec.device is HOST


def place_results(graph: Graph, device: Device) -> Placement:
    parts = _parts(graph)
    buffer_of = _buffers(graph, device, parts)
    starts = _place_buffers(dict.fromkeys(buffer_of.values()))
    shifts = {part: shift for part, (_, shift) in parts.items()}
    return Placement(
        nbytes=max((start + buffer.nbytes for buffer, start in starts.items()), default=0),
        offsets={node: starts[buffer] + shifts.get(node, 0) for node, buffer in buffer_of.items()},
    )


def _place_buffers(unordered: Iterable[_Buffer]) -> dict[_Buffer, int]:
    """The largest buffer is placed first, and each in the lowest gap that is free all its life."""
    starts: dict[_Buffer, int] = {}
    # By step, the bytes of the placed buffers: those that begin there, and those from before.
    begun: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    alive: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for buffer in sorted(unordered, key=lambda buffer: -buffer.nbytes):
        steps, start = range(buffer.first, buffer.last + 1), 0
        for begin, end in sorted(chain(alive[buffer.first], *map(begun.__getitem__, steps))):
            if begin - start >= buffer.nbytes:
                break
            start = max(start, end)
        starts[buffer], span = start, (start, start + buffer.nbytes)
        begun[buffer.first].append(span)
        for step in steps[1:]:
            alive[step].append(span)
    return starts


def _parts(graph: Graph) -> dict[Node, tuple[Node, int]]:
    """The results that lie inside a concatenation, each with that and with its offset there."""
    return {
        node.operands[i]: (node, node.op.bounds[i] * node.spec.strides[node.op.axis])
        for node in graph.nodes
        if isinstance(node.op, Concatenate)
        for i in node.op.placed
    }


def _buffers(
    graph: Graph, device: Device, parts: dict[Node, tuple[Node, int]]
) -> dict[Node, _Buffer]:
    steps = graph.steps
    written_at = {node: i for i, step in enumerate(steps) for node in step.results if node}
    last_use = {base_of(x): i for i, step in enumerate(steps) for x in step.operands}
    returned = set(map(base_of, graph.outputs))
    buffers: dict[Node, _Buffer] = {}
    for node, written in written_at.items():
        if node in returned or node.spec.device is not device:
            continue
        dying = [x for x in node.operands if x in buffers and last_use[x] == written]
        whole = parts[node][0] if node in parts else node
        reused = next((x for x in dying if _can_overwrite(node, x)), None)
        if reused and whole is node:
            buffers[node] = buffers[reused]
        else:
            nbytes = -(-whole.spec.nbytes // ALIGNMENT) * ALIGNMENT
            buffers[node] = buffers.setdefault(whole, _Buffer(nbytes, written, written))
        buffers[node].last = last_use[node]
    return buffers


def _can_overwrite(node: Node, operand: Node) -> bool:
    """Whether each element of the operand is read only to make the one that replaces it."""
    is_only_view = all(x is operand or base_of(x) is not operand for x in node.operands)
    in_place = node.op is not None and node.op.in_place and len(node.op.siblings()) == 1
    return in_place and node.spec == operand.spec and is_only_view
