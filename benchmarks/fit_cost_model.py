"""Fit the cost model's constants, tuning::Costs in csrc/conv/tuning.h, to this machine.

It times every algorithm on seeded random layers, fits the constants by least squares in log time,
and prints them. The regret is the time of the model's pick over that of the fastest algorithm.
Judge a fit by the layers that it has not seen, and run `make bench` before keeping it.
"""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from pyconvops import _cpu

from . import algorithms
from .layers import ORDERS, PASSES, Layer, make_operands
from .random_layers import random_layers
from .timing import time_in_turns

Costs = Mapping[str, float]

HOPELESS = 8  # An algorithm whose estimate is so many times the least is not timed.
HELD_OUT = 4  # One layer in so many is kept from the fit. It is coprime to the families.

# The weight of each constant's log ratio to its present value, beside that of one log time. It pins
# what the times leave open, such as a factor common to all the constants.
PRIOR = 1.0
DERIVATIVE_STEP = 1e-3
MOST_ITERATIONS, LEAST_GAIN = 30, 1e-3


def _untouched_array(shape: tuple[int, ...], order: str) -> np.ndarray:
    if order == "last":
        return np.moveaxis(np.empty((shape[0], *shape[2:], shape[1]), np.float32), -1, 1)
    return np.empty(shape, np.float32)


@dataclass
class Case:
    """One pass of a float32 layer in one memory order."""

    layer: Layer
    order: str
    pass_name: str
    times: dict[str, float]  # of the algorithms, in seconds

    def estimates(self) -> dict[str, float]:
        """In cycles, the least first. They read only the arrays' shapes and strides."""
        x = _untouched_array(self.layer.x_shape, self.order)
        w = _untouched_array(self.layer.w_shape, "c")
        gy = _untouched_array(self.layer.y_shape, self.order)
        return algorithms.estimates(self.layer, self.pass_name, x, w, gy)


@contextmanager
def trying(costs: Costs) -> Iterator[None]:
    """Estimate with these constants. No call runs differently."""
    _cpu.try_conv_costs(dict(costs))
    try:
        yield
    finally:
        _cpu.try_conv_costs({})


def measure(layer: Layer, budget: float) -> Iterator[Case]:
    from .passes import our_passes  # It imports PyTorch, which the fit itself does not need.

    for order in ORDERS:
        passes = our_passes(layer, *make_operands(layer, np.float32, order))
        for pass_name in PASSES:
            case = Case(layer, order, pass_name, {})
            estimates = case.estimates()
            calls = {
                name: algorithms.forced(name, passes[pass_name])
                for name, cycles in estimates.items()
                if cycles < HOPELESS * min(estimates.values())
            }
            case.times = time_in_turns(calls, budget * len(calls))
            yield case


def log_errors(cases: Sequence[Case], costs: Costs) -> np.ndarray:
    """Of each estimate, at the number of cycles a second that suits them all best."""
    rates = []
    with trying(costs):
        for case in cases:
            estimates = case.estimates()
            rates += [estimates[name] / time for name, time in case.times.items()]
    errors = np.log(rates)
    return errors - errors.mean()


def regrets(cases: Sequence[Case], costs: Costs) -> list[float]:
    """A pick that was not timed counts as the slowest that was."""
    with trying(costs):
        picks = [next(iter(case.estimates())) for case in cases]
    return [
        case.times.get(pick, max(case.times.values())) / min(case.times.values())
        for case, pick in zip(cases, picks, strict=True)
    ]


def fit(cases: Sequence[Case], start: Costs, prior: float = PRIOR) -> dict[str, float]:
    """Gauss-Newton on the logarithms of the constants, which keeps them positive."""

    def costs_at(shifts: np.ndarray) -> dict[str, float]:
        factors = np.exp(shifts).tolist()
        return {name: start[name] * factor for name, factor in zip(start, factors, strict=True)}

    def residuals(shifts: np.ndarray) -> np.ndarray:
        return np.concatenate([log_errors(cases, costs_at(shifts)), prior * shifts])

    def loss(shifts: np.ndarray) -> float:
        return float(np.sum(residuals(shifts) ** 2))

    shifts = np.zeros(len(start))
    for _ in range(MOST_ITERATIONS):
        here = residuals(shifts)
        nudges = DERIVATIVE_STEP * np.eye(len(start))
        slopes = np.stack([residuals(shifts + nudge) - here for nudge in nudges], axis=1)
        step = np.linalg.lstsq(slopes / DERIVATIVE_STEP, -here, rcond=None)[0]
        step /= max(1, np.abs(step).max())
        # The estimates have corners, so a whole step may overshoot.
        best = min((shifts + share * step for share in (1, 0.5, 0.25, 0.1)), key=loss)
        if loss(best) > (1 - LEAST_GAIN) * loss(shifts):
            break
        shifts = best
    return costs_at(shifts)


def describe(cases: Sequence[Case], costs: Costs) -> str:
    regret, error = regrets(cases, costs), np.sqrt(np.mean(log_errors(cases, costs) ** 2))
    return (
        f"regret {geometric_mean(regret):.3f} on average and {max(regret):.2f} at worst, "
        f"rms log error {error:.3f}"
    )


def timed_cases(layers: Sequence[Layer], budget: float, path: Path | None) -> list[list[Case]]:
    """The cases of each layer. Those that the file has are not timed again."""
    saved = json.loads(path.read_text()) if path and path.exists() else {}
    for number, layer in enumerate(layers, 1):
        if repr(layer) not in saved:
            print(f"{number}/{len(layers)} {layer.name}", flush=True)
            saved[repr(layer)] = [(c.order, c.pass_name, c.times) for c in measure(layer, budget)]
            if path:
                path.write_text(json.dumps(saved))
    return [[Case(layer, *fields) for fields in saved[repr(layer)]] for layer in layers]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fit_cost_model", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the random layers")
    parser.add_argument("--count", type=int, default=300, help="how many layers")
    parser.add_argument("--budget", type=float, default=0.02, help="seconds for each algorithm")
    parser.add_argument("--times", type=Path, help="a JSON file that keeps one machine's times")
    options = parser.parse_args(arguments)
    if options.count < HELD_OUT:
        parser.error(f"--count must be at least {HELD_OUT}")

    layers = random_layers(options.seed, options.count)
    seen: list[Case] = []
    unseen: list[Case] = []
    for number, cases in enumerate(timed_cases(layers, options.budget, options.times), 1):
        (seen if number % HELD_OUT else unseen).extend(cases)

    before = _cpu.fitted_conv_costs()
    after = fit(seen, before)
    for name, value in after.items():
        print(f"double {name} = {value:.3g};".ljust(42) + f"// was {before[name]:g}")
    for title, cases in (("fitted", seen), ("unseen", unseen)):
        print(f"\n{len(cases)} {title} cases")
        print(f"  before: {describe(cases, before)}\n  after:  {describe(cases, after)}")


if __name__ == "__main__":
    main()
