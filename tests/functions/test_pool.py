"""Max and average pooling."""

import itertools
import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from layer_strategies import FLOATS, LAYOUTS, channels_last, layouts, rngs, whole_numbers
from numpy.testing import assert_allclose, assert_array_equal

import pyconvops as co

any_device = pytest.mark.any_device


@dataclass
class Pool:
    shape: tuple
    taps: tuple
    stride: tuple
    padding: tuple
    dilation: tuple
    ceil_mode: bool

    @property
    def options(self):
        return {key: getattr(self, key) for key in ("stride", "padding", "dilation", "ceil_mode")}

    def axes(self):
        """For each axis, each window's positions inside x, and its taps inside the padding."""
        geometry = self.shape[2:], self.taps, self.stride, self.padding, self.dilation
        for n, k, s, (before, after), d in zip(*geometry, strict=True):
            steps = (before + n + after - d * (k - 1) - 1) / s
            starts = range(
                -before, (math.ceil if self.ceil_mode else math.floor)(steps) * s - before + 1, s
            )
            if self.ceil_mode and len(starts) > 1 and starts[-1] >= n:
                starts = starts[:-1]
            windows = [range(start, start + k * d, d) for start in starts]
            yield [([i for i in w if 0 <= i < n], sum(i < n + after for i in w)) for w in windows]

    @property
    def y_shape(self):
        return (*self.shape[:2], *map(len, self.axes()))

    @property
    def is_valid(self):
        return all(axis and all(inside for inside, _ in axis) for axis in self.axes())

    def windows(self):
        """The index of each window in y, the index of its taps in x, and its padded size."""
        for window in itertools.product(*map(enumerate, self.axes())):
            inside, padded = zip(*(taps for _, taps in window), strict=True)
            yield (..., *(i for i, _ in window)), (..., *np.ix_(*inside)), math.prod(padded)


@st.composite
def pools(draw):
    rng, rank = draw(rngs), draw(st.integers(1, 3))

    def each(*values):
        return tuple(rng.choice(values, rank).tolist())

    taps = each(1, 2, 2, 3, 3, 5)
    lengths = rng.integers(3, {1: 80, 2: 24, 3: 8}[rank], rank).tolist()
    padding = tuple(tuple(rng.integers(0, k, 2).tolist()) for k in taps)
    shape = int(rng.integers(1, 3)), int(rng.choice([1, 3, 4, 20])), *lengths
    return Pool(shape, taps, each(1, 2, 2, 3), padding, each(1, 1, 1, 2), draw(st.booleans()))


@any_device
@given(pools(), rngs, st.sampled_from(FLOATS), layouts)
def test_max_pool(pool, rng, dtype, layout):
    assume(pool.is_valid)
    x, gy = whole_numbers(rng, pool.shape), whole_numbers(rng, pool.y_shape)
    x[rng.random(x.shape) < 0.03] = np.nan
    x[x < 0] = -np.inf
    y, gx = np.zeros_like(gy), np.zeros_like(x)
    for at, taps, _ in pool.windows():
        window = x[taps].reshape(*x.shape[:2], -1)
        y[at] = window.max(-1)
        first = np.arange(window.shape[-1]) == window.argmax(-1)[..., None]
        gx[taps] += (first * gy[at][..., None]).reshape(x[taps].shape)
    x, gy = (LAYOUTS[layout](array.astype(dtype)) for array in (x, gy))
    results = (
        co.max_pool(x, pool.taps, **pool.options),
        co.max_pool_backward(gy, x, pool.taps, **pool.options),
    )
    for actual, expected in zip(results, (y, gx), strict=True):
        assert actual.dtype == dtype
        assert_array_equal(actual.astype(np.float32), expected, strict=True)


@any_device
@given(pools(), rngs, st.sampled_from(FLOATS), layouts, st.booleans())
def test_avg_pool(pool, rng, dtype, layout, count_padding):
    assume(pool.is_valid)
    x, gy = whole_numbers(rng, pool.shape, float), whole_numbers(rng, pool.y_shape, float)
    y, gx = np.zeros_like(gy), np.zeros_like(x)
    for at, taps, padded_size in pool.windows():
        window = x[taps].reshape(*x.shape[:2], -1)
        divisor = padded_size if count_padding else window.shape[-1]
        y[at] = window.sum(-1) / divisor
        gx[taps] += np.expand_dims(gy[at], tuple(range(2, x.ndim))) / divisor
    x, gy = (LAYOUTS[layout](array.astype(dtype)) for array in (x, gy))
    options = {"count_include_pad": count_padding, **pool.options}
    results = (
        co.avg_pool(x, pool.taps, **options),
        co.avg_pool_backward(gy, x.shape, pool.taps, **options),
    )
    for actual, expected in zip(results, (y, gx), strict=True):
        assert (actual.dtype, actual.shape) == (dtype, expected.shape)
        noise = 1e-14 if dtype == np.float64 else 1e-5
        assert_allclose(actual.astype(float), expected, float(ml_dtypes.finfo(dtype).eps), noise)


@given(rngs, st.integers(1, 14), st.integers(1, 5), st.integers(1, 7), st.integers(1, 9))
def test_just_the_windows_of_nothing_but_padding_are_refused(rng, n, taps, stride, dilation):
    for ceil_mode, *padding in rng.integers(0, [2, 12, 12], (10, 3)).tolist():
        pool = Pool((1, 1, n), (taps,), (stride,), (padding,), (dilation,), bool(ceil_mode))
        if pool.is_valid:
            assert co.max_pool(np.ones(pool.shape), taps, **pool.options).shape == pool.y_shape
        else:
            with pytest.raises(co.ShapeError):
                co.max_pool(np.ones(pool.shape), taps, **pool.options)


