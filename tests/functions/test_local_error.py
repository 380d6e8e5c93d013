"""Under each CPU algorithm, error stays local, and does not depend on the operands' scale."""

import math
from itertools import product

import numpy as np
import pytest
from each_algorithm import PASSES, each_algorithm, run
from layer_reference import Layer, relative_error
from layer_strategies import LAYOUTS
from local_error import ENVELOPES, PLAIN_BOUNDS, local_bounds
from numpy.testing import assert_allclose, assert_array_equal
from thread_counts import has_the_same_bits

import pyconvops as co
from pyconvops import autograd as ag
from pyconvops import graph


def conv(x_shape, w_shape, **options):
    return Layer("conv", x_shape, w_shape, options)


LAYERS = {
    "causal": conv((3, 1, 2500), (1, 1, 150), padding=((149, 0),)),
    "short signals": conv((5, 2, 90), (2, 1, 61), padding=30, groups=2),
    "image": conv((2, 1, 70, 75), (1, 1, 9, 11), padding=(4, 10)),
    "rows": conv((3, 1, 5, 300), (2, 1, 1, 41), padding=(0, 20), padding_mode="reflect"),
    "columns": conv((2, 1, 150, 21), (1, 1, 35, 1), padding=(40, 0)),
    "volume": conv((2, 1, 20, 18, 22), (1, 1, 5, 3, 4), padding=2, padding_mode="circular"),
    "colours": conv((2, 6, 40, 45), (10, 3, 7, 7), padding=3, groups=2, padding_mode="replicate"),
    "decimated": conv((2, 2, 3001), (3, 2, 90), stride=4, padding=7),
    "with holes": conv((2, 1, 60, 70), (2, 1, 6, 7), stride=(1, 2), dilation=(3, 2), padding=5),
    "3x3": conv((3, 16, 30, 31), (16, 8, 3, 3), padding=1, groups=2),
    "2x2x2": conv((2, 4, 16, 16, 17), (4, 4, 2, 2, 2), padding=1, padding_mode="symmetric"),
    "stem": conv((2, 3, 60, 62), (8, 3, 7, 7), stride=2, padding=2),
    "strided and dilated": conv((2, 4, 1500), (5, 4, 6), stride=3, dilation=4),
}
each_layer = pytest.mark.parametrize("name", LAYERS)
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def normal_operands(layer, rng, dtype=np.float32):
    x, w, _, gy = (rng.standard_normal(shape).astype(dtype) for shape in layer.shapes())
    return x, w, gy


def in_either_order(rng, x, w, gy):
    layout = LAYOUTS[rng.choice(["c", "channels_last"])]
    return layout(x), w, layout(gy)


def uneven_operands(layer, envelope, rng, dtype):
    """Half of the time all is positive, so that rounding errors do not average out."""
    x, w, gy = normal_operands(layer, rng, float)
    if rng.random() < 0.5:
        x, w, gy = np.ones_like(x), w**2, np.ones_like(gy)
    x, gy = (array * ENVELOPES[envelope](rng, array.shape) for array in (x, gy))
    return in_either_order(rng, *(array.astype(dtype) for array in (x, w, gy)))


def data_passes(layer, arrays):
    return (case for case in each_algorithm(layer, arrays) if PASSES[case[1]] != "backward_weight")


def assert_local(result, exact, bounds, label=""):
    beyond = ~(np.abs(result - exact) <= bounds)
    assert not beyond.any(), f"{label}: {beyond.sum()} outputs, from {np.argwhere(beyond)[0]} on"


def assert_local_under_each_algorithm(layer, x, w, gy):
    exact = layer.forward(x, w), layer.backward(gy, x, w)[0]
    bounds = local_bounds(layer, x, w, False), local_bounds(layer, gy, w, True)
    for label, number, call in data_passes(layer, (x, w, gy)):
        assert_local(call(), exact[number], bounds[number], label)


@each_layer
@each_dtype
@pytest.mark.parametrize("envelope", ENVELOPES)
def test_error_stays_local(name, envelope, dtype):
    rng = np.random.default_rng(list(f"{name} {envelope} {dtype}".encode()))
    layer = LAYERS[name]
    assert_local_under_each_algorithm(layer, *uneven_operands(layer, envelope, rng, dtype))


