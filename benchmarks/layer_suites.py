"""Forward, input gradient and weight gradient of layers, beside PyTorch."""

from collections.abc import Iterator

import numpy as np

from . import algorithms
from .comparison import check_agreement
from .layer_results import LayerResult, family_table, result_table, worst
from .layers import Layer, load_layers, make_operands
from .machine import peak_flops
from .options import Options
from .passes import onnxruntime_forward, our_passes, torch_passes
from .random_layers import random_layers
from .tables import format_line, format_time
from .timing import time_in_turns

WORST_CASES = 12


def measure(layer: Layer, dtype, order: str, options: Options) -> Iterator[LayerResult]:
    x, w, gy = make_operands(layer, dtype, order)
    ours, theirs = our_passes(layer, x, w, gy), torch_passes(layer, x, w, gy, order)
    peak = peak_flops() / (2 if dtype == np.float64 else 1)
    for pass_name in options.passes:
        calls = {"PyTorch": theirs[pass_name], "ours": ours[pass_name]}
        if options.onnxruntime and (pass_name, order, dtype) == ("forward", "c", np.float32):
            calls["ONNX Runtime"] = onnxruntime_forward(layer, x, w)
        estimates = algorithms.estimates(layer, pass_name, x, w, gy) if options.algorithms else {}
        for algorithm in list(estimates)[1:]:
            calls[algorithm] = algorithms.forced(algorithm, ours[pass_name])

        expected = calls["PyTorch"]()
        for side, call in list(calls.items())[1:]:
            check_agreement(f"{layer}, {pass_name}, order {order}, {side}", call(), expected)
        del expected
        times = time_in_turns(calls, options.budget * len(calls) / 2)
        yield LayerResult(
            *(layer.name, "PyTorch", times["ours"], times["PyTorch"]),
            family=layer.family,
            batch=layer.batch,
            pass_name=pass_name,
            order=order,
            peak_time=layer.flops / peak,
            onnxruntime=times.get("ONNX Runtime"),
            algorithms=[
                {"name": name, "cycles": cycles, "time": times.get(name, times["ours"])}
                for name, cycles in estimates.items()
            ],
        )


def run(layers: list[Layer], dtype, options: Options) -> list[LayerResult]:
    layers = list(filter(options.wants, layers))
    if not layers:
        print("No layer passes the filters.")
        return []
    widths = [max(len(layer.name) for layer in layers), 7, 5, 5, 8, 8, 6, 5, 6]
    print(format_line(LayerResult.HEADER, widths, 3) + "  ONNX Runtime" * options.onnxruntime)
    results = []
    for layer in layers:
        for order in options.orders:
            for result in measure(layer, dtype, order, options):
                results.append(result)
                line = format_line(result.cells(), widths, 3)
                if result.onnxruntime:
                    line += format_time(result.onnxruntime).rjust(14)
                if result.algorithms:
                    line += "\n" + algorithms.describe(result.algorithms)
                print(line, flush=True)
    if len(results) > 4 * WORST_CASES:
        print(f"\nThe worst cases:\n\n{result_table(worst(results)[:WORST_CASES])}")
    print(f"\nPyTorch's time over ours, as geometric means:\n\n{family_table(results)}")
    return results


def layers(options: Options) -> list[LayerResult]:
    return run(load_layers(), np.float32, options)


def sweep(options: Options) -> list[LayerResult]:
    drawn = random_layers(options.seed, options.count, options.families)
    return run(drawn, np.float32, options)


def _in_other_type(dtype, options: Options) -> list[LayerResult]:
    """At batch 1 unless asked otherwise: PyTorch needs seconds for a call at batch 8."""
    families, batches = options.families or ("3x3", "depthwise"), options.batches or (1,)
    chosen = [x for x in load_layers() if x.family in families and x.batch in batches]
    return run(chosen, dtype, options)


def float64(options: Options) -> list[LayerResult]:
    return _in_other_type(np.float64, options)


def float16(options: Options) -> list[LayerResult]:
    return _in_other_type(np.float16, options)
