"""Complex data, alone and beside real operands."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layer_reference import Layer, assert_matches, widen
from layer_strategies import EXAMPLES, example_operands, layers, operands
from numpy.testing import assert_array_equal

import pyconvops as co

pytestmark = pytest.mark.any_device

DTYPES = [np.dtype(code) for code in ("c8", "c16", "c8", "c16", "f4", "f8", "f2")]


def complex_if_any(dtype, *arrays):
    return np.promote_types(dtype, "c8") if any(map(np.iscomplexobj, arrays)) else dtype


@given(layers(small=True), st.data())
def test_every_pass(layer, data):
    x, w, b, gy = data.draw(operands(layer, DTYPES))
    y = layer.run(x, w, b)
    assert_matches(y, layer.forward(x, w, b), complex_if_any(x.dtype, w, b), 5e-5)

    exact = layer.backward(gy, x, w)
    for result, gradient, like in zip(layer.run_backward(gy, x, w), exact, (x, w, w), strict=True):
        assert_matches(result, gradient, like.dtype, 5e-5)

    outs = x.copy(), w.copy(), b.astype(w.dtype) if b.dtype.kind == w.dtype.kind else None
    starts = [0 if out is None else widen(out) for out in outs]
    results = layer.run_backward(gy, x, w, out=outs, accumulate=True)
    for result, start, gradient in zip(results, starts, exact, strict=True):
        assert_matches(result, start + gradient, tolerance=5e-5)

    if layer.name != "linear":
        gx = layer.call("_backward_input", gy, w, x.shape)
        assert_matches(gx, exact[0], complex_if_any(gy.dtype, w), 5e-5)
        gw = layer.call("_backward_weight", gy, x, w.shape)
        assert_matches(gw, exact[1], complex_if_any(gy.dtype, x), 5e-5)
        gw = layer.call("_backward_weight", gy, x, w.shape, dtype=w.dtype)
        assert_matches(gw, exact[1], w.dtype, 5e-5)


@pytest.mark.parametrize("layer", EXAMPLES, ids=lambda layer: layer.name)
def test_a_complex_bias_beside_real_operands(layer):
    x, w, _, _ = example_operands(layer)
    _, _, b, gy = example_operands(layer, np.complex64)
    assert_matches(layer.run(x, w, b), layer.forward(x, w, b), np.complex64, 5e-5)
    gb = layer.run_backward(gy, x, w, out=(None, None, np.empty_like(b))).b
    assert_matches(gb, layer.backward(gy, x, w)[2])


def test_integers_beside_complex_weights():
    y = co.linear(np.uint8([[200, 200]]), np.complex64([[1j, 2j]]))
    assert (y.item(), y.dtype) == (600j, np.complex64)


def test_in_place():
    x, w, b, _ = example_operands(layer := EXAMPLES[0], np.complex128)
    expected = layer.run(x, w, b)
    assert_array_equal(layer.run(x, w, b, out=x), expected)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("step", [-2, 1, 2, 3, 4, 8])
def test_a_strided_out(dtype, step):
    layer = Layer("conv", (1, 1, 64), (1, 1, 3))
    x, w, _, gy = example_operands(layer, dtype)
    out = np.zeros((1, 1, 62 * abs(step)), dtype)[..., ::step]
    assert_matches(layer.run(x, w, out=out), layer.forward(x, w), tolerance=5e-5)
    gx = np.ones((1, 1, 64 * abs(step)), dtype)[..., ::step]
    layer.call("_backward_input", gy, w, x.shape, out=gx, accumulate=True)
    assert_matches(gx, 1 + layer.backward(gy, x, w)[0], tolerance=5e-5)


def test_what_complex_data_refuses():
    x = np.ones((1, 1), complex)
    with pytest.raises(TypeError, match="no activation, got 'relu'"):
        co.linear(x, x, activation="relu")
    with pytest.raises(TypeError, match="no activation, got 'tanh'"):
        co.linear_backward(x, x, x, activation="tanh", y=x)
    with pytest.raises(TypeError, match="out has dtype float64, but must be complex"):
        co.linear(x, x, out=np.empty((1, 1)))
