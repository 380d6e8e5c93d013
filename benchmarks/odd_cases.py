"""Seeded random work of the kinds that networks seldom hold, where a cliff would go unnoticed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from math import prod
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from scipy.signal import fftconvolve

import pyconvops as co
from pyconvops import autograd as ag

from .comparison import Comparison, compare, comparison_table
from .layers import Layer, make_operands, random_array
from .options import Options
from .passes import our_passes
from .random_layers import random_layers
from .tables import format_ratio
from .timing import Call

WORST_CASES = 12
_NUMPY_MODES = {
    "reflect": "reflect",
    "symmetric": "symmetric",
    "replicate": "edge",
    "circular": "wrap",
}


class Case(NamedTuple):
    name: str
    ours: Call
    theirs: Call
    against: str = "PyTorch"


def _sides(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _describe(layer: Layer) -> str:
    name = f"{layer.op} {_sides(layer.x_shape)} by {_sides(layer.w_shape)}"
    for letter, values in zip("sd", (layer.stride, layer.dilation), strict=True):
        name += f" {letter}{_sides(values)}" * (max(values, default=1) > 1)
    return name


def _passes(name: str, layer: Layer, operands, **mode: str) -> Iterator[Case]:
    """PyTorch gets the same memory, in whatever order that is."""
    x, w, gy = map(torch.from_numpy, operands)
    x, w = x.requires_grad_(), w.requires_grad_()
    ours = our_passes(layer, *operands, **mode)

    def forward() -> torch.Tensor:
        if layer.op == "linear":
            return torch.nn.functional.linear(x, w)
        padded, geometry = x, layer.geometry
        if mode:  # PyTorch's own padding may be no wider than the data.
            for axis, pad in enumerate(geometry.pop("padding"), 2):
                places = np.pad(np.arange(x.shape[axis]), pad, _NUMPY_MODES[mode["padding_mode"]])
                padded = padded.index_select(axis, torch.from_numpy(places))
        kind = "conv" if layer.op == "conv" else "conv_transpose"
        return getattr(torch.nn.functional, f"{kind}{len(layer.size)}d")(padded, w, **geometry)

    y = forward()
    theirs = {
        "forward": torch.no_grad()(forward),
        "input": lambda: torch.autograd.grad(y, x, gy, retain_graph=True)[0],
        "weight": lambda: torch.autograd.grad(y, w, gy, retain_graph=True)[0],
    }
    for which, call in ours.items():
        yield Case(f"{name}, {which}", call, theirs[which])


def _stft(random: Random, dtype) -> Iterator[Case]:
    pick = random.choice
    taps = pick((64, 200, 400, 512, 1024, 2048))
    hop, frames, bins = taps // pick((2, 3, 4, 8)), pick((30, 100, 224, 500)), pick((80, taps + 2))
    signal = (pick((1, 1, 2)), (frames - 1) * hop + taps)
    op, (c_in, length), c_out = pick(
        (("conv", signal, bins), ("deconv", (bins, frames), signal[0]))
    )
    layer = Layer("", "", op, pick((1, 1, 3)), c_in, c_out, (length,), (taps,), (hop,), (0,), (1,))
    return _passes(_describe(layer), layer, make_operands(layer, dtype, "c"))


def _far_taps(random: Random, dtype) -> Iterator[Case]:
    pick = random.choice
    axes, groups = range(pick((1, 2, 2))), pick((1, 1, 3, 8))
    kernel, stride, dilation = (
        tuple(pick(values) for _ in axes)
        for values in ((3, 5, 11, 31), (4, 9, 16, 40), (1, 2, 3, 7))
    )
    size = tuple(
        (k - 1) * d + 1 + s * pick((0, 2, 7, 60 if len(axes) == 1 else 12))
        for k, s, d in zip(kernel, stride, dilation, strict=True)
    )
    channels = (groups * pick((1, 3, 8)), groups * pick((1, 5, 16)))
    padding = tuple(pick((0, 2)) for _ in axes)
    layer = Layer(
        "", "", "conv", pick((1, 3)), *channels, size, kernel, stride, padding, dilation, groups
    )
    return _passes(_describe(layer), layer, make_operands(layer, dtype, "c"))


def _wide_padding(random: Random, dtype) -> Iterator[Case]:
    pick = random.choice
    rank, mode = pick((1, 1, 2)), pick(tuple(_NUMPY_MODES))
    side, pad = (
        (pick((8, 16, 50, 300)), pick((20, 64, 128, 400)))
        if rank == 1
        else (pick((4, 9, 20)), pick((6, 15)))
    )
    c_in, ones = pick((1, 4, 16, 32)), (1,) * rank
    layer = Layer(
        *("", "", "conv", pick((1, 8)), c_in, pick((c_in, 8))),
        *((side,) * rank, (pick((2 * pad + 1, pad)),) * rank, ones, (pad,) * rank, ones),
    )
    name = f"{_describe(layer)} {mode} {pad}"
    return _passes(name, layer, make_operands(layer, dtype, "c"), padding_mode=mode)


def _permuted(random: Random, dtype) -> Iterator[Case]:
    family = random.choice(("linear", "linear", "3x3", "1x1", "depthwise", "stem", "1d", "3d"))
    (layer,) = random_layers(random.randrange(1 << 30), 1, (family,))
    layer = replace(layer, batch=random.choice((1, layer.batch)))

    def permuted(array: np.ndarray, order: list[int]) -> np.ndarray:
        return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))

    x, w, gy = make_operands(layer, dtype, "c")
    data, weights = (random.sample(range(x.ndim), x.ndim) for _ in range(2))
    name = f"{_describe(layer)} orders {''.join(map(str, data))} {''.join(map(str, weights))}"
    return _passes(name, layer, (permuted(x, data), permuted(w, weights), permuted(gy, data)))


def _large_filter(random: Random, dtype) -> Iterator[Case]:
    rank = random.choice((1, 2, 3))
    sides = ((20_000, 300_000, 1_000_000), (100, 500, 1024), (24, 64, 128))[rank - 1]
    size = tuple(random.choice(sides) for _ in range(rank))
    taps = tuple((n // random.choice((1, 2, 4, 16)) - 1) | 1 for n in size)
    x, w = random_array(size, dtype), random_array(taps, dtype, seed=1)
    yield Case(
        f"filter {_sides(size)} by {_sides(taps)}",
        partial(co.conv, x[None, None], w[None, None], padding="same"),
        partial(fftconvolve, x, np.flip(w).copy(), "same"),
        "scipy.signal.fftconvolve",
    )


def _power(random: Random, dtype) -> Iterator[Case]:
    exponent = random.choice((2, 3, 4, 7, -1, -2, 0.5, -0.5, 1.5, 1.7))
    x = random_array((random.choice((1, 4, 16)), 64, 56, 56), dtype)
    x = abs(x) + 0.1 if exponent % 1 or exponent < 0 else x

    def gradient(leaf):
        (leaf**exponent).sum().backward()
        return leaf.grad

    yield Case(
        f"{prod(x.shape)} values ** {exponent}, and the gradient",
        lambda: gradient(ag.Variable(x)),
        lambda: gradient(torch.from_numpy(x).requires_grad_()),
    )


FAMILIES: dict[str, Callable[[Random, type], Iterator[Case]]] = {
    "stft": _stft,
    "far_taps": _far_taps,
    "wide_padding": _wide_padding,
    "permuted": _permuted,
    "large_filter": _large_filter,
    "power": _power,
}


def odd_cases(seed: int, count: int, families: tuple[str, ...] = ()) -> Iterator[Case]:
    """The cases of `count` draws. Narrowing the families leaves each one's sequence as it was."""
    sources = [(f, Random(f"{seed} {f}")) for f in FAMILIES if not families or f in families]
    for family, random in islice(cycle(sources), count):
        dtype = random.choice((np.float32, np.float32, np.float64))
        for case in FAMILIES[family](random, dtype):
            yield case._replace(name=f"{case.name}, {np.dtype(dtype)}")


def odd_sweep(options: Options) -> list[Comparison]:
    rows = []
    for name, ours, theirs, against in odd_cases(options.seed, options.count, options.families):
        if options.wants_name(name):
            rows.append(compare(name, ours, against, theirs, budget=options.budget))
            print(f"{format_ratio(rows[-1].ratio):>7}  {name}", flush=True)
    worst = sorted(rows, key=lambda row: row.ratio)[:WORST_CASES]
    print(f"\nThe worst cases:\n\n{comparison_table(worst)}")
    return rows
