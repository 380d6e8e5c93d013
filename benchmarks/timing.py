"""Timing rivals in turns."""

import gc
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

Call = Callable[[], Any]

TURNS = 3


def wait_until_idle() -> None:
    """Let the threads of the last side stop spinning, or they would take the next one's cores."""
    nap = 0.005
    for _ in range(100):
        used = time.process_time()
        time.sleep(nap)
        if time.process_time() - used < nap / 4:
            return


def wall_time(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_in_turns(
    calls: Mapping[str, Call],
    budget: float,
    timer: Callable[[Call], float] = wall_time,
    turns: int = TURNS,
) -> dict[str, float]:
    """The least time of each call, in seconds.

    The sides take turns, so that a slow spell of the machine meets them all. A turn is a burst of
    calls, so that its later ones find their threads awake and their caches warm. The bursts share
    `budget` seconds, but none has fewer than two calls, unless one takes longer than all that.
    """
    least = dict.fromkeys(calls, math.inf)
    burst = budget / turns / len(calls)
    gc.disable()
    try:
        for _ in range(turns):
            for name, call in calls.items():
                wait_until_idle()
                end = time.perf_counter() + burst
                times = [timer(call)]
                while time.perf_counter() < end or (len(times) < 2 and times[0] < budget):
                    times.append(timer(call))
                least[name] = min(least[name], *times)
    finally:
        gc.enable()
    return least
