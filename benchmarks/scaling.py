"""How time follows the work: with fewer operations, with more data, and on a shared machine."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

import numpy as np

from .comparison import Comparison, check_agreement, comparison_table
from .layers import Layer, load_layers, make_operands
from .options import Options
from .passes import our_passes, torch_passes
from .timing import Call, time_in_turns, wall_time


def checked_passes(layer: Layer) -> tuple[dict[str, Call], dict[str, Call]]:
    """Ours and PyTorch's, in C order."""
    operands = make_operands(layer, np.float32, "c")
    ours, theirs = our_passes(layer, *operands), torch_passes(layer, *operands, "c")
    for name in ours:
        check_agreement(f"{layer}, {name}", ours[name](), theirs[name]())
    return ours, theirs


def in_sequence(passes: dict[str, Call]) -> Call:
    return lambda: [call() for call in passes.values()]


def first_of_each_family(options: Options) -> list[Layer]:
    firsts: dict[str, Layer] = {}
    for layer in filter(options.wants, load_layers()):
        firsts.setdefault(layer.family, layer)
    return list(firsts.values())


def groups(options: Options) -> list[Comparison]:
    """With a group for each channel there are 512 times fewer products, which must show."""
    dense = Layer("", "", "deconv", 16, 512, 512, (32,), (6,), (3,), (2,), (1,))
    sides = {count: checked_passes(replace(dense, groups=count))[0] for count in (512, 1)}
    rows = []
    for name in options.passes:
        times = time_in_turns({str(n): side[name] for n, side in sides.items()}, options.budget)
        work = f"deconv of (16, 512, 32) in 512 groups, {name}"
        rows.append(Comparison(work, "our own, in 1 group", times["512"], times["1"]))
    print(comparison_table(rows))
    return rows


def growth(options: Options) -> list[Comparison]:
    """The three passes on ten times the data. At a ratio of 1, time grows in step with it."""
    rows = []
    for layer in first_of_each_family(options):
        if layer.op == "linear":
            larger = replace(layer, batch=10 * layer.batch)
        else:
            larger = replace(layer, size=(10 * layer.size[0], *layer.size[1:]))
        calls = {"small": layer, "large": larger}
        times = time_in_turns(
            {side: in_sequence(checked_passes(x)[0]) for side, x in calls.items()}, options.budget
        )
        in_step = times["small"] * larger.flops / layer.flops
        rows.append(
            Comparison(f"{layer.name}, tenfold", "our own, scaled", times["large"], in_step)
        )
    print(comparison_table(rows))
    return rows


@contextmanager
def busy_process() -> Iterator[None]:
    """It ends with this process too, however that ends."""
    code = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            yield
        finally:
            process.kill()


def neighbour(options: Options) -> list[Comparison]:
    """The three passes, as medians: the least time would be that of an undisturbed call."""
    rows = []
    for layer in first_of_each_family(options):
        ours, theirs = map(in_sequence, checked_passes(layer))
        with busy_process():
            times = time_in_turns(
                {"ours": ours, "theirs": theirs},
                budget=0,
                timer=lambda call: median(wall_time(call) for _ in range(9)),
            )
        rows.append(Comparison(layer.name, "PyTorch", times["ours"], times["theirs"]))
    print(comparison_table(rows))
    return rows
