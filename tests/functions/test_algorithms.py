"""The promises about numbers, under each algorithm that applies to a layer."""

import functools

import numpy as np
import pytest
from each_algorithm import PASSES, each_algorithm, run
from layer_reference import Layer, relative_error
from layer_strategies import FLOATS, LAYOUTS
from numpy.testing import assert_array_equal
from thread_counts import has_the_same_bits

import pyconvops as co

SAME = {"padding": "same"}
LAYERS = {
    "3x3": Layer("conv", (2, 48, 19, 22), (40, 48, 3, 3), SAME),
    "3x3x3": Layer("conv", (1, 16, 9, 10, 11), (16, 16, 3, 3, 3), SAME),
    "5x5": Layer("conv", (1, 16, 20, 21), (24, 16, 5, 5), SAME),
    "1x1": Layer("conv", (2, 70, 13, 13), (50, 70, 1, 1)),
    "1-D": Layer("conv", (2, 32, 300), (32, 32, 3), SAME),
    "dilated": Layer("conv", (1, 32, 21, 20), (32, 32, 3, 3), {"dilation": 2, **SAME}),
    "stem": Layer("conv", (2, 3, 45, 45), (32, 3, 7, 7), {"stride": 2, **SAME}),
    "reflected": Layer(
        "conv", (1, 16, 18, 18), (16, 16, 3, 3), {"padding_mode": "reflect", **SAME}
    ),
    "grouped": Layer("conv", (2, 32, 20, 20), (32, 4, 3, 3), {"groups": 8, **SAME}),
    "depthwise": Layer("conv", (2, 40, 30, 30), (40, 1, 3, 3), {"groups": 40, **SAME}),
    "atrous": Layer("conv", (1, 19, 51, 41), (19, 1, 5, 5), {"groups": 19, "dilation": 6, **SAME}),
    "filter": Layer("conv", (1, 1, 90, 100), (1, 1, 15, 15), SAME),
    "taps": Layer("conv", (1, 1, 6000), (1, 1, 201), SAME),
}
ERROR_BOUNDS = {"direct": {4: 1e-5, 8: 1e-13}, "auto": {4: 5e-5, 8: 1e-12}}

each_case = pytest.mark.parametrize(
    ("name", "order"), [(n, o) for n in LAYERS for o in ("c", "channels_last")]
)


@pytest.fixture
def few_layers_on_the_emulator(request, name):
    if request.config.getoption("--emulate-cuda") and name not in ("1x1", "1-D"):
        pytest.skip("all the layers would take minutes on the emulator")


@functools.cache
def normal_case(name):
    """x, w and gy in float32, and the exact result of each pass."""
    layer, rng = LAYERS[name], np.random.default_rng(0)
    x, w, _, gy = (rng.standard_normal(shape, np.float32) for shape in layer.shapes())
    return (x, w, gy), (layer.forward(x, w), *layer.backward(gy, x, w)[:2])


def operands(name, order, dtype=np.float32):
    x, w, gy = (array.astype(dtype) for array in normal_case(name)[0])
    return LAYOUTS[order](x), w, LAYOUTS[order](gy)


@pytest.mark.any_device
@each_case
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_error_bounds(name, order, dtype, request):
    # These GPU kernels sum directly under either option, so "auto" is held to the tighter bounds.
    on_gpu = request.config.getoption("--cupy")
    options = {"auto": ERROR_BOUNDS["direct"]} if on_gpu else ERROR_BOUNDS
    arrays, exact = operands(name, order, dtype), normal_case(name)[1]
    for option, bounds in options.items():
        for label, number, call in each_algorithm(LAYERS[name], arrays, option):
            assert relative_error(call(), exact[number]) < bounds[dtype.itemsize], label


@pytest.mark.any_device
@pytest.mark.usefixtures("few_layers_on_the_emulator")
@each_case
@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_sixteen_bits_are_the_float32_result_rounded_once(name, order, dtype):
    arrays = operands(name, order, dtype)
    wide = [array.astype(np.float32) for array in arrays]
    half_step = 2.0**-11 if dtype == np.float16 else 2.0**-8
    exact = [run(LAYERS[name], which, *wide, "direct") for which in PASSES]
    for label, number, call in each_algorithm(LAYERS[name], arrays):
        error = np.abs(call().astype(np.float32) - exact[number]) - half_step * np.abs(
            exact[number]
        )
        assert error.max() < 5e-5 * np.abs(exact[number]).max(), label


