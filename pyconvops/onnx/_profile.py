"""Where each node of a model runs, and what each kind of op takes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ..graph._programs import Program, Programs
from ._operations import Operation
from ._runner import Runner
from ._stages import Stage

COMPILED, FOLDED, EAGER, INTERPRETED = PLACES = "compiled", "folded", "eager", "interpreted"


class Profile:
    """One call, with each step timed by itself. Most steps run a second time for that."""

    def __init__(self, runner: Runner, feed: Mapping[str, Any]) -> None:
        self._operations = runner.script.operations
        # The nodes of each type in each place.
        self.nodes: dict[str, Counter[str]] = {place: Counter() for place in PLACES}
        self.nodes[FOLDED].update(runner.script.dropped)
        # By the name of the op, which lists all that is fused in it.
        self.seconds: defaultdict[str, list[float]] = defaultdict(list)
        with np.errstate(all="ignore"):
            runner.run(feed, self._run_plan, self._run_alone)

    def _run_plan(
        self, programs: Programs, program: Program, arrays: Sequence[Any]
    ) -> tuple[Stage, list[Any]]:
        stage, results = programs.run(program, arrays)
        for position in range(stage.start, stage.end):
            place = COMPILED if position in stage.compiled else FOLDED
            self.nodes[place][self._operations[position].kind] += 1
        for name, seconds in zip(program.plan.ops, program.plan._time_ops(arrays), strict=True):
            self.seconds[name].append(seconds)
        return stage, results

    def _run_alone(self, operation: Operation, values: Sequence[Any]) -> list[Any]:
        place = INTERPRETED if operation.translate(values) is None else EAGER
        start = perf_counter()
        results = operation.run(values)
        self.seconds[f"{operation.kind} ({place})"].append(perf_counter() - start)
        self.nodes[place][operation.kind] += 1
        return results
