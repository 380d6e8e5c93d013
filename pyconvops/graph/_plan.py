"""Running an optimized graph."""

from collections.abc import Sequence

import numpy as np

from .._arrays.devices import HOST
from .._arrays.transfers import download
from .._base.types import Array
from .._ops.nodes import Node
from .._ops.op import View
from . import _display
from ._arenas import Arena, ArenaPool
from ._graph import Graph, base_of
from ._native import NativeRoutine
from ._rewrites.memory import place_results


class Plan:
    """What a compiled function runs for one kind of call. ``print(plan)`` is a table of it."""

    def __init__(self, graph: Graph, arenas: ArenaPool) -> None:
        self._graph, self._arenas = graph, arenas
        gpus = dict.fromkeys(x.spec.device for x in graph.nodes if x.spec.device is not HOST)
        self._device = next(iter(gpus), HOST)
        self._placement = place_results(graph, self._device)
        # The arrays of these nodes are the same in each call that has the same arena: its frame.
        self._fixed = [
            node
            for node in graph.nodes
            if (base := base_of(node)).is_constant or base in self._placement.offsets
        ]
        self._routine: NativeRoutine | None = None
        for gpu in gpus:
            download(gpu.empty((1,), np.dtype("u1")))  # calls on any stream read the constants

    @property
    def ops(self) -> list[str]:
        """The names of the ops in running order. Views cost nothing, and are not among them."""
        return self._graph.ops

    @property
    def arena_bytes(self) -> int:
        """The memory that the intermediate results of one call share."""
        return self._placement.nbytes

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        return _display.dot(self._graph)

    def __str__(self) -> str:
        return _display.table(self._graph, self._placement)

    def __repr__(self) -> str:
        return f"<plan of {len(self.ops)} ops, with an arena of {self.arena_bytes:,} bytes>"

    @property
    def _is_ready(self) -> bool:
        """Whether it holds its kernels, and with them their packed weights."""
        return self._routine is not None

    def _release_kernels(self) -> None:
        """The next call makes them again, and packs any weights that no other plan holds."""
        self._routine = None

    def _run(self, arguments: Sequence[Array]) -> list[Array]:
        """Each call has an arena to itself, so any number may run at once."""
        routine, arena, frame = self._take()
        arrays = routine.run([*arguments, *frame])
        self._arenas.put(arena)
        return [arrays[routine.slots[node]] for node in self._graph.outputs]

    def _time_ops(self, arguments: Sequence[Array]) -> list[float]:
        """The seconds that each of `ops` takes in one call."""
        routine, arena, frame = self._take()
        seconds = routine.time_steps([*arguments, *frame])
        self._arenas.put(arena)
        return seconds

    def _take(self) -> tuple[NativeRoutine, Arena, list[Array]]:
        routine = self._routine
        if routine is None:
            given = [*self._graph.inputs, *self._fixed]
            routine = self._routine = NativeRoutine(
                self._graph.nodes, given, self._placement.offsets
            )
        arena = self._arenas.take(self._device, self._placement.nbytes)
        frame = arena.frames.get(self)
        if frame is None:
            frame = arena.frames[self] = self._new_frame(arena)
        return routine, arena, frame

    def _new_frame(self, arena: Arena) -> list[Array]:
        arrays: dict[Node, Array] = {}
        with self._device.current():
            for node in self._fixed:
                if isinstance(node.op, View):
                    arrays[node] = node.op.view(arrays[node.operands[0]])
                elif node.is_constant:
                    arrays[node] = node.constant
                else:
                    arrays[node] = arena.view(node.spec, self._placement.offsets[node])
        return list(arrays.values())
