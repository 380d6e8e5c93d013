"""Depthwise layers and the pointwise ones around them, through the cache."""

import numpy as np
import pytest
from gradient_checks import assert_as_eager, normal, normal_last

import pyconvops as co
from pyconvops import autograd as ag
from pyconvops import graph


def weights(*shape):
    return normal(*shape, dtype=np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)


EXPAND, DEPTHWISE, PROJECT = weights(96, 16, 1, 1), weights(96, 1, 3, 3), weights(16, 96, 1, 1)
X = normal_last(1, 16, 90, 80, dtype=np.float32)


def wide(x, **options):
    y = ag.relu6(ag.conv(x, EXPAND, weights(96)))
    return ag.silu(ag.conv(y, DEPTHWISE, groups=96, **{"padding": 1, **options}))


@pytest.mark.parametrize(
    ("fn", "ops"),
    [
        (lambda x: ag.conv(wide(x), PROJECT) + x, ["conv+relu6>conv+silu>conv+add"]),
        (lambda x: ag.conv(wide(x, stride=2), PROJECT), ["conv+relu6>conv+silu>conv"]),
        (lambda x: (y := wide(x), ag.conv(y, PROJECT)), ["conv+relu6>conv+silu", "conv"]),
        (lambda x: wide(x, dilation=2), ["conv+relu6", "conv+silu"]),
        (lambda x: wide(x, padding_mode="reflect"), ["conv+relu6", "conv+silu"]),
    ],
)
def test_which_layers_join(fn, ops):
    compiled = graph.compile(fn)
    for seed in range(2):
        assert_as_eager(compiled, fn, [X + np.float32(seed)])
    assert compiled.plan(X).ops == ops


def test_a_stem_joins_and_reads_c_order():
    stem, x = weights(96, 3, 3, 3), normal(1, 3, 181, 160, dtype=np.float32)

    def fn(x):
        y = ag.conv(ag.relu(ag.conv(x, stem, stride=2, padding=1)), DEPTHWISE, groups=96)
        return ag.conv(y, PROJECT).mean((2, 3))

    assert_as_eager(compiled := graph.compile(fn), fn, [x])
    assert compiled.plan(x).ops == ["conv+relu>conv>conv", "mean"]


def test_a_small_image_is_in_the_cache_anyway():
    assert graph.compile(wide).plan(X[..., :4, :4].copy("K")).ops[:2] == ["conv+relu6", "conv+silu"]


@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"stride": 2, "padding": 4}, {"stride": 3}])
def test_the_same_bits_on_any_number_of_threads(options):
    """With many threads a band has one row, so its layers have no stride, and lose outer taps."""
    compiled = graph.compile(lambda x: ag.conv(wide(x, **options), PROJECT))
    before, results = co.get_num_threads(), set()
    try:
        for threads in 1, 2, 5, 24, 64:
            co.set_num_threads(threads)
            results.add(compiled(X).tobytes())
    finally:
        co.set_num_threads(before)
    assert len(results) == 1
