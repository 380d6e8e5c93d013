"""The measurements of layers, and the tables that sum them up."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import geometric_mean

from .comparison import Comparison
from .layers import FAMILIES_APART, ORDER_NAMES, ORDERS, PASSES
from .tables import Table, format_ratio, format_time

OVERALL = "overall"


@dataclass(kw_only=True)
class LayerResult(Comparison):
    family: str
    batch: int
    pass_name: str
    order: str
    peak_time: float  # of the direct computation at the machine's peak
    onnxruntime: float | None = None
    algorithms: list[dict] = field(default_factory=list)  # name, cycles and time of each

    HEADER = ("layer", "pass", "order", "batch", "ours", "PyTorch", "ratio", "peak", "theirs")

    def cells(self) -> list[str]:
        return [
            *(self.name, self.pass_name, self.order, str(self.batch)),
            *(format_time(self.ours), format_time(self.theirs), format_ratio(self.ratio)),
            *(f"{self.peak_time / time:.0%}" for time in (self.ours, self.theirs)),
        ]


def select(results: Iterable[LayerResult], **wanted) -> list[LayerResult]:
    if wanted.get("family") == OVERALL:
        del wanted["family"]
        results = (result for result in results if result.family not in FAMILIES_APART)
    return [r for r in results if all(getattr(r, key) == value for key, value in wanted.items())]


def families(results: list[LayerResult]) -> list[str]:
    """The overall mean stands below the families that it covers."""
    names = list(dict.fromkeys(result.family for result in results))
    covered = [name for name in names if name not in FAMILIES_APART]
    return covered + [OVERALL] * bool(covered) + [name for name in names if name not in covered]


def mean_ratio(results: list[LayerResult]) -> float:
    return geometric_mean(result.ratio for result in results)


def family_table(results: list[LayerResult]) -> Table:
    """Geometric means of the peer's time over ours, and of our share of the peak."""
    orders = [order for order in ORDERS if select(results, order=order)]
    passes = [name for name in PASSES if select(results, pass_name=name)]
    has_onnxruntime = any(result.onnxruntime for result in results)
    header = ["family"]
    for order in orders:
        header += [ORDER_NAMES[order], *passes, "peak"]
    table = Table(header + ["ONNX Runtime"] * has_onnxruntime, [])
    for family in families(results):
        row = [family]
        for order in orders:
            part = select(results, family=family, order=order)
            row.append(format_ratio(mean_ratio(part)))
            row += [format_ratio(mean_ratio(select(part, pass_name=name))) for name in passes]
            row.append(f"{geometric_mean(r.peak_time / r.ours for r in part):.0%}")
        if has_onnxruntime:
            part = select(results, family=family)
            row.append(
                format_ratio(geometric_mean(r.onnxruntime / r.ours for r in part if r.onnxruntime))
            )
        table.rows.append(row)
    return table


def result_table(results: list[LayerResult]) -> Table:
    return Table(list(LayerResult.HEADER), [result.cells() for result in results], text_columns=3)


def worst(results: list[LayerResult]) -> list[LayerResult]:
    return sorted(results, key=lambda result: result.ratio)
