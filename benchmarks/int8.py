"""Eight-bit layers, beside our own float32 and beside ONNX Runtime's quantized operators."""

from collections import defaultdict
from functools import partial
from statistics import geometric_mean

import numpy as np

import pyconvops as co
from pyconvops import _cpu

from .comparison import Comparison, check_agreement
from .layers import Layer, load_layers, make_operands, random_array
from .options import Options
from .random_layers import random_layers
from .runtimes import EXACT_SUMS, on_onnx_runtime, onnx_file
from .tables import Table, format_ratio, format_time
from .timing import Call, time_in_turns

FLOAT32, EXACT, DEFAULT = PEERS = "our float32", "ONNX Runtime, exact", "ONNX Runtime, default"
# One step of 255, for a value that the two sides round apart.
_ONE_STEP = 1.01 / 255


def _family(layer: Layer) -> str:
    if layer.family in ("1x1", "linear"):
        return "1x1 and linear"
    if layer.family == "strided_dilated":
        return "strided" if max(layer.stride) > 1 else "dilated"
    return layer.family


def _onnx_calls(layer: Layer, x, w, b, y) -> dict[str, Call]:
    """ONNX has no quantized deconv. The transposes cancel those that ONNX Runtime adds."""
    from onnx import helper, numpy_helper

    if layer.op == "deconv":
        return {}
    is_linear = layer.op == "linear"
    constants = {
        "x_scale": x.scale,
        "x_zero": x.zero_point.astype(np.uint8),
        "w": w.values.T if is_linear else w.values,
        "w_scale": w.scale,
        "w_zero": np.zeros(w.scale.shape, np.int8),
        "y_scale": y.scale,
        "y_zero": y.zero_point.astype(np.uint8),
    }
    if is_linear:
        nodes = [helper.make_node("QLinearMatMul", ["x", *constants], ["y"])]
    else:
        constants["b"] = np.rint(b / (x.scale * w.scale)).astype(np.int32)
        axes = range(2, len(layer.x_shape))
        geometry = {"strides": layer.stride, "pads": layer.padding * 2, "dilations": layer.dilation}
        nodes = [
            helper.make_node("Transpose", ["x"], ["u"], perm=[0, axes[-1], *range(1, axes[-1])]),
            helper.make_node(
                "QLinearConv", ["u", *constants], ["v"], group=layer.groups, **geometry
            ),
            helper.make_node("Transpose", ["v"], ["y"], perm=[0, *axes, 1]),
        ]
    values = np.moveaxis(x.values, 1, -1)
    tensors = [numpy_helper.from_array(np.array(array), name) for name, array in constants.items()]
    file = onnx_file(nodes, tensors, values.shape, "y", dtype=np.uint8)
    exact = partial(on_onnx_runtime(file, EXACT_SUMS), values)
    check_agreement(layer.name, y.values, np.moveaxis(exact(), -1, 1), _ONE_STEP)
    return {EXACT: exact, DEFAULT: partial(on_onnx_runtime(file), values)}


def calls_of(layer: Layer, order: str = "last") -> dict[str, Call]:
    """Ours, and our float32 on the numbers that its operands stand for. Both get a bias, but for a
    linear layer: ONNX's has none."""
    reals, weights, _ = make_operands(layer, np.float32, order)
    x = co.quantize(reals, dtype=np.uint8)
    w = co.quantize(weights, axis=int(layer.op == "deconv"))
    reals[...], weights[...] = x.dequantize(), w.dequantize()
    b = None if layer.op == "linear" else random_array((layer.c_out,), seed=4)
    in_floats = partial(getattr(co, layer.op), reals, weights, b, **layer.geometry)
    y = co.quantize(in_floats(), dtype=np.uint8)
    result = {"dtype": np.uint8, "scale": y.scale, "zero_point": y.zero_point}
    ours = partial(getattr(co, f"int8_{layer.op}"), x, w, b, **layer.geometry, **result)
    check_agreement(layer.name, ours().values, y.values, _ONE_STEP)
    peers = _onnx_calls(layer, x, w, b, y) if order == "last" else {}
    return {"ours": ours, FLOAT32: in_floats, **peers}


def _measure(layers: list[Layer], options: Options) -> list[Comparison]:
    """Channels-last, unless the options ask for C order alone."""
    rows, table = [], Table(["layer", "batch", "ours", *PEERS], [])
    ratios = defaultdict(lambda: defaultdict(list))
    for layer in filter(options.wants, layers):
        times = time_in_turns(calls_of(layer, options.orders[-1]), 2 * options.budget)
        ours, cells = times.pop("ours"), dict.fromkeys(PEERS, "")
        for peer, theirs in times.items():
            rows.append(Comparison(f"{layer.name}, batch {layer.batch}", peer, ours, theirs))
            ratios[_family(layer)][peer].append(theirs / ours)
            cells[peer] = format_ratio(theirs / ours)
        table.rows.append([layer.name, str(layer.batch), format_time(ours), *cells.values()])
    means = [
        [family, *(_mean_and_least(by_peer[peer]) for peer in PEERS)]
        for family, by_peer in ratios.items()
    ]
    print(f"With dot products of bytes: {_cpu.has_dot_products()}\n")
    print(table, Table(["family: mean (least)", *PEERS], means), sep="\n\n")
    return rows


def _mean_and_least(ratios: list[float]) -> str:
    return f"{format_ratio(geometric_mean(ratios))} ({format_ratio(min(ratios))})" if ratios else ""


def layers(options: Options) -> list[Comparison]:
    return _measure(load_layers(), options)


def sweep(options: Options) -> list[Comparison]:
    return _measure(random_layers(options.seed, options.count), options)
