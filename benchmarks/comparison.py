"""One row of a benchmark: our time and a peer's, for results that were checked to agree."""

from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from .tables import Table, format_ratio, format_time
from .timing import TURNS, Call, time_in_turns

# The sum of both sides' errors. PyTorch's weight gradient alone is off by up to 2e-4 in float32.
TOLERANCES = {"float64": 1e-10, "float32": 5e-4, "float16": 2e-2}


@dataclass
class Comparison:
    name: str
    against: str
    ours: float  # seconds
    theirs: float

    @property
    def ratio(self) -> float:
        """Above 1 where we are faster."""
        return self.theirs / self.ours


def check_agreement(name: str, ours, theirs, tolerance: float | None = None) -> None:
    """Raise unless two results, or two tuples of them, agree relative to their largest value."""
    if isinstance(ours, tuple):
        for pair in zip(ours, theirs, strict=True):
            check_agreement(name, *pair, tolerance)
        return
    ours = np.asarray(ours)
    theirs = np.asarray(theirs).reshape(ours.shape)
    if tolerance is None:
        tolerance = TOLERANCES.get(ours.dtype.name, 0)
    difference = np.subtract(ours, theirs, dtype=np.promote_types(ours.dtype, np.float32))
    error = np.abs(difference).max() / np.abs(theirs).max()
    if not error <= tolerance:
        raise AssertionError(f"{name}: the results differ by {error:.2g}, above {tolerance:.2g}")


def compare(
    name: str,
    ours: Call,
    against: str,
    theirs: Call,
    *,
    budget: float,
    tolerance: float | None = None,
) -> Comparison:
    """Check that two calls give the same result, then time them."""
    return compare_with_fastest(name, ours, {against: theirs}, budget=budget, tolerance=tolerance)


def compare_with_fastest(
    name: str,
    ours: Call,
    peers: dict[str, Call],
    *,
    budget: float,
    tolerance: float | None = None,
    turns: int = TURNS,
) -> Comparison:
    for theirs in peers.values():
        check_agreement(name, ours(), theirs(), tolerance)
    times = time_in_turns({"ours": ours, **peers}, budget, turns=turns)
    fastest = min(peers, key=times.__getitem__)
    return Comparison(name, fastest, times["ours"], times[fastest])


def summary(rows: list[Comparison]) -> str:
    mean, least = geometric_mean(row.ratio for row in rows), min(row.ratio for row in rows)
    return f"The geometric mean is {format_ratio(mean)}, and the least {format_ratio(least)}."


def comparison_table(rows: list[Comparison]) -> Table:
    return Table(
        ["work", "against", "ours", "theirs", "ratio"],
        [
            [
                *(row.name, row.against, format_time(row.ours), format_time(row.theirs)),
                format_ratio(row.ratio),
            ]
            for row in rows
        ],
        text_columns=2,
    )
