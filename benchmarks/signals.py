"""Filtering one signal or image: the smallest call, the longest filters, and uneven data."""

from functools import partial

import numpy as np
import torch
from scipy.fft import set_workers
from scipy.ndimage import gaussian_filter
from scipy.signal import oaconvolve

import pyconvops as co

from .comparison import Comparison, check_agreement, compare, comparison_table
from .layers import random_array
from .options import Options
from .timing import time_in_turns


def calls(options: Options) -> list[Comparison]:
    x, w = random_array((1, 1, 8, 8)), random_array((1, 1, 3, 3), seed=1)
    conv2d, from_numpy = torch.nn.functional.conv2d, torch.from_numpy
    row = compare(
        "3x3 filter on 8x8, NumPy in and out",
        lambda: co.conv(x, w),
        "PyTorch",
        lambda: conv2d(from_numpy(x), from_numpy(w)).numpy(),
        budget=options.budget,
    )
    print(comparison_table([row]))
    return [row]


def _long_filter(name: str, size: tuple, taps: tuple, options: Options) -> Comparison:
    x, w = random_array(size), random_array(taps, seed=1)
    flipped = np.flip(w).copy()
    return compare(
        name,
        lambda: co.conv(x[None, None], w[None, None], padding="same"),
        "scipy.signal.oaconvolve",
        lambda: oaconvolve(x, flipped, mode="same"),
        budget=options.budget,
    )


def _sky(blur: float) -> np.ndarray:
    """Noise, with a star of 100 to 10 million times its level in one pixel of 500."""
    rng, noise = np.random.default_rng(0), random_array((1024, 1024))
    stars = (rng.random(noise.shape) < 1 / 500) * 10 ** rng.uniform(2, 7, noise.shape)
    return noise + gaussian_filter(stars, blur).astype(noise.dtype)


def _recording(quiet: float) -> np.ndarray:
    """Noise that changes between loud and quiet about every 10,000 samples."""
    noise = random_array((2_000_000,))
    changes = np.cumsum(np.random.default_rng(0).random(noise.shape) < 1 / 10_000)
    return np.where(changes % 2, quiet * noise, noise)


def _beside_noise(name: str, x: np.ndarray, taps: tuple, options: Options) -> Comparison:
    w, noise = random_array(taps, seed=1), random_array(x.shape)
    ours, plain = (
        partial(co.conv, data[None, None], w[None, None], padding="same") for data in (x, noise)
    )
    name = f"{name}, {'x'.join(map(str, taps))} taps"
    check_agreement(name, ours(), oaconvolve(x.astype(float), np.flip(w), mode="same"))
    times = time_in_turns({"ours": ours, "plain": plain}, options.budget)
    return Comparison(name, "our own, on noise", times["ours"], times["plain"])


def _uneven_data(options: Options) -> list[Comparison]:
    """What it costs to keep the error of FFT local, where the data makes that hard."""
    skies = {"point stars": _sky(blur=0), "blurred stars": _sky(blur=1.2)}
    recordings = {"silences": _recording(quiet=0), "pauses at -120 dB": _recording(quiet=1e-6)}
    return [
        _beside_noise(name, x, taps, options)
        for data, filters in [(skies, [(15, 15), (63, 63)]), (recordings, [(255,), (4001,)])]
        for name, x in data.items()
        for taps in filters
    ]


def long_filters(options: Options) -> list[Comparison]:
    """SciPy's transforms get as many workers as we have threads."""
    cases = {
        "63x63 filter on 1024x1024": ((1024, 1024), (63, 63)),
        "4,001 taps on 2 million samples": ((2_000_000,), (4001,)),
    }
    with set_workers(co.get_num_threads()):
        rows = [_long_filter(name, *shapes, options) for name, shapes in cases.items()]
    rows += _uneven_data(options)
    print(comparison_table(rows))
    return rows
