"""What may be passed as an array, and which dtype comes back."""

import numpy as np
import pytest
from layer_reference import assert_matches
from layer_strategies import (
    EXAMPLES,
    FLOATS,
    byte_swapped,
    channels_last,
    example_operands,
    is_channels_last,
)
from numpy.testing import assert_array_equal

import pyconvops as co

each_layer = pytest.mark.parametrize("layer", EXAMPLES, ids=lambda layer: layer.name)


class WithArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class WithDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def read_only(array):
    array.flags.writeable = False
    return array


def in_a_record(array):
    records = np.zeros(array.shape, [("flag", np.uint8), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def check_all_passes(layer, arrays, wrap=lambda array: array):
    x, w, b, gy = arrays
    expected = [layer.forward(x, w, b), *layer.backward(gy, x, w)]
    x, w, b, gy = map(wrap, arrays)
    results = [layer.run(x, w, b), *layer.run_backward(gy, x, w)]
    for result, exact in zip(results, expected, strict=True):
        assert type(result) is np.ndarray
        assert_matches(result, exact, arrays[0].dtype, 5e-5)


@each_layer
@pytest.mark.parametrize(
    "wrap",
    [np.ndarray.tolist, WithArray, WithDLPack, memoryview, read_only, byte_swapped, in_a_record],
)
def test_things_that_hold_an_array(layer, wrap):
    check_all_passes(layer, example_operands(layer, np.float64), wrap)


@each_layer
def test_memory_mapped_files(layer, tmp_path):
    def mapped(array):
        np.save(path := tmp_path / f"{id(array)}.npy", array)
        return np.load(path, mmap_mode="r")

    check_all_passes(layer, example_operands(layer), mapped)


@pytest.mark.any_device
@each_layer
@pytest.mark.parametrize("axis", [0, -1])
def test_broadcast_operands(layer, axis):
    arrays = example_operands(layer)
    check_all_passes(layer, [np.broadcast_to(a.take([0], axis), a.shape) for a in arrays])


@each_layer
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.complex64])
def test_inputs_are_never_written(layer, dtype):
    x, w, b, gy = arrays = example_operands(layer, dtype)
    activation = None if dtype == np.complex64 else "relu"
    y = layer.run(x, w, b, activation=activation)
    kept = y.copy()
    layer.run_backward(gy, x, w, activation=activation, y=y)
    for array, original in zip([*arrays, y], [*example_operands(layer, dtype), kept], strict=True):
        assert_array_equal(array, original)


@pytest.mark.any_device
@each_layer
@pytest.mark.parametrize(
    ("x_type", "w_type", "b_type", "y_type", "gw_type"),
    [
        ("u1", "f4", "f8", "f4", "f4"),
        ("i8", "f2", "f2", "f4", "f2"),
        ("?", "f8", "i4", "f8", "f8"),
        ("f2", "i1", "?", "f2", "f4"),
        ("f8", "u2", "f4", "f8", "f8"),
        ("i4", "u8", "f4", "f8", "f8"),
    ],
)
def test_integers_count_as_floats(layer, x_type, w_type, b_type, y_type, gw_type):
    types = (x_type, w_type, b_type, x_type)
    x, w, b, gy = (np.abs(a).astype(t) for a, t in zip(example_operands(layer), types, strict=True))
    assert_matches(layer.run(x, w, b), layer.forward(x, w, b), y_type, 5e-5)
    pairs = zip(layer.run_backward(gy, x, w), layer.backward(gy, x, w), strict=True)
    for (result, exact), dtype in zip(pairs, (y_type, gw_type, gw_type), strict=True):
        assert_matches(result, exact, dtype, 5e-5)


@pytest.mark.any_device
def test_two_integer_operands_are_exact_under_auto():
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (1, 16, 24, 24)), rng.integers(-128, 128, (16, 16, 3, 3))
    y = co.conv(x, w)
    assert_array_equal(y, co.conv(x.astype(float), w.astype(float), algorithm="direct"))
    assert_array_equal(y, np.round(y))


@pytest.mark.any_device
def test_the_data_and_the_weights_choose_the_arithmetic_but_the_bias_does_not():
    x, w, out = np.float32([[1 + 2**-23]]), np.float32([[1 + 2**-23]]), np.empty((1, 1))
    single, double = 1 + 2**-22, 1 + 2**-22 + 2**-46
    assert co.linear(x, w, np.zeros(1), out=out).item() == single
    assert co.linear(x, w.astype(float), out=out).item() == double
    assert co.linear(x.astype(float), w, out=out).item() == double
    assert co.conv_backward_weight(x[None], w[None], (1, 1, 1), dtype=float).item() == double


@pytest.mark.any_device
@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_sixteen_bit_sums_are_rounded_once(dtype):
    x = np.ones((1, 1, 4096), dtype)
    assert co.conv(x, x).item() == 4096
    assert [g.item() for g in co.conv_backward(x, x, x[..., :1])[1:]] == [4096, 4096]


@pytest.mark.parametrize("convert", [lambda a: a.astype(np.uint8), byte_swapped])
def test_a_conversion_does_not_change_the_result_order(convert):
    x, w = convert(channels_last(np.ones((2, 3, 6, 6)))), np.ones((4, 3, 2, 2))
    assert is_channels_last(co.conv(x, w))
    assert co.conv(x[..., ::2], w).flags.c_contiguous


def test_large_results_are_aligned_to_a_cache_line():
    for n in range(4096, 4104):
        assert co.conv(np.ones((1, 1, n)), np.ones((1, 1, 1))).ctypes.data % 64 == 0


def test_numpy_integers_lists_and_arrays_serve_as_options():
    x, w, _, _ = example_operands(EXAMPLES[0])
    expected = co.conv(
        x, w, stride=(2, 1), padding=((1, 2), 0), dilation=2, groups=2, cover_all=True
    )
    options = {"stride": np.array([2, 1]), "padding": np.array([[1, 2], [0, 0]], np.uint8)}
    options |= {"dilation": np.array(2), "groups": np.int8(2), "cover_all": np.True_}
    assert_array_equal(co.conv(x, w, **options), expected)
    shape = co.conv_output_shape(np.array(x.shape), list(w.shape), **options)
    assert shape == expected.shape
    assert all(type(n) is int for n in shape)
    assert co.conv_backward_input(expected, w, np.array(x.shape), **options).shape == x.shape


def test_a_list_of_options_may_change_between_calls():
    x, w, stride = np.ones((1, 1, 8)), np.ones((1, 1, 1)), [1]
    assert co.conv(x, w, stride=stride).shape == (1, 1, 8)
    stride[0] = 2
    assert co.conv(x, w, stride=stride).shape == (1, 1, 4)
