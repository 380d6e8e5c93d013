"""Running an optimized graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._devices import HOST, Device
from .._transfers import download
from .._types import Array
from ..autograd._nodes import Node
from ..autograd._ops import View
from ..autograd._specs import Spec
from . import _display
from ._graph import Graph, SecondResult, base_of
from ._passes.memory import ALIGNMENT, plan_memory

_MAX_IDLE_ARENAS = 8
_BYTE = np.dtype(np.uint8)

# The array of each node, by its position in the running order.
Frame = list[Array]


class Plan:
    """What a compiled function runs for one kind of call. ``print(plan)`` is a table of it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        gpus = dict.fromkeys(x.spec.device for x in graph.nodes if x.spec.device is not HOST)
        self._device = next(iter(gpus), HOST)
        self._arena = plan_memory(graph, self._device)
        self._idle: list[Frame] = []

        slot = {node: index for index, node in enumerate(graph.nodes)}
        self._inputs = [(i, slot[node]) for i, node in enumerate(graph.inputs) if node in slot]
        self._outputs = [slot[node] for node in graph.outputs]
        self._fresh = [
            (slot[node], node.spec)
            for node in graph.nodes
            if node.is_step and node not in self._arena.offsets
        ]
        # Views of constants and of the arena are made with the frame; the others in each call.
        self._fixed_views: list[tuple[int, View, int]] = []
        self._views: list[tuple[int, View, int]] = []
        for node in graph.nodes:
            if isinstance(node.op, View):
                base = base_of(node)
                is_fixed = base.is_constant or base in self._arena.offsets
                views = self._fixed_views if is_fixed else self._views
                views.append((slot[node], node.op, slot[node.operands[0]]))
        seconds = {
            node.operands[0]: slot[node] for node in graph.nodes if node.op == SecondResult()
        }
        self._steps = [
            (
                _kernel(node, self._device),
                [slot[x] for x in (node, *node.operands)],
                seconds.get(node),
            )
            for node in graph.steps
        ]
        for gpu in gpus:
            download(gpu.empty((1,), _BYTE))  # calls on any stream read the constants

    @property
    def ops(self) -> list[str]:
        """The names of the ops in running order. Views cost nothing, and are not among them."""
        return self._graph.ops

    @property
    def arena_bytes(self) -> int:
        """The memory that the intermediate results of one call share."""
        return self._arena.nbytes

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        return _display.dot(self._graph)

    def __str__(self) -> str:
        return _display.table(self._graph, self._arena)

    def __repr__(self) -> str:
        return f"<plan of {len(self._steps)} ops, with an arena of {self.arena_bytes:,} bytes>"

    def _new_frame(self) -> Frame:
        block = self._device.empty((self._arena.nbytes + ALIGNMENT,), _BYTE)
        start = -self._device.address(block) % ALIGNMENT
        offsets = self._arena.offsets
        frame = [
            _place(node.spec, block, start + offsets[node]) if node in offsets else node.constant
            for node in self._graph.nodes
        ]
        for slot, op, source in self._fixed_views:
            frame[slot] = op.view(frame[source])
        return frame

    def _run(self, arguments: Sequence[Array]) -> list[Array]:
        """Each call has an arena to itself, so any number may run at once."""
        with self._device.current():
            try:
                frame = self._idle.pop()
            except IndexError:
                frame = self._new_frame()
            arrays = frame.copy()
            for index, slot in self._inputs:
                arrays[slot] = arguments[index]
            for slot, spec in self._fresh:
                arrays[slot] = spec.allocate()
            for slot, op, source in self._views:
                arrays[slot] = op.view(arrays[source])
            array_in = arrays.__getitem__
            for kernel, slots, second in self._steps:
                if second is None:
                    kernel(*map(array_in, slots))
                else:
                    kernel(*map(array_in, slots), second=arrays[second])
        # A GPU may still be at work in the arena. CuPy's pool knows when it can be used again.
        if self._device is HOST and len(self._idle) < _MAX_IDLE_ARENAS:
            self._idle.append(frame)
        return [arrays[slot] for slot in self._outputs]


def _kernel(node: Node, current: Device) -> Callable[..., Any]:
    assert node.op is not None
    device = node.spec.device
    run = partial(node.op.run, device)
    return run if device in (current, HOST) else partial(_run_on, device, run)


def _run_on(device: Device, run: Callable[..., None], *arrays: Array, **options: Any) -> None:
    with device.current():
        run(*arrays, **options)


def _place(spec: Spec, block: Array, offset: int) -> Array:
    if spec.size == 0:
        return spec.allocate()
    if spec.device is HOST:
        return np.ndarray(spec.shape, spec.dtype, block, offset, spec.strides)
    return spec.device.xp.ndarray(spec.shape, spec.dtype, block.data + offset, spec.strides)
