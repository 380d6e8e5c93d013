"""Place the intermediate results in one arena, where those that never meet share bytes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._devices import Device
from ...autograd._nodes import Node
from ...autograd._ops import Concatenate, Forward
from .._graph import Graph, SecondResult, base_of

ALIGNMENT = 64


class Arena(NamedTuple):
    nbytes: int
    offsets: dict[Node, int]


@dataclass(eq=False)
class _Buffer:
    """Bytes that are in use from one position in the running order to another, inclusive."""

    nbytes: int
    first: int
    last: int


def concatenate_in_place(graph: Graph) -> Graph:
    """Have a layer whose result is only concatenated write it straight into its place."""
    uses, returned = graph.uses(), set(map(base_of, graph.outputs))

    def rule(old: Node, node: Node) -> Node:
        if not isinstance(node.op, Concatenate) or old in returned:
            return node
        parts, placed = list(node.operands), []
        for i, part in enumerate(parts):
            is_layer = isinstance(part.op, Forward) and part.op.makes_image
            if is_layer and uses[old.operands[i]] == 1 and part.spec.dtype == node.spec.dtype:
                spec = node.spec.view(part.spec.shape, node.spec.strides)
                parts[i] = Node(spec, part.op, part.operands)
                placed.append(i)
        return Node(node.spec, replace(node.op, placed=tuple(placed)), tuple(parts))

    return graph.rewrite(rule)


def plan_memory(graph: Graph, device: Device) -> Arena:
    """The largest buffer is placed first, and each in the lowest gap that is free all its life."""
    parts = _parts(graph)
    buffer_of = _buffers(graph, device, parts)
    buffers = sorted(dict.fromkeys(buffer_of.values()), key=lambda buffer: -buffer.nbytes)
    first, last, size = (
        np.array([getattr(buffer, field) for buffer in buffers], np.int64)
        for field in ("first", "last", "nbytes")
    )
    start = np.zeros_like(size)
    for i in range(len(buffers)):
        (rivals,) = np.nonzero((first[:i] <= last[i]) & (last[:i] >= first[i]))
        rivals = rivals[np.argsort(start[rivals])]
        gaps = np.maximum.accumulate(np.append(0, start[rivals] + size[rivals]))
        start[i] = gaps[np.argmax(np.append(start[rivals] - gaps[:-1] >= size[i], True))]
    offsets = dict(zip(buffers, start.tolist(), strict=True))
    nbytes = int((start + size).max(initial=0))
    shifts = {part: shift for part, (_, shift) in parts.items()}
    return Arena(nbytes, {x: offsets[buffer] + shifts.get(x, 0) for x, buffer in buffer_of.items()})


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
    position = {node: index for index, node in enumerate(graph.nodes)}
    last_use = {base_of(x): position[node] for node in graph.nodes for x in node.operands}
    returned = set(map(base_of, graph.outputs))
    buffers: dict[Node, _Buffer] = {}
    for node in graph.nodes:
        if not node.is_step or node in returned or node.spec.device is not device:
            continue
        written = position[node.operands[0] if node.op == SecondResult() else node]
        dying = [x for x in node.operands if x in buffers and last_use[x] == written]
        whole = parts[node][0] if node in parts else node
        if reused := next((x for x in dying if _can_overwrite(node, x)), None):
            buffers[node] = buffers[reused]
        else:
            nbytes = -(-whole.spec.nbytes // ALIGNMENT) * ALIGNMENT
            buffers[node] = buffers.setdefault(whole, _Buffer(nbytes, written, written))
        buffers[node].last = last_use[node]
    return buffers


def _can_overwrite(node: Node, operand: Node) -> bool:
    """Whether each element of the operand is read only to make the one that replaces it."""
    is_only_view = all(x is operand or base_of(x) is not operand for x in node.operands)
    return bool(node.op and node.op.in_place) and node.spec == operand.spec and is_only_view
