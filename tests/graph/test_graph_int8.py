"""The private ops that keep a compiled network's data in eight bits."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from gradient_checks import host, normal, normal_last
from int8_reference import any_quantized, assert_quantizes, reals
from layer_reference import Layer
from layer_strategies import channels_last
from numpy.testing import assert_allclose, assert_array_equal

import pyconvops as co
from pyconvops import _cpu, graph
from pyconvops._ops.affine import Dequantize, Quantize
from pyconvops._ops.layers.conv import ConvOptions, conv_layer
from pyconvops._ops.layers.int8 import Int8Operands, int8_forward
from pyconvops.autograd._variable import evaluate

UINT8, FLOAT32 = np.dtype(np.uint8), np.dtype(np.float32)
STEP, ZERO = np.array(0.04, np.float32), np.array(120, np.int32)
W = co.quantize(normal(32, 32, 3, 3) / 17, axis=0)
B = normal(32, dtype=np.float32)


def conv(x, w=W, residual=None, put=np.asarray, dtype=UINT8):
    """All the data has one scale and zero point."""
    meaning = put(STEP), put(ZERO)
    operands = Int8Operands(
        *(x, put(w.values), put(B), residual, *meaning, put(w.scale), put(w.zero_point)),
        *(meaning if dtype == UINT8 else (None, None)),
        *(meaning if residual is not None and residual.dtype == UINT8 else ()),
    )
    options = ConvOptions(padding=w.shape[-1] // 2, groups=x.shape[1] // w.shape[1])
    layer = conv_layer((UINT8, UINT8), x.shape, w.shape, options, "auto")
    return evaluate(int8_forward(layer, operands, dtype, "relu"))


def network(x, depth):
    x = evaluate(Quantize(UINT8)(x, STEP, ZERO))
    for _ in range(depth):
        x = conv(conv(x), residual=x)
    return evaluate(Dequantize(FLOAT32)(x, STEP, ZERO))


@pytest.mark.any_device
@pytest.mark.parametrize("w_shape", [(32, 32, 3, 3), (32, 32, 1, 1), (32, 1, 3, 3)])
@pytest.mark.parametrize("layout", [np.array, channels_last])
@pytest.mark.parametrize("is_real", [False, True])
def test_a_residual_is_added_before_the_activation(w_shape, layout, is_real, put):
    rng, shape = np.random.default_rng(0), (2, 32, 7, 6)
    x, residual = (
        co.Quantized(any_quantized(rng, shape, np.uint8, layout=layout).values, STEP, ZERO)
        for _ in range(2)
    )
    w = co.quantize(normal(*w_shape) / 20, axis=0)
    layer = Layer("conv", shape, w_shape, {"padding": w_shape[-1] // 2, "groups": 32 // w_shape[1]})
    exact = np.maximum(layer.forward(reals(x), reals(w), B) + reals(residual), 0)
    arrays = put(x.values), put(residual.dequantize(np.float64) if is_real else residual.values)

    def both(x, residual):
        return conv(x, w, residual, put), conv(x, w, residual, put, FLOAT32)

    compiled = graph.compile(both)
    for _ in range(2):
        values, floats = compiled(*arrays)
        assert_quantizes(co.Quantized(host(values), STEP, ZERO), exact)
        assert_allclose(host(floats), exact, atol=1e-5)


@pytest.mark.parametrize("make", [normal, normal_last])
def test_a_network_gives_the_eager_bits_without_python(make):
    def calls_made(depth):
        events = []
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            compiled(x, depth)
        finally:
            sys.setprofile(None)
        return len(events)

    compiled = graph.compile(network)
    for depth, seed in (1, 0), (3, 1), (3, 2):
        x = make(1, 32, 9, 9, dtype=np.float32, seed=seed)
        assert_array_equal(compiled(x, depth), network(x, depth).data)
    assert calls_made(1) == calls_made(3)


def test_constant_weights_are_packed_once_for_each_zero_point(monkeypatch):
    packed, int8_kernel = [], _cpu.int8_kernel
    monkeypatch.setattr(_cpu, "int8_kernel", lambda *a: packed.append(a[-1]) or int8_kernel(*a))
    shifted = [co.Quantized(W.values, W.scale, zero_point, axis=0) for zero_point in (3, -3)]

    def fn(x):
        return conv(conv(conv(conv(x, shifted[0]), shifted[1])))

    x = any_quantized(
        np.random.default_rng(0), (1, 32, 9, 9), np.uint8, layout=channels_last
    ).values
    compiled = graph.compile(fn)
    result = compiled(x)
    assert len(set(packed)) == 3 and all(forms.nbytes >= W.values.nbytes for forms in packed)
    assert_array_equal(result, fn(x).data)


def test_a_zero_point_that_is_an_argument_may_change():
    x = any_quantized(np.random.default_rng(0), (1, 32, 30, 30), np.uint8).values

    def fn(x, zero_point):
        return conv(
            x,
            SimpleNamespace(values=W.values, scale=W.scale, zero_point=zero_point, shape=W.shape),
            put=lambda array: array,
        )

    compiled = graph.compile(fn)
    for zero_point in np.int32([[0], [0], [-128], [0]]):
        assert_array_equal(compiled(x, zero_point), fn(x, zero_point).data)


def test_an_operand_without_its_meaning_is_refused():
    x = np.ones((1, 32, 4, 4), np.uint8)
    with pytest.raises(TypeError, match="int8 without its scale"):
        conv(x, residual=x.view(np.int8))
    with pytest.raises(TypeError, match="int32 zero point"):
        evaluate(Dequantize(FLOAT32)(x, STEP, np.array(1, np.uint8)))
    with pytest.raises(co.ShapeError, match="one or 32"):
        evaluate(Dequantize(FLOAT32, 1)(x, np.ones(4, np.float32), ZERO))
