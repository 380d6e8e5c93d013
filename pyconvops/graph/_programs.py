"""What a compiled function keeps for each kind of call."""

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from .._types import Array
from ._graph import Graph
from ._passes import optimize
from ._passes.folding import Folded, OutOfRangeError
from ._plan import Plan
from ._trace import Nest
from ._tracer import Closure


class Program:
    """A trace that is ready to run."""

    def __init__(self, graph: Graph, nest: Nest, closure: Closure) -> None:
        self._nest, self.closure, self.last_used = nest, closure, 0
        optimized = optimize(graph)
        self.plan = Plan(optimized)
        # A call's own weights may be too large or too small to take in a scale. Such a call runs a
        # second plan, which is made from the graph when it is first needed.
        may_fail = any(isinstance(node.op, Folded) for node in optimized.nodes)
        self._graph = graph if may_fail else None
        self._unfolded: Plan | None = None

    def run(self, arrays: Sequence[Array]) -> Any:
        try:
            results = self.plan._run(arrays)
        except OutOfRangeError:
            results = self._unfolded_plan()._run(arrays)
        return self._nest(results)

    def _unfolded_plan(self) -> Plan:
        if self._unfolded is None:
            assert self._graph is not None
            self._unfolded = Plan(optimize(self._graph, fold_inputs=False))
        return self._unfolded


class Programs:
    """The programs that were used most recently. One thread at a time adds to them."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._clock = capacity, count()
        self._by_key: dict[Hashable, Program] = {}

    def find(self, key: Hashable) -> tuple[Program, list[Array]] | None:
        """The program and the arrays that it closes over, unless it is missing or out of date."""
        program = self._by_key.get(key)
        if program is None or (arrays := program.closure.arrays()) is None:
            return None
        program.last_used = next(self._clock)
        return program, arrays

    def add(self, key: Hashable, make: Callable[[], Program]) -> tuple[Program, list[Array]]:
        """What `find` gives once there is a program, which another thread may have made by now."""
        with _locks.setdefault(self, threading.RLock()):
            while (found := self.find(key)) is None:
                program, programs = make(), self._by_key
                if key not in programs and len(programs) >= self._capacity:
                    del programs[min(programs.items(), key=lambda item: item[1].last_used)[0]]
                programs[key] = program
            return found


# A forked child makes new locks, since the threads that held the old ones do not exist there.
_locks: "WeakKeyDictionary[Programs, threading.RLock]" = WeakKeyDictionary()
os.register_at_fork(after_in_child=_locks.clear)
