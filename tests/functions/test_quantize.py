"""log_quantize, quantized_linear and their gradients."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layer_strategies import FLOATS, LAYOUTS, layouts, linear_layers, rngs
from numpy.testing import assert_allclose, assert_array_equal
from quantize_reference import quantize

import pyconvops as co

pytestmark = pytest.mark.any_device


def floats_with_bits(bits):
    return np.array(bits, np.uint32).view(np.float32)


def assert_same_numbers(actual, expected):
    """Zeros of different signs are different numbers."""
    actual = actual.astype(np.float64)
    assert_array_equal(actual, expected)
    assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


def test_the_floats_that_log2_misrounds():
    y = co.log_quantize(floats_with_bits([0x353504F3, 0x353504F4]))
    assert y.tolist() == [2.0**-21, 2.0**-20]


@pytest.mark.parametrize("max_exponent", [0, 127])
def test_every_float32_exponent_around_the_boundary(max_exponent):
    mantissas = np.array([0, 1, 0x3504F2, 0x3504F3, 0x3504F4, 0x3504F5, 0x7FFFFF])
    normal = np.add.outer(np.arange(255) << 23, mantissas)
    subnormal = np.add.outer(0xB504F3 >> np.arange(1, 24), [-1, 0, 1, 2])
    x = floats_with_bits([*normal.ravel(), *subnormal.ravel()])
    x = np.array([*x, *-x, np.inf, -np.inf, np.nan], np.float32)
    assert_same_numbers(co.log_quantize(x, max_exponent=max_exponent), quantize(x, max_exponent))


def test_every_float64_exponent_around_the_boundary():
    roots = np.ldexp(np.sqrt(2), np.arange(-1074, 1023))
    x = np.stack([np.nextafter(roots, 0), roots, -np.nextafter(roots, np.inf)])
    assert_same_numbers(co.log_quantize(x, max_exponent=2000), quantize(x, 2000))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_number(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    y = co.log_quantize(x, max_exponent=15)
    assert y.dtype == dtype
    with np.errstate(invalid="ignore"):
        assert_same_numbers(y, quantize(x, 15))


def test_exponent_limits():
    x = np.array([0.08, -0.09, 0.125, 5.0, -100.0])
    assert co.log_quantize(x, max_exponent=2, min_exponent=-3).tolist() == [0, -0.125, 0.125, 4, -4]
    far = co.log_quantize(x, max_exponent=10**30, min_exponent=-(10**30))
    assert far.tolist() == [0.0625, -0.125, 0.125, 4, -128]
    assert not co.log_quantize(x, max_exponent=-(10**30)).any()
    with pytest.raises(ValueError, match=r"min_exponent.*got 1"):
        co.log_quantize(x, min_exponent=1)
    with pytest.raises(TypeError, match=r"max_exponent.*0\.5"):
        co.log_quantize(x, max_exponent=0.5)


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (2,) * 10])
def test_any_number_of_axes(shape):
    x = np.asarray(np.random.default_rng(0).standard_normal(shape)).T
    out = np.ones(shape).T
    assert_array_equal(co.log_quantize(x), quantize(x), strict=True)
    co.log_quantize_backward(x, x, out=out, accumulate=True)
    assert_array_equal(out, 1 + np.where(abs(x) > 1, 0, x))


def test_the_gradient_stops_beyond_the_cap():
    x = np.array([4, -4, np.nextafter(4, 5), -np.inf, np.nan, 0])
    gy = np.array([1, 2, np.nan, 4, 5, 6])
    assert co.log_quantize_backward(gy, x, max_exponent=2).tolist() == [1, 2, 0, 0, 5, 6]


def near_powers(rng, shape, dtype, layout):
    """Their quantized products add up exactly. Some lie beyond 1."""
    values = rng.choice([0, 0.12, 0.3, 0.45, 1, 1.2, 3], shape) * rng.choice([-1, 1], shape)
    return LAYOUTS[layout](values.astype(dtype))


@given(linear_layers(), rngs, st.sampled_from(FLOATS), layouts, st.booleans(), st.booleans())
def test_quantized_linear_and_its_gradients(layer, rng, dtype, layout, masked, accumulate):
    x, w, b, gy = (near_powers(rng, shape, dtype, layout) for shape in layer.shapes())
    rows, gy_rows = quantize(x).reshape(-1, w.shape[1]), quantize(gy).reshape(-1, len(w))
    tolerance = {"rtol": 4 * float(ml_dtypes.finfo(dtype).eps), "atol": 1e-4}

    y = co.quantized_linear(x, w, b, **layer.options)
    assert (y.shape, y.dtype) == (gy.shape, dtype)
    expected = rows @ quantize(w).T + b.astype(float)
    assert_allclose(y.astype(float).reshape(expected.shape), expected, **tolerance)

    out = tuple(np.ones(a.shape, dtype) for a in (x, w, b)) if accumulate else None
    options = {"out": out, "accumulate": accumulate, "mask_saturated": masked, **layer.options}
    gradients = co.quantized_linear_backward(gy, x, w, **options)
    gx, gw = (gy_rows @ quantize(w)).reshape(x.shape), gy_rows.T @ rows
    if masked:
        gx, gw = gx * (abs(x) <= 1), gw * (abs(w) <= 1)
    gb = gy.astype(float).reshape(-1, len(w)).sum(0)
    for actual, expected in zip(gradients, (gx, gw, gb), strict=True):
        assert_allclose(actual.astype(float), expected + accumulate, **tolerance)


@pytest.mark.parametrize("layout", ["c", "fortran"])
@pytest.mark.parametrize("sizes", [(1, 300, 70), (3, 2100, 5), (150, 300, 70), (900, 3, 2)])
def test_quantized_linear_at_sizes_that_take_other_kernels(sizes, layout):
    rng, (rows, inputs, outputs) = np.random.default_rng(0), sizes
    shapes = (rows, inputs), (outputs, inputs), (rows, outputs)
    x, w, gy = (near_powers(rng, shape, np.float32, layout) for shape in shapes)
    qx, qw, qgy = map(quantize, (x, w, gy))
    assert_array_equal(co.quantized_linear(x, w), qx @ qw.T)
    gradients = co.quantized_linear_backward(gy, x, w)
    assert_array_equal(gradients.x, qgy @ qw)
    assert_array_equal(gradients.w, qgy.T @ qx)


def test_the_derivative_comes_before_the_quantizer():
    x, w, gy = np.array([[0.5]]), np.array([[-1.0]]), np.array([[0.7]])
    activation = ("leaky_relu", 0.3)
    y = co.quantized_linear(x, w, activation=activation)
    assert y.item() == -0.15
    gradients = co.quantized_linear_backward(gy, x, w, activation=activation, y=y)
    assert [g.item() for g in gradients] == [-0.25, 0.125, 0.7 * 0.3]
