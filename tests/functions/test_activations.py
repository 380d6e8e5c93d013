"""Fused activations and their derivatives."""

import math

import numpy as np
import pytest
from layer_reference import assert_matches
from layer_strategies import EXAMPLES, FLOATS, example_operands
from numpy.testing import assert_allclose

import pyconvops as co

pytestmark = pytest.mark.any_device

# Each activation, and its derivative in terms of its output.
DEFINITIONS = {
    "relu": (lambda v: np.maximum(v, 0), lambda y: y > 0),
    "relu6": (lambda v: np.clip(v, 0, 6), lambda y: (y > 0) & (y < 6)),
    "leaky_relu": (lambda v: np.where(v > 0, v, 0.01 * v), lambda y: np.where(y > 0, 1, 0.01)),
    ("leaky_relu", 2): (lambda v: np.where(v > 0, v, 2 * v), lambda y: np.where(y > 0, 1, 2)),
    "sigmoid": (lambda v: np.exp(-np.logaddexp(0, -v)), lambda y: y * (1 - y)),
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "hardsigmoid": (lambda v: np.clip(v + 3, 0, 6) / 6, lambda y: ((y > 0) & (y < 1)) / 6),
}
# These are x times a gate, and their derivatives do not follow from their values.
GATES = {
    "gelu": lambda v: np.vectorize(math.erfc)(-v / math.sqrt(2)) / 2,
    "gelu_tanh": lambda v: DEFINITIONS["sigmoid"][0](
        math.sqrt(8 / math.pi) * (v + 0.044715 * v**3)
    ),
    "silu": DEFINITIONS["sigmoid"][0],
    "hardswish": DEFINITIONS["hardsigmoid"][0],
}
each_activation = pytest.mark.parametrize("activation", DEFINITIONS, ids=str)


@each_activation
@pytest.mark.parametrize("layer", EXAMPLES, ids=lambda layer: layer.name)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_forward_and_backward(layer, activation, dtype):
    function, derivative = DEFINITIONS[activation]
    x, w, b, gy = example_operands(layer, dtype)
    w = (w / 8).astype(dtype)
    y = layer.run(x, w, b, activation=activation)
    assert_matches(y, function(layer.forward(x, w, b)), dtype, 1e-5)
    expected = layer.backward(gy.astype(float) * derivative(y.astype(float)), x, w)
    gradients = layer.run_backward(gy, x, w, activation=activation, y=y)
    for result, exact in zip(gradients, expected, strict=True):
        assert_matches(result, exact, dtype, 5e-5)


@each_activation
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_kinks_extremes_and_nan(activation, dtype, tolerance):
    function, derivative = DEFINITIONS[activation]
    values = [-np.inf, -1e30, -50, -1, -1e-20, 0, 1e-20, 1e-3, 1, 6, 7, 50, 1e30, np.inf, np.nan]
    x, w = np.array(values, dtype)[:, None], np.ones((1, 1), dtype)
    y = co.linear(x, w, activation=activation)
    gx = co.linear_backward(np.ones_like(x), x, w, activation=activation, y=y, wrt="x").x
    with np.errstate(invalid="ignore"):
        assert_allclose(y, function(x.astype(float)), rtol=tolerance, atol=1e-37)
    assert_allclose(gx, np.where(np.isnan(y), np.nan, derivative(y.astype(float))), atol=tolerance)


@pytest.mark.parametrize("activation", GATES)
@pytest.mark.parametrize("layer", EXAMPLES, ids=lambda layer: layer.name)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_gated_activation_goes_forward_and_points_to_autograd(layer, activation, dtype):
    x, w, b, gy = example_operands(layer, dtype)
    w = (w / 8).astype(dtype)
    y, sums = layer.run(x, w, b, activation=activation), layer.forward(x, w, b)
    assert_matches(y, sums * GATES[activation](sums), dtype, 1e-5)
    with pytest.raises(ValueError, match=f"'{activation}' does not follow from y; use .*autograd"):
        layer.run_backward(gy, x, w, activation=activation, y=y)


@pytest.mark.parametrize("activation", GATES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
def test_a_gated_activation_over_the_whole_range(activation, dtype, tolerance):
    x = np.array([-1e30, -1e-20, 0, 1e-20, 1e30, *np.linspace(-99, 99, 991)], dtype)[:, None]
    w = np.ones((1, 1), dtype)
    exact = x * GATES[activation](x.astype(float))
    assert_allclose(co.linear(x, w, activation=activation), exact, rtol=tolerance, atol=1e-35)
    y = co.linear(np.array([[-np.inf], [np.inf], [np.nan]], dtype), w, activation=activation)
    assert_allclose(y[:, 0], [0, np.inf, np.nan])


def test_a_slope_of_zero_is_relu():
    y = co.linear([[-2.0], [3.0]], [[1.0]], activation=["leaky_relu", np.float32(0)])
    assert y.tolist() == [[0], [3]]
