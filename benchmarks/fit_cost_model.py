"""Fit the cost model's constants, tuning::Costs in csrc/conv/tuning.h, to this machine.

It times every algorithm on seeded random layers and inside networks, on each vector path that is
named. It fits the constants by least squares in log time, and prints them. The regret is the time
of the model's pick over that of the fastest algorithm.
Judge a fit by the layers that it has not seen, and run `make bench` before keeping it.
"""

import argparse
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from pyconvops import _cpu

from . import architectures
from .algorithm_times import Case, on_path, time_layer, time_network
from .layers import Layer
from .random_layers import random_layers

Costs = Mapping[str, float]

NETWORKS = (
    (architectures.resnet18, 128),
    (architectures.resnet18, 272),
    (architectures.resnet50, 224),
    (architectures.resnext50, 160),
    (architectures.vgg11, 128),
    (architectures.squeezenet, 224),
    (architectures.regnet_y, 224),
    (architectures.detector, 320),
)
HELD_OUT = 4  # One layer in so many is kept from the fit. It is coprime to the families.

# The weight of each constant's log ratio to its present value, beside that of one log time. It pins
# what the times leave open, such as a factor common to all the constants.
PRIOR = 2.5
DERIVATIVE_STEP = 1e-3
MOST_ITERATIONS, LEAST_GAIN = 30, 1e-3


@contextmanager
def trying(costs: Costs) -> Iterator[None]:
    """Estimate with these constants. No call runs differently."""
    _cpu.try_conv_costs(dict(costs))
    try:
        yield
    finally:
        _cpu.try_conv_costs({})


def log_errors(cases: Sequence[Case], costs: Costs) -> np.ndarray:
    """Of each estimate, at the number of cycles a second that suits its case best.

    Only the differences within a case decide its algorithm, and those among its fastest most.
    """
    errors = []
    with trying(costs):
        for case in cases:
            estimates, times = case.estimates(), np.array(list(case.times.values()))
            rates, weights = np.log([estimates[name] for name in case.times] / times), 1 / times
            errors += list((rates - np.average(rates, weights=weights)) * weights / weights.max())
    return np.array(errors)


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


def _restore(fields: dict) -> Case:
    layer = {name: tuple(x) if isinstance(x, list) else x for name, x in fields["layer"].items()}
    return Case(**fields | {"layer": Layer(**layer)})


def timed_cases(work: Mapping[str, Callable[[], Iterable[Case]]], path: Path | None) -> list[Case]:
    """The cases of this vector path. Those that the file has are not timed again."""
    saved = json.loads(path.read_text()) if path and path.exists() else {}
    cases = []
    for name, measure in work.items():
        if (key := f"{_cpu.isa()} {name}") not in saved:
            print(key, flush=True)
            saved[key] = list(map(asdict, measure()))
            if path:
                path.write_text(json.dumps(saved))
        cases += map(_restore, saved[key])
    return cases


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fit_cost_model", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the random layers")
    parser.add_argument("--count", type=int, default=260, help="how many layers")
    parser.add_argument("--networks", type=int, default=len(NETWORKS), help="how many networks")
    parser.add_argument("--budget", type=float, default=0.012, help="seconds for each algorithm")
    parser.add_argument("--isa", nargs="+", default=[_cpu.isa()], choices=_cpu.available_isas())
    parser.add_argument("--times", type=Path, help="a JSON file that keeps one machine's times")
    options = parser.parse_args(arguments)
    if options.count < HELD_OUT:
        parser.error(f"--count must be at least {HELD_OUT}")

    layers = random_layers(options.seed, options.count)
    work: dict[str, dict] = {"fitted": {}, "unseen": {}, "network": {}}
    for number, layer in enumerate(layers, 1):
        kind = "fitted" if number % HELD_OUT else "unseen"
        work[kind][repr(layer)] = partial(time_layer, layer, options.budget)
    for network, side in NETWORKS[: options.networks]:
        shape = 1, 3, side, side
        work["network"][f"{network.__name__} {side}"] = partial(time_network, network, shape)
    groups = {}
    for isa in options.isa:
        with on_path(isa):
            groups |= {
                (kind, isa): timed_cases(work[kind], options.times) for kind in work if work[kind]
            }

    before = _cpu.fitted_conv_costs()
    after = fit(
        [x for (kind, _), cases in groups.items() if kind != "unseen" for x in cases], before
    )
    for name, value in after.items():
        print(f"double {name} = {value:.3g};".ljust(42) + f"// was {before[name]:g}")
    for (kind, isa), cases in groups.items():
        print(f"\n{len(cases)} {kind} cases on {isa}")
        print(f"  before: {describe(cases, before)}\n  after:  {describe(cases, after)}")


if __name__ == "__main__":
    main()
