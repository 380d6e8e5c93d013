"""The time of each algorithm on a layer, alone or inside a network: the cost model's data."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from pyconvops import _cpu
from pyconvops._ops.layers.conv import ConvLayer
from pyconvops._ops.layers.passes import Forward

from . import algorithms
from .layers import ORDERS, PASSES, Layer, make_operands, random_array
from .timing import time_in_turns

HOPELESS = 8  # An algorithm whose estimate is so many times the least is not timed.
NETWORK_TURNS, RUNS_IN_A_TURN = 8, 4


@contextmanager
def on_path(isa: str) -> Iterator[None]:
    before = _cpu.isa()
    _cpu.select_isa(isa)
    try:
        yield
    finally:
        _cpu.select_isa(before)


def _untouched_array(shape: tuple[int, ...], order: str) -> np.ndarray:
    if order == "last":
        return np.moveaxis(np.empty((shape[0], *shape[2:], shape[1]), np.float32), -1, 1)
    return np.empty(shape, np.float32)


@dataclass
class Case:
    """One pass of a float32 layer, in one memory order and on one vector path."""

    layer: Layer
    order: str
    pass_name: str
    in_network: bool = False  # where its weights are constant
    isa: str = field(default_factory=_cpu.isa)
    times: dict[str, float] = field(default_factory=dict)  # of the algorithms, in seconds

    def estimates(self) -> dict[str, float]:
        """In cycles, the least first. They read only the arrays' shapes and strides."""
        x = _untouched_array(self.layer.x_shape, self.order)
        w = _untouched_array(self.layer.w_shape, "c")
        gy = _untouched_array(self.layer.y_shape, self.order)
        with on_path(self.isa):
            return algorithms.estimates(self.layer, self.pass_name, x, w, gy, self.in_network)

    def contenders(self) -> list[str]:
        estimates = self.estimates()
        return [name for name in estimates if estimates[name] < HOPELESS * min(estimates.values())]


def time_layer(layer: Layer, budget: float) -> Iterator[Case]:
    from .passes import our_passes  # It imports PyTorch, which the fit itself does not need.

    for order in ORDERS:
        passes = our_passes(layer, *make_operands(layer, np.float32, order))
        for pass_name in PASSES:
            case = Case(layer, order, pass_name)
            calls = {name: algorithms.forced(name, passes[pass_name]) for name in case.contenders()}
            case.times = time_in_turns(calls, budget * len(calls))
            yield case


def _case_of(step) -> Case | None:
    """For a convolution on channels-last data."""
    if not isinstance(step.op, Forward) or type(conv := step.op.layer) is not ConvLayer:
        return None
    (batch, c_in, *size), (c_out, _, *kernel), window = conv.x_shape, conv.w_shape, conv.window
    geometry = tuple(size), tuple(kernel), window.stride, window.before, window.dilation
    layer = Layer("", "", "conv", batch, c_in, c_out, *geometry, conv.problem.groups)
    is_last = step.operands[0].spec.is_channels_last
    return Case(layer, "last", "forward", in_network=True) if is_last else None


def time_network(network, shape: tuple[int, ...]) -> list[Case]:
    """All its steps run in turn, so that each finds the caches as a real call leaves them."""
    from .networks import compiled

    model, x = compiled(network, shape), random_array(shape)
    model(x)
    plan = model.plan(x)
    routine, arena = plan._routine, plan._arenas.take(plan._device, plan.arena_bytes)
    arrays = routine.run([x, *arena.frames[plan]])
    cases = list(map(_case_of, routine.steps))
    contenders = [case.contenders() if case else [] for case in cases]
    runs = defaultdict(list)
    for name in sorted(set().union(*contenders)) * NETWORK_TURNS:
        for _ in range(RUNS_IN_A_TURN):
            for case, names, (kernel, pick) in zip(
                cases, contenders, routine._kernels, strict=True
            ):
                _cpu.force_conv_algorithm(name if name in names else "")
                start = time.perf_counter()
                kernel(*pick(arrays))
                if name in names:
                    runs[case.layer, name].append(time.perf_counter() - start)
    _cpu.force_conv_algorithm("")
    distinct = {case.layer: case for case in cases if case}
    for (layer, name), times in runs.items():
        distinct[layer].times[name] = median(times)
    return list(distinct.values())
