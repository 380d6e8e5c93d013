"""Packed weights, and products with them."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from fresh_python import run_python
from hypothesis import given
from hypothesis import strategies as st
from layer_strategies import FLOATS, LAYOUTS, layouts, linear_layers, rngs, whole_numbers
from numpy.testing import assert_array_equal
from quantize_reference import quantize

import pyconvops as co
from pyconvops._arrays.transfers import download

any_device = pytest.mark.any_device
bit_widths = st.sampled_from([4, 8])


def stored(w, bits):
    largest = abs(quantize(w)).max(initial=0)
    top = int(np.log2(largest)) if largest else 0
    return quantize(w, min_exponent=max(top - (2 ** (bits - 1) - 2), -149))


@any_device
@given(rngs, bit_widths, st.sampled_from([3, 0, -9, -120, -145, -200]), layouts)
def test_packing_keeps_the_largest_exponents(rng, bits, scale, layout):
    shape = rng.integers(0, 4), rng.integers(0, 40)
    w = np.ldexp(rng.standard_normal(shape), scale - rng.choice([0, 0, 5, 124], shape))
    packed = co.pack_log_weights(LAYOUTS[layout](w), bits)
    assert (packed.shape, packed.bits) == (shape, bits)
    assert packed.nbytes == shape[0] * -(-shape[1] * bits // 8)
    assert_array_equal(download(packed.unpack()), stored(w, bits).astype(np.float32), strict=True)


@any_device
def test_the_largest_exponent_is_that_of_the_rounded_weight():
    below, above = np.array([0x3E3504F3, 0x3E3504F4], np.uint32).view(np.float32)
    for largest, expected in (below, [2**-3, 2**-9]), (above, [2**-2, 0]), (np.inf, [1, 0]):
        packed = co.pack_log_weights(np.array([[largest, 2**-9]], np.float32))
        assert download(packed.unpack()).tolist() == [expected]


@any_device
@given(linear_layers(), rngs, bit_widths, st.sampled_from(FLOATS), layouts)
def test_products_are_those_of_the_unpacked_weights(layer, rng, bits, dtype, layout):
    x, w, b, _ = (whole_numbers(rng, shape) / 8 for shape in layer.shapes())
    packed = co.pack_log_weights(w, bits)
    x = LAYOUTS[layout](x.astype(dtype))
    y = co.quantized_linear(x, packed, b, activation="relu", **layer.options)
    expected = np.maximum(layer.forward(quantize(x), quantize(w), b), 0)
    assert_array_equal(y, expected.astype(dtype), strict=True)


@any_device
@pytest.mark.parametrize("rows", [1, 6, 40])
@pytest.mark.parametrize("bits", [4, 8])
def test_tiny_weights_and_nan(rows, bits):
    x, w = np.ones((rows, 3), np.float32), np.array([[2.0**-140, 2.0**-145, 0]], np.float32)
    packed = co.pack_log_weights(w, bits)
    assert_array_equal(co.quantized_linear(x, packed), np.full((rows, 1), w.sum()))
    x[0, 2] = np.nan
    assert np.isnan(co.quantized_linear(x, packed)).ravel().tolist() == [True] + [False] * (
        rows - 1
    )


@pytest.mark.parametrize("rows", [2, 33])
def test_weights_of_more_than_one_block(rows):
    rng = np.random.default_rng(0)
    x, w, b = (
        rng.integers(-1, 2, s).astype(np.float32) for s in [(rows, 2049), (1100, 2049), 1100]
    )
    assert_array_equal(co.quantized_linear(x, co.pack_log_weights(w), b), x @ w.T + b)


@any_device
def test_the_backward_function_takes_packed_weights():
    rng = np.random.default_rng(0)
    gy, x, w = (whole_numbers(rng, shape) / 8 for shape in [(2, 3), (2, 5), (3, 5)])
    gradients = co.quantized_linear_backward(gy, x, co.pack_log_weights(w))
    assert_array_equal(gradients.x, quantize(gy) @ quantize(w))


def test_a_product_makes_no_unpacked_array():
    packed = co.pack_log_weights(np.ones((512, 2048), np.float32))
    assert packed.nbytes == 512 * 2048 * 4 // 8
    tracemalloc.start()
    try:
        y = co.quantized_linear(np.ones((1, 2048), np.float32), packed)
        assert tracemalloc.get_traced_memory()[1] < packed.nbytes
    finally:
        tracemalloc.stop()
    assert_array_equal(y, np.full((1, 512), 2048))


@any_device
def test_bad_arguments():
    w = np.ones((2, 3))
    with pytest.raises(ValueError, match="w holds NaN"):
        co.pack_log_weights(w * [1, np.nan, np.inf])
    with pytest.raises(ValueError, match="bits must be 4 or 8, got 5"):
        co.pack_log_weights(w, 5)
    with pytest.raises(co.ShapeError, match=r"w has shape \(3,\)"):
        co.pack_log_weights(w[0])
    packed = co.pack_log_weights(w)
    with pytest.raises(co.ShapeError, match="takes 3 features"):
        co.quantized_linear(np.ones((2, 4)), packed)
    with pytest.raises(co.ShapeError, match=r"b has shape \(3,\)"):
        co.quantized_linear(w, packed, w[0])
    with pytest.raises(TypeError, match="unpack"):
        co.linear(w, packed)
    with pytest.raises(ValueError, match="'gpu'"):
        packed.to_device("gpu")
    with pytest.raises(TypeError, match="pack_log_weights"):
        co.LogWeights()


@any_device
def test_moving_between_devices(tmp_path):
    w = np.array([[0.5, -0.25, 0]], np.float32)
    packed = co.pack_log_weights(w)
    packed.save(tmp_path / "w.npz")
    for on_host in packed.to_device("cpu"), co.LogWeights.load(tmp_path / "w.npz"):
        assert_array_equal(on_host.unpack(), w, strict=True)
        home = packed.unpack()
        back = on_host.to_device("cpu" if isinstance(home, np.ndarray) else home.device)
        assert co.quantized_linear(w, back).item() == 0.3125


def test_copies_and_pickles():
    packed = co.pack_log_weights([[0.5, -0.25, 0]])
    for twin in copy.deepcopy(packed), pickle.loads(pickle.dumps(packed)):
        assert twin.unpack().tolist() == [[0.5, -0.25, 0]]


def test_the_digits_example_learns():
    pytest.importorskip("sklearn")
    script = Path(__file__).parents[2] / "examples" / "quantized_digits.py"
    lines = run_python(script, "--seeds", "1", "--epochs", "5").splitlines()
    assert min(float(cell.rstrip("%")) for cell in lines[2].split()[1:]) > 93
    assert lines[3].split()[-3:] == ["20,480", "20,480", "2,560"]
