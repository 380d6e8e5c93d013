"""Eight-bit layers. tests/cpp/test_int8.cpp runs each algorithm on each vector path."""

import itertools

import numpy as np
import pytest
from fresh_python import run_code
from hypothesis import given
from hypothesis import strategies as st
from int8_reference import (
    EIGHT_BITS,
    any_quantized,
    any_values,
    assert_quantizes,
    exact_sums,
    reals,
    run,
)
from layer_reference import Layer, assert_matches
from layer_strategies import (
    EXAMPLES,
    FLOATS,
    LAYOUTS,
    channels_last,
    is_channels_last,
    layers,
    layouts,
    rngs,
    sliced,
)
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal
from process_memory import needs_linux

import pyconvops as co
from pyconvops import _cpu
from pyconvops._base.activations import _BY_NAME as ACTIVATIONS

any_device = pytest.mark.any_device


def any_operands(rng, layer, x_layout=np.array, w_layout=np.array):
    axis = None if rng.integers(3) == 0 else int(layer.name == "deconv")
    x_type, w_type = (EIGHT_BITS[i] for i in rng.integers(2, size=2))
    x = any_quantized(rng, layer.x_shape, x_type, None, x_layout)
    w = any_quantized(rng, layer.w_shape, w_type, axis, w_layout, centered=rng.integers(2))
    return x, w, rng.normal(0, 3, layer.shapes()[2])


@any_device
@given(layers(), rngs, layouts, layouts)
def test_sums_are_exact(layer, rng, x_layout, w_layout):
    x, w, _ = any_operands(rng, layer, LAYOUTS[x_layout], LAYOUTS[w_layout])
    assert_array_equal(
        run(layer, x, w, dtype=np.int32), exact_sums(layer, x, w).astype(np.int32), strict=True
    )


@any_device
@given(layers(), rngs, layouts, st.sampled_from([*FLOATS, *EIGHT_BITS]))
def test_results_of_each_type(layer, rng, layout, dtype):
    x, w, b = any_operands(rng, layer, LAYOUTS[layout])
    exact = np.maximum(layer.forward(reals(x), reals(w), b), 0)
    if dtype in EIGHT_BITS:
        scale, zero_point = exact.max() / 200 + 1e-3, int(rng.integers(100))
        result = run(
            layer, x, w, b, activation="relu", dtype=dtype, scale=scale, zero_point=zero_point
        )
        assert (result.values.dtype, result.scale, result.zero_point) == (
            dtype,
            np.float32(scale),
            zero_point,
        )
        assert_quantizes(result, exact)
    else:
        result = run(layer, x, w, b, activation="relu", dtype=dtype)
        assert_matches(result, exact, dtype, 1e-14 if dtype == np.float64 else 1e-6)


@any_device
@pytest.mark.parametrize("activation", [*ACTIVATIONS, ("leaky_relu", 0.3)])
def test_activations(activation):
    layer = Layer("conv", (1, 8, 5, 5), (32, 8, 1, 1))
    x, w, b = any_operands(np.random.default_rng(0), layer, channels_last)
    exact = layer.run(reals(x), reals(w), b, activation=activation)
    assert_allclose(run(layer, x, w, b, activation=activation), exact, rtol=1e-5, atol=1e-5)
    assert_quantizes(run(layer, x, w, b, activation=activation, dtype="i1", scale=0.05), exact)


@any_device
def test_nothing_saturates():
    """Two such products pass int16, which is where other runtimes give 101."""
    x, w = (
        co.Quantized(np.full((1, 64), 255, np.uint8), 1),
        co.Quantized(np.full((16, 64), 127, np.int8), 1),
    )
    result = co.int8_linear(x, w, dtype=np.uint8, scale=64 * 255 * 127 / 200)
    assert result.values.tolist() == [[200] * 16]


