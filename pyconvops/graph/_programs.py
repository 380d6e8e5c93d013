"""What a compiled function keeps for each kind of call."""

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary, ref

from .._arrays.devices import HOST
from .._base.types import Array
from .._cpu import trim_heap
from ._arenas import ArenaPool
from ._constants import ConstantPool, with_private_constants
from ._plan import Plan
from ._rewrites import optimize, specialize
from ._rewrites.folding import Folded, OutOfRangeError
from ._snapshots import Watched
from ._templates import Template
from ._trace import Trace

# Different image sizes may want the weights packed differently. Once all those forms take this many
# times the weights, and these bytes, the programs that ran longest ago let go of theirs.
_MAX_PACKED_SHARE, _FREE_PACKED_BYTES = 4, 128 << 20
# The latest never does. Nor do those of a short cycle of sizes, such as an image pyramid's, which
# would otherwise pack on every call.
_LONGEST_CYCLE = 6
# Deleting a function with fewer bytes of weights frees too little to be worth a walk of the heap.
_LARGE_NETWORK_BYTES = 8 << 20
# Each keeps the arrays that its trace used.
_MAX_TEMPLATES = 3


class Program:
    """A trace that is ready to run."""

    def __init__(
        self, trace: Trace, plan: Plan, plan_without_folding: Callable[[], Plan] | None
    ) -> None:
        self._nest, self.closure, self.plan, self.last_used = trace.nest, trace.closure, plan, 0
        self.recurs = False  # whether it was called again soon after it let go of its weights
        # A call's own weights may be too large or too small to take in a scale. Such a call runs a
        # second plan, which is made when it is first needed.
        self._plan_without_folding = plan_without_folding
        self._unfolded: Plan | None = None

    def run(self, arrays: Sequence[Array]) -> Any:
        try:
            results = self.plan._run(arrays)
        except OutOfRangeError:
            results = self._unfolded_plan()._run(arrays)
        return self._nest(results)

    def release_kernels(self) -> None:
        for plan in filter(None, (self.plan, self._unfolded)):
            plan._release_kernels()

    def _unfolded_plan(self) -> Plan:
        if self._unfolded is None:
            assert self._plan_without_folding is not None
            self._unfolded = self._plan_without_folding()
        return self._unfolded


class Programs:
    """The programs that were used most recently, with the constants and arenas that they share.

    One thread at a time adds to them.
    """

    def __init__(self, capacity: int, arenas: ArenaPool | None = None) -> None:
        self._capacity, self._clock = capacity, count()
        self._by_key: dict[Hashable, Program] = {}
        self._constants, self._arenas = ConstantPool(), arenas or ArenaPool()
        self._templates: deque[Template] = deque(maxlen=_MAX_TEMPLATES)
        self._released: deque[ref[Program]] = deque(maxlen=_LONGEST_CYCLE - 1)

    def __del__(self) -> None:
        """Tracing a large network leaves tens of megabytes free in the middle of the heap."""
        if vars(self) and self._constants.weight_bytes()[0] >= _LARGE_NETWORK_BYTES:
            vars(self).clear()
            trim_heap()

    def find(self, key: Hashable) -> tuple[Program, list[Array]] | None:
        """The program and the arrays that it closes over, unless it is missing or out of date."""
        program = self._by_key.get(key)
        if program is None or (arrays := program.closure.arrays()) is None:
            return None
        program.last_used = next(self._clock)
        return program, arrays

    def add(self, key: Hashable, trace: Callable[[Watched], Trace]) -> tuple[Program, list[Array]]:
        """What `find` gives once there is a program, which another thread may have made by now."""
        with _locks.setdefault(self, threading.RLock()):
            while (found := self.find(key)) is None:
                earlier = self._templates[0].watched if self._templates else {}
                program, programs = self._new_program(trace(earlier)), self._by_key
                if key not in programs and len(programs) >= self._capacity:
                    del programs[min(programs.items(), key=lambda item: item[1].last_used)[0]]
                programs[key] = program
            return found

    def run(self, program: Program, arrays: Sequence[Array]) -> Any:
        was_ready = program.plan._is_ready
        result = program.run(arrays)
        if not was_ready:
            program.recurs = ref(program) in tuple(self._released)
            self._limit_packed_weights()
        return result

    def _new_program(self, trace: Trace) -> Program:
        known = [program.closure for program in self._by_key.values()]
        closure = trace.closure.sharing_snapshots(known)
        trace = trace._replace(closure=closure)
        # A Variable's values may change where they lie, so a trace that saw some is no template.
        has_constants_only = not closure.seen_arrays
        for template in self._templates if has_constants_only else ():
            if adapted := template.adapt(trace):
                return Program(trace, Plan(specialize(adapted), self._arenas), None)

        constants, arenas = self._constants, self._arenas
        graph = constants.share(
            with_private_constants(trace.graph, trace.snapshots, closure.seen_arrays)
        )
        optimized = optimize(graph, constants)
        plan = Plan(specialize(optimized), arenas)
        if any(isinstance(node.op, Folded) for node in optimized.nodes):
            return Program(
                trace, plan, lambda: Plan(specialize(optimize(graph, constants, False)), arenas)
            )
        if has_constants_only and all(node.spec.device is HOST for node in graph.nodes):
            self._templates.appendleft(Template(trace, optimized))
        return Program(trace, plan, None)

    def _limit_packed_weights(self) -> None:
        oldest_first = sorted(self._by_key.values(), key=attrgetter("last_used"))
        cycle = [program for program in oldest_first[-_LONGEST_CYCLE:] if program.recurs]
        for program in oldest_first[:-1]:
            if not program.plan._is_ready or program in cycle:
                continue
            weights, packed = self._constants.weight_bytes()
            if packed <= max(_MAX_PACKED_SHARE * weights, _FREE_PACKED_BYTES):
                return
            program.release_kernels()
            self._released.append(ref(program))


# A forked child makes new locks, since the threads that held the old ones do not exist there.
_locks: "WeakKeyDictionary[Programs, threading.RLock]" = WeakKeyDictionary()
os.register_at_fork(after_in_child=_locks.clear)
