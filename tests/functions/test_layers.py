"""Conv, deconv and linear against their definitions, over geometry, dtype and strides."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layer_reference import Layer, assert_matches
from layer_strategies import (
    EXAMPLES,
    channels_last,
    conv_layers,
    example_operands,
    is_channels_last,
    layers,
    linear_layers,
    operands,
    rngs,
)
from numpy.testing import assert_array_equal

import pyconvops as co

pytestmark = pytest.mark.any_device

algorithms = st.sampled_from([("direct", 0), ("auto", 5e-5)])


def assert_order_follows(result, first):
    if is_channels_last(first) and not first.flags.c_contiguous:
        assert is_channels_last(result)
    else:
        assert result.flags.c_contiguous


@pytest.mark.parametrize("name", ["conv", "deconv"])
@given(data=st.data())
def test_forward(name, data):
    layer, (algorithm, tolerance) = data.draw(conv_layers([name])), data.draw(algorithms)
    x, w, b, _ = data.draw(operands(layer))
    b = data.draw(st.sampled_from([b, None]))
    y = layer.run(x, w, b, algorithm=algorithm)
    assert_matches(y, layer.forward(x, w, b), x.dtype, tolerance)
    assert_order_follows(y, x)
    assert layer.call("_output_shape", x.shape, w.shape) == y.shape


@pytest.mark.parametrize("name", ["conv", "deconv"])
@given(data=st.data())
def test_backward(name, data):
    layer, (algorithm, tolerance) = data.draw(conv_layers([name])), data.draw(algorithms)
    x, w, _, gy = data.draw(operands(layer))
    gx, gw, gb = layer.backward(gy, x, w)

    together = layer.run_backward(gy, x, w, algorithm=algorithm)
    assert_matches(together.x, gx, x.dtype, tolerance)
    assert_matches(together.w, gw, w.dtype, tolerance)
    assert_matches(together.b, gb, w.dtype)
    assert_order_follows(together.x, gy)
    assert together.w.flags.c_contiguous

    alone = layer.call("_backward_input", gy, w, x.shape, algorithm=algorithm)
    assert_matches(alone, gx, gy.dtype, tolerance)
    assert_order_follows(alone, gy)
    dtype = data.draw(st.sampled_from([None, w.dtype]))
    alone = layer.call("_backward_weight", gy, x, w.shape, algorithm=algorithm, dtype=dtype)
    assert_matches(alone, gw, gy.dtype if dtype is None else dtype, tolerance)
    assert alone.flags.c_contiguous


@given(linear_layers(), st.data())
def test_linear(layer, data):
    x, w, b, gy = data.draw(operands(layer))
    results = [layer.run(x, w, b), *layer.run_backward(gy, x, w)]
    expected = [layer.forward(x, w, b), *layer.backward(gy, x, w)]
    for result, exact, like in zip(results, expected, (x, x, w, w), strict=True):
        assert_matches(result, exact, like.dtype)
        assert result.flags.c_contiguous


@pytest.mark.parametrize("batch_axes", range(5))
def test_linear_on_channels_last(batch_axes):
    shape = (2, 5, 3, 4)
    layer = Layer(
        "linear", shape, (7, int(np.prod(shape[batch_axes:]))), {"batch_axes": batch_axes}
    )
    x, w, b, gy = map(channels_last, example_operands(layer))
    assert_matches(layer.run(x, w, b), layer.forward(x, w, b))
    gradients = layer.run_backward(gy, x, w, out=(np.empty_like(x), None, None))
    for result, exact in zip(gradients, layer.backward(gy, x, w), strict=True):
        assert_matches(result, exact)


@given(layers(), rngs)
def test_gradients_are_adjoints(layer, rng):
    x, w, b, gy = map(rng.standard_normal, layer.shapes())
    gx, gw, gb = layer.run_backward(gy, x, w)
    product = np.vdot(gy, layer.run(x, w))
    assert np.vdot(gx, x) == pytest.approx(product, abs=1e-9)
    assert np.vdot(gw, w) == pytest.approx(product, abs=1e-9)
    assert np.vdot(gb, b) == pytest.approx(np.vdot(gy, layer.run(x, w, b)) - product, abs=1e-9)


@given(layers(small=True), rngs, st.sampled_from([None, "tanh", "sigmoid"]))
def test_gradients_against_finite_differences(layer, rng, activation):
    *inputs, gy = map(rng.standard_normal, layer.shapes())
    y = layer.run(*inputs, activation=activation)
    gradients = layer.run_backward(gy, *inputs[:2], activation=activation, y=y)
    for i, gradient in enumerate(gradients):
        step = rng.standard_normal(gradient.shape)
        ahead, behind = (
            layer.run(*inputs[:i], inputs[i] + h * step, *inputs[i + 1 :], activation=activation)
            for h in (1e-6, -1e-6)
        )
        slope = np.vdot(gy, ahead - behind) / 2e-6
        assert np.vdot(gradient, step) == pytest.approx(slope, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("layer", EXAMPLES, ids=lambda layer: layer.name)
@pytest.mark.parametrize("wrt", [(), "x", ("w",), ["b", "x"], {"w", "b"}])
def test_wrt_chooses_the_gradients(layer, wrt):
    x, w, _, gy = example_operands(layer)
    gradients = layer.run_backward(gy, x, w, wrt=wrt)
    assert isinstance(gradients, co.Gradients)
    for name, result, exact in zip("xwb", gradients, layer.backward(gy, x, w), strict=True):
        if name in wrt:
            assert_matches(result, exact, tolerance=5e-5)
        else:
            assert result is None


@pytest.mark.parametrize(
    "layer",
    [
        Layer("conv", (0, 4, 5), (6, 2, 3), {"groups": 2}),
        Layer("conv", (2, 0, 5), (3, 0, 3)),
        Layer("conv", (2, 3, 5), (0, 3, 3)),
        Layer("conv", (2, 3, 0), (4, 3, 2), {"padding": 2}),
        Layer("deconv", (0, 4, 5, 5), (4, 2, 3, 3), {"stride": 2}),
        Layer("deconv", (2, 0, 5), (0, 3, 3)),
        Layer("linear", (0, 4), (3, 4)),
        Layer("linear", (2, 0), (3, 0)),
        Layer("linear", (2, 0, 4), (3, 4)),
        Layer("linear", (2, 4), (0, 4)),
    ],
    ids=str,
)
def test_empty_axes(layer):
    x, w, b, gy = example_operands(layer)
    assert_matches(layer.run(x, w, b), layer.forward(x, w, b))
    out = tuple(np.full_like(array, np.nan) for array in (x, w, b))
    for result, exact in zip(
        layer.run_backward(gy, x, w, out=out), layer.backward(gy, x, w), strict=True
    ):
        assert_matches(result, exact)


def test_steps_that_are_never_taken_may_be_huge():
    x, w = np.arange(5.0).reshape(1, 1, 5), np.ones((1, 1, 3))
    assert_array_equal(co.conv(x, w, stride=10**30), [[[3]]])
    assert_array_equal(co.conv(x, w[..., :1], dilation=10**30), x)
    assert_array_equal(co.deconv(x[..., 2:3], w, stride=10**30), [[[2, 2, 2]]])
    assert_array_equal(co.conv_backward([[[1.0]]], x, w, stride=2**63).x, [[[1, 1, 1, 0, 0]]])