@pytest.mark.parametrize("algorithm", [f"int8_winograd_{points}" for points in (4, 5, 6)])
@pytest.mark.parametrize("w_zero_point", [0, -128, 127])
def test_the_values_that_make_winograds_points_largest(algorithm, w_zero_point):
    """Each point is largest for an outer product of two patterns of signs. This has them all."""
    signs = np.array(list(itertools.product([-1, 1], repeat=6)))
    tiles = np.einsum("ai,bj->abij", signs, signs).reshape(-1, 1, 6, 6)
    filters = np.einsum("ai,bj->abij", signs[:8, 3:], signs[:8, 3:]).reshape(-1, 1, 3, 3)
    w = co.Quantized(np.where(filters > 0, 127, -128).astype(np.int8), 1, w_zero_point)
    layer = Layer("conv", tiles.shape, w.shape)
    _cpu.force_conv_algorithm(algorithm)
    try:
        for zero_point in 0, 255:
            x = co.Quantized(np.where(tiles > 0, 255, 0).astype(np.uint8), 1, zero_point)
            assert_array_equal(run(layer, x, w, dtype=np.int32), exact_sums(layer, x, w))
    finally:
        _cpu.force_conv_algorithm("")


@any_device
def test_the_longest_sums():
    def extremes(length):
        ones = np.full((2, length), 255, np.uint8)
        return co.Quantized(ones, 1), co.Quantized(ones - 255, 1, 255)

    assert (co.int8_linear(*extremes(33_025), dtype=np.int32) == -33_025 * 255**2).all()
    with pytest.raises(co.ShapeError, match=r"33025 products.* 33026"):
        co.int8_linear(*extremes(33_026), dtype=np.int32)
    assert (co.int8_linear(*extremes(100_001), dtype=np.float64) == -100_001 * 255**2).all()


