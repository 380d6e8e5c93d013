"""Turn saved results into a page and a chart: `python -m benchmarks.publish RESULTS.json ...`."""

import argparse
import json
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from . import SUITES
from .comparison import Comparison, comparison_table, summary
from .layer_results import (
    OVERALL,
    LayerResult,
    families,
    family_table,
    mean_ratio,
    result_table,
    select,
    worst,
)
from .layers import ORDER_NAMES, ORDERS, PASSES
from .tables import Table, format_ratio, format_time

LEGEND = """\
A ratio is the peer's time over ours, and a family's is the geometric mean. The overall mean leaves
out the families below it. "peak" is our speed as a share of the machine's measured peak, counting
the operations of the direct computation, so Winograd and FFT can pass 100%; "theirs" is the peer's
share. ONNX Runtime runs the forward pass in C order, with its weights packed beforehand."""


def draw_chart(results: list[LayerResult], path: Path) -> None:
    names = families(results)
    figure = Figure(figsize=(7.5, 1.2 + 0.42 * len(names)), layout="constrained")
    axes = figure.subplots()
    for order, shift, colour in zip(ORDERS, (-0.2, 0.2), ("#1f6fb4", "#e08a1e"), strict=True):
        if not select(results, order=order):
            continue
        ratios = [mean_ratio(select(results, family=name, order=order)) for name in names]
        places = [i + shift for i in range(len(names))]
        lengths = [ratio - 1 for ratio in ratios]
        bars = axes.barh(places, lengths, 0.38, left=1, color=colour, label=ORDER_NAMES[order])
        axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=3, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.use_sticky_edges = False
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel("PyTorch's time over ours (geometric mean of the three passes)")
    axes.set_yticks(range(len(names)), names)
    for label in axes.get_yticklabels():
        label.set_fontweight("bold" if label.get_text() == OVERALL else "normal")
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pyconvops"}):
        figure.savefig(path, metadata={"Date": None})


def layer_table(results: list[LayerResult]) -> Table:
    """A row for each layer and batch size, with our time and the ratio in each cell."""
    columns = [(o, p) for o in ORDERS for p in PASSES if select(results, order=o, pass_name=p)]
    has_onnxruntime = any(result.onnxruntime for result in results)
    header = ["layer", "batch", *(f"{p}, {ORDER_NAMES[o]}" for o, p in columns)]
    table = Table(header + ["ONNX Runtime"] * has_onnxruntime, [])
    for name, batch in dict.fromkeys((result.name, result.batch) for result in results):
        own = select(results, name=name, batch=batch)
        cells = [select(own, order=order, pass_name=p)[0] for order, p in columns]
        table.rows.append(
            [name, str(batch)]
            + [f"{format_time(r.ours)}, {format_ratio(r.ratio)}" for r in cells]
            + [format_ratio(r.onnxruntime / r.ours) for r in own if r.onnxruntime]
        )
    return table


def section(suite: str, rows: list[dict], chart: Path) -> list[str]:
    about = SUITES[suite][1]
    parts = [f"## {suite}", f"{about[0].upper()}{about[1:]}."]
    if "family" not in rows[0]:  # Only the suites of layers have families.
        comparisons = [Comparison(**row) for row in rows]
        # Each of these has one peer, so a mean makes sense.
        if suite.startswith(("scipy", "opencv", "onnx", "more_onnx")):
            parts[-1] += f" {summary(comparisons)}"
        return [*parts, comparison_table(comparisons).markdown()]
    results = [LayerResult(**row) for row in rows]
    if suite == "layers":
        draw_chart(results, chart)
        parts.append(f"![PyTorch's time over ours, by family]({chart.name})")
    parts.append(family_table(results).markdown())
    if lost := [result for result in worst(results) if result.ratio < 1]:
        parts.append(f"PyTorch is faster in {len(lost)} of {len(results)} measurements:")
        parts.append(result_table(lost).markdown())
    if suite == "layers":
        parts += ["Each layer, with our time and the ratio:", layer_table(results).markdown()]
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="a later file's suites take over")
    parser.add_argument("--page", type=Path, default=Path("docs/benchmarks.md"))
    arguments = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in arguments.results]
    suites = {name: rows for run in runs for name, rows in run["suites"].items() if rows}
    machine = runs[0]["machine"]
    parts = [
        "# Benchmark results",
        "`python -m benchmarks.publish` writes this page. [Performance](performance.md) has the "
        "method.",
        Table(list(machine), [list(map(str, machine.values()))], len(machine)).markdown(),
        LEGEND,
    ]
    for name in filter(suites.__contains__, SUITES):
        parts += section(name, suites[name], arguments.page.with_suffix(".svg"))
    arguments.page.write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