@pytest.mark.any_device
@pytest.mark.usefixtures("few_layers_on_the_emulator")
@each_case
def test_nan_and_infinity_stay_in_their_windows(name, order):
    layer, (x, w, gy) = LAYERS[name], operands(name, order)
    for array in x, gy:
        for value, place in (np.nan, 0.35), (np.inf, 0.5), (-np.inf, 0.55):
            array[(0, *(int(n * place) for n in array.shape[1:]))] = value
    clean_gy = operands(name, order)[2]
    with np.errstate(invalid="ignore"):
        exact = (
            layer.forward(x, w),
            *layer.backward(gy, x, w)[:1],
            layer.backward(clean_gy, x, w)[1],
        )
    for label, number, call in each_algorithm(layer, (x, w, gy)):
        result, finite = call(x, w, clean_gy if number == 2 else gy), np.isfinite(exact[number])
        assert_array_equal(result[~finite], exact[number][~finite], label)
        if finite.any():
            assert relative_error(result[finite], exact[number][finite]) < 5e-5, label


@each_case
def test_the_same_bits_on_any_number_of_threads(name, order):
    for label, _, call in each_algorithm(LAYERS[name], operands(name, order)):
        assert has_the_same_bits((1, 2, 5, 24), call), label


@pytest.mark.parametrize("shape", [(8, 8, 6, 6), (1, 8, 32, 64), (1, 4, 48, 48)])
@pytest.mark.parametrize("taps", [(1, 1), (3, 1), (3, 3)])
def test_accumulating_gives_the_same_bits_on_any_number_of_threads(shape, taps):
    rng, layer = np.random.default_rng(0), Layer("conv", shape, (300, shape[1], *taps), SAME)
    gx, w, _, gy = (rng.standard_normal(shape, np.float32) for shape in layer.shapes())

    def total():
        return layer.call("_backward_input", gy, w, shape, out=gx.copy(), accumulate=True)

    assert has_the_same_bits((1, 3, 7), total)


@pytest.mark.any_device
@pytest.mark.parametrize("order", ["c", "channels_last"])
def test_direct_keeps_a_huge_value_from_its_neighbours(order):
    x, w = np.ones((1, 32, 16, 16), np.float32), np.ones((32, 32, 3, 3), np.float32)
    x[0, 0, 8, 8] = 1e30
    y = co.conv(LAYOUTS[order](x), w, algorithm="direct")
    assert (y != 288).sum() == 32 * 9


@pytest.mark.parametrize("order", ["c", "channels_last"])
@pytest.mark.parametrize(
    ("size", "taps", "options"),
    [
        ((4,), (1500,), {"stride": 1024, "padding": 77}),
        ((3,), (1100,), {"stride": 1031}),  # a prime
        ((3,), (5,), {"stride": 4099}),  # one that is too large to be sliced by
        ((5,), (7,), {"stride": 1200, "dilation": 6, "output_padding": 50}),  # phases without taps
        ((2, 3), (40, 50), {"stride": (36, 48), "padding": (3, 20)}),
        ((2, 1, 2), (9, 12, 8), {"stride": 12, "dilation": (3, 1, 2)}),
    ],
)
def test_a_deconv_with_very_many_phases(size, taps, options, order):
    layer, rng = Layer("deconv", (2, 3, *size), (3, 5, *taps), options), np.random.default_rng(0)
    x, w, b, _ = (rng.standard_normal(shape, np.float32) for shape in layer.shapes())
    y = layer.run(LAYOUTS[order](x), w, b, activation="tanh")
    assert relative_error(y, np.tanh(layer.forward(x, w, b))) < 5e-5


def test_two_taps_make_the_longest_tiles_and_stay_within_the_bound():
    x = np.random.default_rng(0).standard_normal((1, 64, 257, 257), np.float32)
    x = LAYOUTS["channels_last"](x)
    for seed in range(8):
        w = np.random.default_rng(seed).standard_normal((64, 64, 2, 2), np.float32)
        assert relative_error(co.conv(x, w), co.conv(x, w, algorithm="direct")) < 4e-5


@pytest.mark.any_device
def test_a_long_reduction_stays_within_the_bound():
    rng = np.random.default_rng(0)
    x, gy = rng.standard_normal((2, 4, 4, 250_000), np.float32)
    gradients = co.conv_backward(
        gy, x, np.ones((4, 4, 1), np.float32), wrt=("w", "b"), algorithm="direct"
    )
    exact = (gy.astype(float) @ x.astype(float).swapaxes(1, 2)).sum(0)
    assert relative_error(gradients.w[..., 0], exact) < 1e-5
    assert relative_error(gradients.b, gy.sum((0, 2), float)) < 1e-5
