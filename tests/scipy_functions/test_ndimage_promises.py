"""What docs/scipy.md promises of pyconvops.ndimage beyond SciPy's values."""

import numpy as np
import pytest
from fresh_python import run_code
from numpy.testing import assert_array_equal
from process_memory import needs_linux
from scipy import ndimage as theirs
from thread_counts import has_the_same_bits

from pyconvops import ndimage

rng = np.random.default_rng(0)


def disk(radius):
    inside = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    return inside / inside.sum()


SMOOTHERS = {
    "gaussian 1": lambda module, x: module.gaussian_filter(x, 1),
    "gaussian 30": lambda module, x: module.gaussian_filter1d(x, 30),
    "gaussian 50": lambda module, x: module.gaussian_filter(x, 50),
    "box 3": lambda module, x: module.uniform_filter(x, 3),
    "box 101": lambda module, x: module.uniform_filter(x, 101),
    "flat 15x15": lambda module, x: module.correlate(x, np.full((15, 15), 1 / 225)),
    "disk": lambda module, x: module.convolve(x, disk(12)),
}
smoothers = pytest.mark.parametrize("smooth", SMOOTHERS.values(), ids=SMOOTHERS)


@smoothers
@pytest.mark.parametrize(
    "value", [np.uint8(255), np.int8(-77), np.uint16(65535), np.int32(10**9 + 7), np.float32(0.1)]
)
def test_smoothing_keeps_a_constant(smooth, value):
    x = np.full((70, 90), value)
    assert_array_equal(smooth(ndimage, x), x)


def test_weights_in_float32_keep_a_constant_too():
    x = np.full((40, 40), 255, np.uint8)
    for side in range(2, 24):
        assert_array_equal(ndimage.correlate(x, np.ones((side, side), "f4") / side**2), x)


def window_maxima(smooth, x):
    """An upper bound for each output, from the levels of x that its window meets."""
    bound = np.zeros(x.shape)
    for level in 10.0 ** np.arange(-1, 39, 3):
        bound[smooth(ndimage, (x > level / 1000).astype(float)) > 0] = level
    return bound


@smoothers
def test_error_stays_local_and_results_non_negative(smooth):
    x = np.zeros((60, 900), np.float32)
    x[:, :100] = 0.099
    x[30, 50], x[10, 880] = 9.9e10, 9.9e37
    y = smooth(ndimage, x)
    exact = smooth(ndimage, x.astype(float))
    assert y.min() >= 0 and exact.min() >= 0
    assert not y[:, 310:670].any()
    assert (np.abs(y - exact) <= 2e-6 * window_maxima(smooth, x)).all()


@smoothers
def test_the_lowest_float_does_not_overflow(smooth):
    x = rng.random((40, 50), np.float32) * np.float32(3e38)
    x[rng.random(x.shape) < 0.3] = np.finfo(np.float32).min
    assert np.abs(smooth(ndimage, x) - smooth(theirs, x.astype(float))).max() < 2e-6 * 3e38


@pytest.mark.parametrize("size", [3, 8, 51, 1000])
def test_a_box_keeps_a_nan_local_and_does_not_drift(size):
    x = np.ones(20_000, np.float32)
    x[5000], x[10_000] = np.nan, 1e30
    y = ndimage.uniform_filter1d(x, size)
    assert (np.isnan(y).sum(), (y > 1).sum(), (y == 1).sum()) == (size, size, len(x) - 2 * size)


@pytest.mark.parametrize("radius", [2, 12])
def test_zero_weights_are_outside_the_window(radius):
    x = np.ones((80, 80))
    x[40, 40] = np.nan
    assert np.isnan(ndimage.correlate(x, disk(radius))).sum() == np.count_nonzero(disk(radius))


