"""Operands whose axes lie in memory in any order. The values are whole, so every sum is exact."""

from itertools import permutations

import numpy as np
import pytest
from layer_strategies import is_channels_last
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import pyconvops as co

each_order = pytest.mark.parametrize("order", list(permutations(range(4))), ids=str)
each_dtype = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def whole(rng, shape, dtype):
    return rng.integers(-2, 3, shape).astype(dtype)


def permuted(array, order):
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


def assert_in_documented_order(result, first):
    assert is_channels_last(result) if is_channels_last(first) else result.flags.c_contiguous


@each_order
@each_dtype
def test_conv(rng, order, dtype):
    x, w, gy = (whole(rng, s, dtype) for s in [(3, 5, 11, 70), (17, 5, 2, 3), (3, 17, 10, 68)])
    windows = sliding_window_view(x.astype(float), (2, 3), (2, 3))
    y, gw = np.einsum("nchwij,ocij->nohw", windows, w), np.einsum("nchwij,nohw->ocij", windows, gy)
    gx = np.zeros(x.shape)
    for i, j in np.ndindex(2, 3):
        gx[:, :, i : i + 10, j : j + 68] += np.einsum("nohw,oc->nchw", gy, w[:, :, i, j])
    x, w, gy = (permuted(array, order) for array in (x, w, gy))
    results = co.conv(x, w, algorithm="direct"), *co.conv_backward(gy, x, w, algorithm="direct")[:2]
    for result, expected in zip(results, (y, gx, gw), strict=True):
        assert_array_equal(result, expected.astype(dtype))
    assert_in_documented_order(results[0], x)
    assert_in_documented_order(results[1], gy)
    assert results[2].flags.c_contiguous
    out = co.conv(x, w, algorithm="direct", activation="relu", out=np.empty_like(gy))
    assert_array_equal(out, np.maximum(y, 0))


@pytest.mark.parametrize("rows", [1, 5, 90])
@each_dtype
def test_linear_with_transposed_weights(rng, rows, dtype):
    x, kernel, b, gy = (whole(rng, s, dtype) for s in [(rows, 70), (70, 133), 133, (rows, 133)])
    y, gradients = co.linear(x, kernel.T, b), co.linear_backward(gy, x, kernel.T)
    assert_array_equal(y, x @ kernel + b)
    assert_array_equal(gradients.x, gy @ kernel.T)
    assert_array_equal(gradients.w, gy.T @ x)
    assert all(array.flags.c_contiguous for array in (y, gradients.x, gradients.w))


@each_order
@pytest.mark.parametrize("shape", [(2, 3, 20, 36), (4, 17, 10, 12)])
def test_pools(rng, order, shape):
    x = rng.permutation(np.prod(shape)).reshape(shape).astype(np.float32)
    windows = sliding_window_view(x, (2, 2), (2, 3))[:, :, ::2, ::2]
    maxima, gy = windows.max((4, 5)), whole(rng, windows.shape[:4], np.float32)
    spread, x, gy = gy.repeat(2, 2).repeat(2, 3), permuted(x, order), permuted(gy, order)
    assert_array_equal(co.max_pool(x, 2), maxima)
    assert_array_equal(co.avg_pool(x, 2), windows.mean((4, 5)))
    assert_in_documented_order(co.max_pool(x, 2), x)
    is_maximum = x == maxima.repeat(2, 2).repeat(2, 3)
    assert_array_equal(co.max_pool_backward(gy, x, 2), spread * is_maximum)
    assert_array_equal(co.avg_pool_backward(gy, shape, 2), spread / 4)
