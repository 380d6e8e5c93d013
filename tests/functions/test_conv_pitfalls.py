"""Inputs that other convolution libraries have got wrong. The two huge ones are in test_memory."""

import numpy as np
import pytest
from layer_reference import Layer, assert_matches
from layer_strategies import channels_last, example_operands
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import pyconvops as co

pytestmark = pytest.mark.any_device


def ones(*shape):
    return np.ones(shape, np.float32)


def test_one_channel_makes_the_memory_order_ambiguous():
    layer = Layer("conv", (1, 1, 100, 100), (64, 1, 3, 3), {"padding": 1})
    x, w, _, _ = example_operands(layer)
    y = layer.run(x, as_strided(w, strides=(36, 4, 12, 4)))
    assert_matches(y, layer.forward(x, w), tolerance=5e-5)
    assert_array_equal(y, layer.run(x, w))
    assert layer.run(channels_last(x), w).flags.c_contiguous


def test_axes_of_length_one_may_have_any_stride():
    x = as_strided(np.arange(16, dtype=np.float32), (1, 16, 1, 1), (64, 4, 64, 64))
    assert co.conv(x, ones(1, 16, 1, 1)).item() == 120
    assert co.conv(as_strided(x, strides=(-7, 4, 3, 2**40)), ones(1, 16, 1, 1)).item() == 120


def test_same_with_a_stride():
    x, w, _, _ = example_operands(Layer("conv", (1, 3, 224, 224), (2, 3, 7, 7)))
    y = co.conv(x, w, stride=2, padding="same")
    assert y.shape == (1, 2, 112, 112)
    assert_array_equal(y, co.conv(x, w, stride=2, padding=[(2, 3), (2, 3)]))


def test_same_with_an_even_filter():
    x = np.float32([[[1, 2, 3, 4]]])
    assert_allclose(co.conv(x, ones(1, 1, 2), padding="same"), [[[3, 5, 7, 4]]], rtol=1e-6)


def test_output_padding_under_dilation():
    y = co.deconv(ones(1, 1, 3), ones(1, 1, 2), dilation=3, output_padding=2)
    assert_allclose(y, [[[1, 1, 1, 1, 1, 1, 0, 0]]], atol=1e-6)


def test_an_output_size_cut_on_one_axis_and_extended_on_the_other():
    layer = Layer("deconv", (1, 2, 3, 3), (2, 3, 3, 3), {"stride": 2, "output_size": (6, 8)})
    x, w, b, gy = example_operands(layer)
    assert gy.shape[2:] == (6, 8)
    assert_matches(layer.run(x, w, b), layer.forward(x, w, b), tolerance=5e-5)
    for gradients in layer.run_backward(gy, x, w), co.deconv_backward(gy, x, w, stride=2):
        for result, exact in zip(gradients, layer.backward(gy, x, w), strict=True):
            assert_matches(result, exact, tolerance=5e-5)


def test_small_integers_do_not_wrap():
    y = co.conv(np.full((1, 1, 3, 3), 200, np.uint8), np.ones((1, 1, 3, 3), np.uint8))
    assert (y.item(), y.dtype) == (1800, np.float64)


def test_a_fast_algorithm_does_not_spread_nan():
    x = ones(1, 64, 16, 16)
    x[0, 5, 7, 8] = np.nan
    assert np.isnan(co.conv(x, ones(64, 64, 3, 3), padding=1)).sum() == 576


def test_groups_that_do_not_divide():
    with pytest.raises(co.ShapeError, match=r"groups=2 .* 5 channels"):
        co.conv(ones(1, 5, 4), ones(2, 2, 3), groups=2)