def centred(w):
    return w - w.mean()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *[(name, ()) for name in ("sobel", "prewitt", "laplace")],
        ("sobel", (0,)),
        ("gaussian_filter1d", (3, 0, 1)),
        ("correlate1d", (centred(rng.random(9)),)),
        ("correlate", (centred(rng.random((15, 15))),)),
        ("convolve", (centred(rng.random((25, 25))),)),
    ],
)
def test_an_offset_costs_no_digits(name, arguments):
    x = (30_000 + rng.standard_normal((100, 120))).astype(np.float32)
    exact = getattr(theirs, name)(x.astype(float), *arguments)
    assert np.abs(getattr(ndimage, name)(x, *arguments) - exact).max() <= 1e-5 * np.abs(exact).max()


def test_nor_does_one_in_the_fill():
    x = (30_000 + rng.standard_normal((100, 120))).astype(np.float32)
    y, exact = (
        m.laplace(v, None, "constant", 30_000.1)
        for m, v in [(ndimage, x), (theirs, x.astype(float))]
    )
    assert np.abs(y - exact).max() <= 1e-5 * np.abs(exact).max()


@pytest.mark.parametrize("size", [3, 9, 49])
def test_the_mean_of_a_whole_constant_is_exact_in_float64(size):
    x = np.full((99, 99), 255.0)
    assert_array_equal(ndimage.uniform_filter(x, size), x)


def test_a_filter_without_passes_copies():
    x = np.array([2**63 - 1, 2**62 + 1])
    assert_array_equal(ndimage.uniform_filter(x, 1), x)
    assert_array_equal(ndimage.gaussian_filter(x, 0), x)


def test_a_result_just_short_of_a_whole_number_is_truncated():
    w = np.tile([1e4, -1e4], 100) + (np.arange(200) == 0)
    assert (ndimage.correlate1d(np.full(3000, 99.9999), w, output=int) == 99).all()


@pytest.mark.parametrize("side", [3, 13, 25])
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4"])
def test_whole_weights_are_exact_below_2_to_the_53(side, dtype):
    info = np.iinfo(dtype)
    x = rng.integers(info.min, info.max, (50, 60), dtype, endpoint=True)
    w = rng.integers(-3000, 3000, (side, side))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, side // 2), w.shape)
    exact = np.einsum("ijkl,kl", windows.astype(np.int64), w)
    assert_array_equal(ndimage.correlate(x, w, np.int64, "constant"), exact)
    assert_array_equal(ndimage.correlate(x, w, mode="constant"), exact.astype(dtype))


@smoothers
def test_bits_do_not_depend_on_the_threads(smooth):
    assert has_the_same_bits((1, 7), smooth, ndimage, rng.random((300, 500), np.float32))


@needs_linux
@pytest.mark.parametrize(
    "call",
    [
        "gaussian_filter(np.ones((4000, 4000, 3), 'u1'), (3, 3, 0))",
        "gaussian_filter(np.ones((3000, 4000), 'f4'), 60)",
        "gaussian_filter(np.ones((20, 1_000_000), 'f4'), 10)",
        "gaussian_laplace(np.ones((2, 3000, 4000), 'f4'), 2)",
        "uniform_filter(np.ones((400, 400, 400), 'u1'), 101)",
        "gaussian_gradient_magnitude(np.ones((250, 250, 250), 'f4').T, 8)",
    ],
)
def test_a_separable_filter_takes_its_result_and_16_mb_a_thread(call):
    code = f"""
        from process_memory import bytes_of
        from pyconvops.ndimage import *
        co.set_num_threads(2)
        before = bytes_of("VmRSS")
        y = {call}
        print((bytes_of("VmHWM") - before - 2 * y.nbytes) / 1e6)"""
    assert float(run_code(code)) <= 32


def test_scipy_is_not_needed():
    code = """
        import sys
        sys.modules["scipy"] = None
        from pyconvops import ndimage, signal
        x = np.ones(50)
        print(ndimage.gaussian_filter(x, 2)[0], len(signal.resample_poly(x, 3, 2)))"""
    assert run_code(code) == "1.0 75"