def test_a_deconvs_sums_have_only_the_taps_of_their_phase():
    x, w = (co.Quantized(np.full(s, 255, np.uint8), 1) for s in [(1, 16_512, 3), (16_512, 1, 3)])
    sums = co.int8_deconv(x, w, stride=2, dtype=np.int32)
    assert (sums // (16_512 * 255**2)).tolist() == [[[1, 1, 2, 1, 2, 1, 1]]]
    for geometry in {}, {"stride": 2, "dilation": 2}:
        with pytest.raises(co.ShapeError, match="49536"):
            co.int8_deconv(x, w, dtype=np.int32, **geometry)


@pytest.mark.parametrize("groups", [1, 32])
def test_a_repeated_call_follows_its_own_scales_and_zero_points(groups):
    """They decide between kinds of words, and between float32 and float64 for the epilogue."""
    layer = Layer("conv", (1, 32, 5, 5), (32, 32 // groups, 3, 3), {"padding": 1, "groups": groups})
    rng = np.random.default_rng(0)
    for centered, cancels in [(True, False), (False, False), (True, True), (True, False)]:
        x = any_quantized(rng, layer.x_shape, np.uint8, None, channels_last)
        w = any_quantized(rng, layer.w_shape, np.int8, 0)
        w = co.Quantized(w.values, w.scale, w.zero_point * (not centered), 0)
        exact = layer.forward(reals(x), reals(w))
        b = -exact[0, :, 2, 2] if cancels else np.ones(32)
        result = run(layer, x, w, b, dtype=np.int8, scale=1e-9 if cancels else 0.5)
        assert_quantizes(result, exact + b[:, None, None])


@any_device
@pytest.mark.parametrize("layer", EXAMPLES, ids=lambda layer: layer.name)
@pytest.mark.parametrize("layout", [np.array, channels_last, sliced, np.asfortranarray])
def test_out_becomes_the_values(layer, layout):
    x, w, b = any_operands(np.random.default_rng(0), layer)
    out = layout(np.zeros(layer.y_shape, np.int8))
    result = run(layer, x, w, b, dtype=np.int8, scale=0.1, out=out)
    assert result.values is out
    assert_quantizes(result, layer.forward(reals(x), reals(w), b))


@any_device
def test_out_may_be_the_data():
    layer = Layer("conv", (1, 16, 9, 9), (16, 16, 3, 3), {"padding": 1})
    rng = np.random.default_rng(0)
    x, w = any_quantized(rng, layer.x_shape, np.uint8), any_quantized(rng, layer.w_shape, np.int8)
    exact = layer.forward(reals(x), reals(w))
    assert_quantizes(
        run(layer, x, w, dtype=np.uint8, scale=0.3, zero_point=128, out=x.values), exact
    )


@any_device
def test_channels_last_is_kept_and_empty_operands_are_taken():
    layer = EXAMPLES[0]
    x, w, b = any_operands(np.random.default_rng(0), layer, channels_last)
    assert is_channels_last(run(layer, x, w, dtype=np.uint8, scale=1).values)
    assert run(layer, co.Quantized(x.values[:0], 1), w, b).shape == (0, *layer.y_shape[1:])
    nothing = co.Quantized(np.ones((2, 0), np.int8), 1)
    assert co.int8_linear(nothing, nothing, [3, -4], activation="relu").tolist() == [[3, 0]] * 2


@any_device
@pytest.mark.parametrize("strides", [(40, 1, 0), (40, 0, 1), (0, 1, 1), (1, 1, 1), (40, 1, 20)])
def test_weights_that_overlap_themselves(strides):
    rng, layer = np.random.default_rng(0), Layer("conv", (2, 37, 20), (32, 37, 3))
    x = any_quantized(rng, layer.x_shape, np.uint8, layout=channels_last)
    w = co.Quantized(as_strided(any_values(rng, 2000, np.int8), layer.w_shape, strides), 1)
    assert_array_equal(run(layer, x, w, dtype=np.int32), exact_sums(layer, x, w))


@needs_linux
def test_no_load_reaches_into_an_unreadable_gap():
    code = """
        import ctypes, mmap
        page, rows = mmap.PAGESIZE, 40
        memory = np.frombuffer(mmap.mmap(-1, 2 * rows * page), np.int8).reshape(rows, 2, page)
        memory[...] = 1
        for row in memory:
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(row[1].ctypes.data), page, 0)
        ones = lambda *shape: co.Quantized(np.ones(shape, np.int8), 1)
        for n in 3, 20, 70:
            ends = memory[:, 0, -n:]
            sums = [co.int8_linear(ones(64, n), co.Quantized(ends, 1)) / n]
            sums += [co.int8_linear(ones(64, rows), co.Quantized(ends.T, 1)) / rows]
            sums += [co.int8_linear(co.Quantized(ends, 1), ones(64, n)) / n]
            planes = co.Quantized(ends[:, None], 1)
            sums += [co.int8_conv(planes, ones(8, 1, 1), stride=s) for s in (1, 2)]
            sums += [co.int8_conv(co.Quantized(ends.T[None], 1), ones(n, 1, 1), groups=n)]
            assert all((y == 1).all() for y in sums)
    """
    run_code(code)


def test_a_curve_near_its_zero_keeps_fine_steps():
    scales = np.linspace(2.9997, 3, 200) / (255 * 127)
    x = co.Quantized(np.uint8([[0]]), 1, 255)
    w = co.Quantized(np.full((200, 1), 127, np.int8), scales, axis=0)
    exact = co.linear(reals(x), reals(w), activation="hardsigmoid")
    assert_quantizes(co.int8_linear(x, w, activation="hardsigmoid", dtype="u1", scale=2e-7), exact)


ONES = np.ones((2, 2, 3), np.int8)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"x": ONES}, TypeError, "x must be a Quantized, got ndarray"),
        ({"w": None}, TypeError, "w must be a Quantized"),
        ({"x": co.Quantized(ONES, [1, 2], axis=0)}, ValueError, "x must have one scale"),
        ({"w": co.Quantized(ONES, 1, [1, 2], axis=1)}, ValueError, "axis 1, .* axis 0"),
        ({"b": [1.0]}, co.ShapeError, r"b has shape \(1,\)"),
        ({"b": [1j, 1j]}, TypeError, "b has dtype complex"),
        ({"dtype": np.int16}, TypeError, "dtype .* int16"),
        ({"dtype": np.int8}, ValueError, "scale is None"),
        ({"dtype": np.int8, "scale": 1, "zero_point": 128}, ValueError, "zero_point .* 128"),
        ({"dtype": np.int8, "scale": [1, 2]}, co.ShapeError, "scale"),
        ({"scale": 0.5}, ValueError, "scale .* 0.5"),
        ({"zero_point": 3}, ValueError, "zero_point .* 3"),
        ({"dtype": np.int32, "b": [1, 1]}, ValueError, "b must be None"),
        ({"dtype": np.int32, "activation": "relu"}, ValueError, "activation .* 'relu'"),
        ({"out": np.ones((2, 2, 1))}, TypeError, "out has dtype float64"),
    ],
)
def test_bad_arguments_are_named(changes, error, words):
    with pytest.raises(error, match=words):
        co.int8_conv(**{"x": co.Quantized(ONES, 1), "w": co.Quantized(ONES, 1)} | changes)