@given(pools(), rngs, st.sampled_from(["max", "avg"]), st.booleans())
def test_against_pytorch(pool, rng, kind, count_padding):
    torch = pytest.importorskip("torch")
    assume(min(np.subtract(pool.shape[2:], pool.taps)) >= 0)
    padding = tuple(
        min(before, k // 2) for (before, _), k in zip(pool.padding, pool.taps, strict=True)
    )
    pool.padding = tuple(zip(padding, padding, strict=True))
    options = pool.options | {"padding": padding}
    if kind == "avg":
        pool.dilation = (1,) * len(padding)
        del options["dilation"]
        options["count_include_pad"] = count_padding
    assume(pool.is_valid)
    x = whole_numbers(rng, pool.shape, float)
    leaf = torch.tensor(x, requires_grad=True)
    y = getattr(torch.nn.functional, f"{kind}_pool{len(padding)}d")(leaf, pool.taps, **options)
    gy = rng.standard_normal(y.shape)
    y.backward(torch.tensor(gy))
    forward, backward = getattr(co, f"{kind}_pool"), getattr(co, f"{kind}_pool_backward")
    assert_allclose(forward(x, pool.taps, **options), y.detach(), atol=1e-13)
    gx = backward(gy, x if kind == "max" else x.shape, pool.taps, **options)
    assert_allclose(gx, leaf.grad, atol=1e-13)


@any_device
def test_a_16_bit_sum_keeps_growing():
    assert co.avg_pool(np.ones((1, 1, 64, 64), np.float16), 64).item() == 1


@any_device
@pytest.mark.parametrize("shape", [(1, 2, 200_000), (1, 16, 150, 150), (1, 4, 30, 30, 30)])
@pytest.mark.parametrize("order", [np.array, channels_last])
def test_large_windows_do_not_drift(shape, order):
    x = order(np.random.default_rng(0).standard_normal(shape, np.float32) + 100)
    expected = x.mean(tuple(range(2, x.ndim)), np.float64, keepdims=True)
    assert_allclose(co.avg_pool(x, shape[2:]), expected, 5e-6)


@any_device
def test_the_divisor_under_ceil_mode():
    x = np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4)
    y = co.avg_pool(x, 3, stride=2, padding=1, ceil_mode=True)
    assert y[0, 0, -1].tolist() == [4.5, 7.5, 4]


@any_device
def test_a_window_of_nothing_but_padding():
    x = np.ones((1, 1, 1, 224), np.float32)
    with pytest.raises(co.ShapeError, match="only padding"):
        co.max_pool(x, 3, stride=6, padding=1, dilation=2, ceil_mode=True)


@any_device
def test_named_padding():
    x = np.array([[[1.0, 5.0, 2.0, 4.0, 3.0]]])
    assert co.max_pool(x, 2, padding="same").ravel().tolist() == [5, 4, 3]
    assert co.max_pool(-x, 2, stride=1, padding="full").ravel().tolist() == [-1, -1, -2, -2, -3, -3]


@any_device
@pytest.mark.parametrize("dtype", "bBhHiIlL")
def test_integers_keep_their_type_and_every_bit(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([[[low, low + 1, high - 1, high, low, high]]], dtype)
    assert_array_equal(co.max_pool(x, 2), x[..., 1::2], strict=True)
    assert co.avg_pool(x, 1).dtype == np.float64


@any_device
def test_integers_that_tie_in_float32_do_not_tie_in_the_gradient():
    x = np.array([[[2**30, 2**30 + 1]]], np.int32)
    assert co.max_pool_backward(np.ones((1, 1, 1), np.float32), x, 2).tolist() == [[[0, 1]]]


@any_device
def test_bools():
    x = np.array([[[False, True, False, False]]])
    assert_array_equal(co.max_pool(x, 2), np.array([[[True, False]]]), strict=True)


@any_device
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize(
    ("shape", "size", "options", "error", "message"),
    [
        ((8, 8), 2, {}, co.ShapeError, r"x has shape \(8, 8\).*None"),
        ((1, 1, 2, 2, 2, 2), 2, {}, co.ShapeError, "1 to 3"),
        ((1, 1, 8), 0, {}, co.ShapeError, "kernel_size must be at least 1, got 0"),
        ((1, 1, 8), (2, 2), {}, co.ShapeError, r"kernel_size.*\(2, 2\)"),
        ((1, 1, 8), 9, {}, co.ShapeError, "length 0"),
        ((1, 1, 0), 2, {"padding": 1}, co.ShapeError, "only padding"),
        ((1, 1, 8), 2, {"padding": 2}, co.ShapeError, "only padding"),
        ((1, 1, 8), 2, {"padding": 2**70}, co.ShapeError, "padding"),
        ((1, 1, 8), 2, {"stride": 1.5}, TypeError, r"stride.*1\.5"),
        ((1, 1, 8), 2, {"padding": "same", "ceil_mode": True}, ValueError, "ceil_mode"),
    ],
)
def test_bad_arguments(name, shape, size, options, error, message):
    with pytest.raises(error, match=message):
        getattr(co, name)(np.ones(shape), size, **options)


@any_device
def test_huge_windows_and_steps_cost_nothing():
    x, huge = np.array([[[1.0, 3.0, 2.0]]]), 2**40
    assert co.max_pool(x, 2, stride=2**80).item() == 3
    assert co.max_pool(x, 2 * huge, padding=huge - 1, stride=huge).item() == 3
    assert co.avg_pool(x, 2 * huge, padding=huge - 1, stride=huge).item() == 3 / huge
    gx = co.avg_pool_backward(np.ones((1, 1, 1)), x.shape, 2 * huge, padding=huge - 1, stride=huge)
    assert gx.ravel().tolist() == [0.5 / huge] * 3
