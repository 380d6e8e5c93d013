"""Filtering one signal or image: the smallest call, and the longest filters."""

import numpy as np
import torch
from scipy.fft import set_workers
from scipy.signal import oaconvolve

import pyconvops as co

from .comparison import Comparison, compare, comparison_table
from .layers import random_array
from .options import Options


def calls(options: Options) -> list[Comparison]:
    x, w = random_array((1, 1, 8, 8)), random_array((1, 1, 3, 3), seed=1)
    conv2d, from_numpy = torch.nn.functional.conv2d, torch.from_numpy
    row = compare(
        "3x3 filter on 8x8, NumPy in and out",
        lambda: co.conv(x, w),
        "PyTorch",
        lambda: conv2d(from_numpy(x), from_numpy(w)).numpy(),
        budget=options.budget,
        target=1.5,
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
        target=1,
    )


def long_filters(options: Options) -> list[Comparison]:
    """SciPy's transforms get as many workers as we have threads."""
    cases = {
        "63x63 filter on 1024x1024": ((1024, 1024), (63, 63)),
        "4,001 taps on 2 million samples": ((2_000_000,), (4001,)),
    }
    with set_workers(co.get_num_threads()):
        rows = [_long_filter(name, *shapes, options) for name, shapes in cases.items()]
    print(comparison_table(rows))
    return rows
