"""Quantized and quantize."""

import copy
import pickle

import numpy as np
import pytest
from gradient_checks import host
from hypothesis import given
from hypothesis import strategies as st
from int8_reference import EIGHT_BITS, along_axis, any_quantized, reals
from layer_strategies import FLOATS, LAYOUTS, channels_last, is_channels_last, layouts, rngs
from numpy.testing import assert_array_equal

import pyconvops as co

shapes = st.sampled_from([(7,), (300,), (5, 67), (2, 40, 3, 3), (3, 2, 9, 17), (2,) * 9])
eight_bits = st.sampled_from(EIGHT_BITS)


def any_axis(rng, shape):
    return None if rng.integers(3) == 0 else int(rng.integers(-len(shape), len(shape)))


@pytest.mark.any_device
@given(rngs, shapes, st.sampled_from([*FLOATS, np.int16]), eight_bits, layouts)
def test_quantize_follows_its_definition(rng, shape, real, dtype, layout):
    like = any_quantized(rng, shape, dtype, any_axis(rng, shape))
    x = LAYOUTS[layout](rng.normal(0, 2, shape).astype(real))
    q = co.quantize(x, like.scale, like.zero_point, dtype=dtype, axis=like.axis)
    arithmetic = np.float64 if real in (np.float64, np.int16) else np.float32
    steps = np.rint(x.astype(arithmetic) / along_axis(q, q.scale).astype(arithmetic))
    limits = np.iinfo(dtype)
    expected = np.clip(steps + along_axis(q, q.zero_point), limits.min, limits.max)
    assert_array_equal(q.values, expected.astype(dtype), strict=True)


@pytest.mark.any_device
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_ties_go_to_even_before_the_zero_point_is_added(real):
    x = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, np.nan, np.inf, -np.inf, 3e38, -1e10], real)
    q = co.quantize(np.tile(x / 4, 9), 0.25, 11, dtype=np.uint8)
    assert q.values.tolist() == [9, 9, 11, 11, 13, 13, 11, 255, 0, 255, 0] * 9


@pytest.mark.any_device
def test_scales_are_chosen_to_hold_all_the_data():
    x = np.float32([[-254, 3, 1], [1, 2, 510], [0, 0, 0], [-51, 0, 204], [-255, -1, -2]])
    signed, unsigned = (co.quantize(x, dtype=dtype, axis=0) for dtype in (np.int8, np.uint8))
    assert_array_equal(signed.scale, np.float32([254, 510, 127, 204, 255]) / 127, strict=True)
    assert not signed.zero_point.any()
    assert unsigned.scale[1:].tolist() == [2, 1, 1, 1]
    assert unsigned.zero_point.tolist() == [252, 0, 0, 51, 255]
    assert co.quantize(x).scale.shape == co.quantize(x, dtype=np.uint8).zero_point.shape == ()
    assert co.quantize(np.float32(-3)[...]).values.tolist() == -127
    assert co.quantize(np.ones((0, 2)), axis=1).scale.tolist() == [1, 1]
    assert co.quantize(np.float32([1e-45])).values.tolist() == [1]
    assert co.quantize(np.float32([3e38, -3e38]), dtype=np.uint8).values[0] >= 254


@pytest.mark.any_device
@pytest.mark.parametrize("real", FLOATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_dequantize_follows_its_definition(real, layout, put):
    rng = np.random.default_rng(0)
    for shape, axis in [((3, 37, 2, 5), 1), ((4, 70), None), ((2,) * 9, 8), ((19, 3), 0)]:
        q = any_quantized(rng, shape, EIGHT_BITS[len(shape) % 4 // 2], axis, LAYOUTS[layout])
        expected = reals(q).astype(np.float64 if real == np.float64 else np.float32).astype(real)
        result = co.Quantized(put(q.values), q.scale, q.zero_point, axis).dequantize(real)
        assert_array_equal(host(result), expected, strict=True)


def test_both_directions_keep_channels_last():
    q = co.quantize(channels_last(np.ones((2, 5, 3, 3), np.float32)), axis=1)
    assert is_channels_last(q.values) and is_channels_last(q.dequantize())


def test_it_holds_the_values_and_copies_the_rest():
    values, scale = np.int8([[1, 2], [3, 4]]), np.float32([1, 2])
    q = co.Quantized(values, scale, np.int8(1), axis=-1)
    scale[...] = np.nan
    for same in q, pickle.loads(pickle.dumps(q)), copy.deepcopy(q):
        assert (same.shape, same.axis, same.dequantize().tolist()) == ((2, 2), 1, [[0, 2], [2, 6]])
        assert (same.scale.dtype, same.zero_point.dtype) == (np.float32, np.int32)
        assert not same.scale.flags.writeable and not same.zero_point.flags.writeable
    assert q.values is values
    assert b"._" not in pickle.dumps(q, 0).replace(b"numpy._core", b"")
    with pytest.raises(TypeError, match="dequantize"):
        co.linear(q, np.ones((2, 2)))


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        *(({"scale": s}, ValueError, "scale") for s in (0, -1, np.nan, np.inf, 1e-50, 1e39)),
        ({"scale": [1, np.nan, 1], "axis": 1}, ValueError, "scale .* nan"),
        *(({"scale": s}, TypeError, "scale") for s in (None, "1", 1j, True)),
        *(({"zero_point": z}, ValueError, f"zero_point .* {z}") for z in (-1, 256, 10**30)),
        *(({"zero_point": z}, TypeError, "zero_point") for z in (1.0, None, True)),
        ({"scale": [1, 1]}, co.ShapeError, "scale .* axis"),
        ({"zero_point": [1, 1], "axis": 1}, co.ShapeError, r"zero_point .*\(3,\)"),
        ({"axis": 2}, co.ShapeError, "axis=2"),
        ({"values": np.ones((2, 3))}, TypeError, "values .* float64"),
    ],
)
def test_bad_parts_are_refused(changes, error, words):
    with pytest.raises(error, match=words):
        co.Quantized(**{"values": np.ones((2, 3), np.uint8), "scale": 1} | changes)


@pytest.mark.parametrize(
    ("x", "options", "error", "words"),
    [
        ([1.0], {"zero_point": 0}, ValueError, "zero_point"),
        ([1.0, np.nan], {}, ValueError, "x holds nan"),
        ([[1.0], [-np.inf]], {"axis": 0}, ValueError, "x holds -inf"),
        ([1e300], {}, ValueError, "1e.300"),
        ([1.0], {"dtype": np.int16}, TypeError, "dtype .* int16"),
        ([1j], {}, TypeError, "complex"),
    ],
)
def test_quantize_refuses(x, options, error, words):
    with pytest.raises(error, match=words):
        co.quantize(x, **options)