@each_layer
def test_no_value_changes_a_bit_of_another_sample_or_group(name):
    layer, rng = LAYERS[name], np.random.default_rng(0)
    groups = layer.options.get("groups", 1)
    x, w, gy = arrays = normal_operands(layer, rng)
    for label, _, call in data_passes(layer, arrays):
        before = call()
        watched = np.s_[1, : before.shape[1] // groups]
        for factor in 0, 1e-38, 1e8, 1e37, np.nan:
            others = [array * np.float32(factor) for array in arrays]
            for other, array in (others[0], x), (others[2], gy):
                other[1, : array.shape[1] // groups] = array[1, : array.shape[1] // groups]
            others[1][: len(w) // groups] = w[: len(w) // groups]
            assert call(*others)[watched].tobytes() == before[watched].tobytes(), (label, factor)


@each_layer
@pytest.mark.parametrize("faint", [False, True])
def test_uneven_data_gives_the_same_bits_on_any_number_of_threads(name, faint):
    layer, rng = LAYERS[name], np.random.default_rng(0)
    x, w, gy = uneven_operands(layer, "levels", rng, np.float32)
    if faint:
        x[1], gy[1] = (1e-36 * array[1] for array in normal_operands(layer, rng)[::2])
    for label, _, call in data_passes(layer, (x, w, gy)):
        assert has_the_same_bits((1, 3), call), label


@pytest.mark.parametrize("name", ["causal", "colours", "3x3", "2x2x2", "stem"])
@each_dtype
def test_the_table_of_errors_holds_at_every_scale(name, dtype):
    """Each pass multiplies two operands, whose scales go to the ends of the dtype's range."""
    layer, rng, limits = LAYERS[name], np.random.default_rng(0), np.finfo(dtype)
    arrays = in_either_order(rng, *normal_operands(layer, rng, dtype))
    tiny, subnormal, huge = limits.minexp + 2, limits.minexp - 12, limits.maxexp - 10
    pairs = [(tiny, 0), (tiny // 2, tiny // 2), (subnormal, huge), (huge, 0), (huge // 2,) * 2]
    pairs += [(limits.minexp * 5 // 8, 0), (limits.maxexp * 9 // 16, 0)]  # squares are out of range
    for exponents in pairs + [(b, a) for a, b in pairs if a != b]:
        for number, which in enumerate(PASSES):
            powers = np.insert(exponents, [2, 0, 1][number], 0).tolist()
            scaled = [np.ldexp(array, power) for array, power in zip(arrays, powers, strict=True)]
            x, w, gy = (np.ldexp(a, -power) for a, power in zip(scaled, powers, strict=True))
            exact = layer.forward(x, w) if number == 0 else layer.backward(gy, x, w)[number - 1]
            for label, _, call in (c for c in each_algorithm(layer, scaled) if c[1] == number):
                error = relative_error(np.ldexp(call(), -sum(exponents)), exact)
                assert error < (5e-5 if dtype == np.float32 else 1e-12), (label, which, exponents)


@pytest.mark.parametrize(("channels", "taps"), [(1, 4096), (3, 4000), (15, 1000)])
def test_a_long_mean_of_a_constant_stays_within_the_bound(channels, taps):
    """Equal terms all round the same way."""
    layer = conv((1, channels, taps + 1), (1, channels, taps))
    x, w, _, gy = (np.ones(shape, np.float32) for shape in layer.shapes())
    for label, _, call in (case for case in each_algorithm(layer, (x, w, gy)) if case[1] == 0):
        for total in np.linspace(1, 2, 60):
            mean = w * np.float32(total / taps)
            assert_allclose(call(x, mean, gy), mean.sum(dtype=float), 5e-5, err_msg=label)


@pytest.mark.parametrize("shape", [(1, 768), (1, 1024), (1, 4096), (15, 136), (1, 45, 45)])
@pytest.mark.parametrize("tail", [5.9e-8, 1.12e-4])
def test_a_faint_tail_after_an_impulse_is_not_rounded_away(shape, tail):
    layer = conv((1, *shape[:-1], shape[-1] + 1), (1, *shape))
    x, w, _, gy = (np.ones(each, np.float32) for each in layer.shapes())
    w.flat[1:] = tail
    for label, _, call in (case for case in each_algorithm(layer, (x, w, gy)) if case[1] == 0):
        assert_allclose(call(), w.sum(dtype=float), 5e-5, err_msg=label)


@each_dtype
@pytest.mark.parametrize("frequency", [0, 0.7, np.pi])
def test_a_loud_tone_under_its_matched_filter_leaves_a_quiet_stretch_alone(frequency, dtype):
    """A transform errs most here, and some of the levels are just loud enough to share one."""
    tone, taps = np.cos(frequency * np.arange(16_000)).astype(dtype), 4001
    w, share = tone[:taps], PLAIN_BOUNDS[tone.itemsize]
    for length, level in product([3000, 16_000], np.geomspace(0.1, 1e-4, 20, dtype=dtype)):
        x = np.full(28_000, level)
        x[:length] = tone[:length]
        exact, bound = math.fsum(w) * float(level), share * math.fsum(abs(w)) * float(level)
        assert_local(correlate(x, w)[length:].astype(float), exact, bound / 2, f"level {level}")


def test_a_filter_that_is_taken_in_slices_keeps_its_error_local():
    rng, taps = np.random.default_rng(0), 70_000
    x, w = rng.standard_normal(150_000, np.float32), rng.standard_normal(taps, np.float32)
    x[:75_000] = 0
    quiet = correlate(x, w)
    x[-10] = 1e20
    y = correlate(x, w)
    assert not y[: 75_000 - taps + 1].any()
    assert relative_error(y[:-10], quiet[:-10]) < 5e-5


@pytest.mark.parametrize("envelope", ENVELOPES)
def test_deconv_and_complex_data_keep_their_error_local(envelope):
    layer, rng = conv((2, 1, 4000), (2, 1, 301), stride=2, padding=100), np.random.default_rng(0)
    real, imaginary = (uneven_operands(layer, envelope, rng, np.float32) for _ in range(2))
    x, w, gy = (a + 1j * b for a, b in zip(real, imaginary, strict=True))
    assert_local(layer.run(x, w), layer.forward(x, w), local_bounds(layer, x, w, False))
    y = co.deconv(gy, w, output_size=4000, **layer.options)
    assert_local(y, layer.backward(gy, x, w.conj())[0], local_bounds(layer, gy, w, True))


@pytest.mark.parametrize("scale", [1, 1e-20])
def test_prepared_weights_serve_uneven_data(scale):
    layer, rng = conv((2, 1, 6000), (2, 1, 301), padding=150), np.random.default_rng(0)
    w = normal_operands(layer, rng)[1] * np.float32(scale)
    compiled = graph.compile(lambda x: ag.conv(x, w, **layer.options))
    for envelope in ENVELOPES:
        x = uneven_operands(layer, envelope, rng, np.float32)[0]
        assert_local(compiled(x), layer.forward(x, w), local_bounds(layer, x, w, False), envelope)


def test_the_epilogue_follows_uneven_sums():
    layer, rng = conv((2, 1, 6000), (2, 1, 301), padding=150), np.random.default_rng(0)
    x, w, gy = uneven_operands(layer, "silences", rng, np.float32)
    b, total = np.float32([0.5, -2]), np.ones_like(x)
    exact = np.maximum(layer.forward(x, w, b), 0)
    assert relative_error(layer.run(x, w, b, activation="relu"), exact) < 5e-5
    layer.call("_backward_input", gy, w, x.shape, out=total, accumulate=True)
    assert relative_error(total, 1 + layer.backward(gy, x, w)[0]) < 5e-5


def correlate(a, v, **options):
    return co.conv(a[None, None], v[None, None], **options)[0, 0]


def test_a_spike_does_not_reach_the_next_sample():
    layer = conv((2, 1, 8000), (1, 1, 255), padding=127)
    x, w, _ = normal_operands(layer, np.random.default_rng(0))
    x[0, 0, -1] = 1e8
    assert relative_error(layer.run(x, w)[1], layer.forward(x, w)[1]) < 5e-5


def test_a_missing_value_marker_stays_in_its_windows():
    image, mean = np.ones((512, 512), np.float32), np.full((15, 15), 1 / 225, np.float32)
    expected = image.copy()
    image[200, 200], expected[193:208, 193:208] = 1e20, 1e20 / 225
    assert_allclose(correlate(image, mean, padding=7, padding_mode="replicate"), expected, 5e-5)


def test_a_window_of_zeros_gives_zero():
    mask, expected = np.zeros((512, 512), bool), np.zeros((498, 498))
    mask[200, 200], expected[186:201, 186:201] = True, 1
    assert_array_equal(correlate(mask, np.ones((15, 15))), expected)


def test_tiny_data_keeps_its_digits():
    layer = conv((4, 64, 28, 28), (64, 64, 3, 3), padding=1)
    x, w, gy = normal_operands(layer, np.random.default_rng(0))
    x *= np.float32(1e-36)
    assert relative_error(run(layer, "forward", x, w, gy), layer.forward(x, w)) < 5e-5
