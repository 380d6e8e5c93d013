"""Filters as large as the data, against SciPy's FFT in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pyconvops as co

signal = pytest.importorskip("scipy.signal")
rng = np.random.default_rng(0)

# The shapes of the data and the filter. Their tiles have odd factors, and the last runs in parts.
CASES = [
    ((90_000,), (70_001,)),
    ((300, 310), (300, 290)),
    ((500, 350), (150, 190)),
    ((40, 45, 50), (40, 33, 47)),
    ((12, 11, 10, 13), (9, 8, 10, 7)),
    pytest.param((70, 70, 70), (70, 70, 70), marks=pytest.mark.slow),
]


def assert_close(result, expected):
    bound = 1e-5 if result.dtype == np.float32 else 1e-13
    assert_allclose(result[0, 0], expected, rtol=0, atol=bound * np.nanmax(np.abs(expected)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("padding", ["full", "valid"])
@pytest.mark.parametrize(("size", "taps"), CASES)
def test_all_three_passes(size, taps, padding, dtype):
    x, w = (rng.standard_normal((1, 1, *shape)).astype(dtype) for shape in (size, taps))
    y = co.conv(x, w, padding=padding)
    a, v, gy = (array[0, 0].astype(float) for array in (x, w, y))
    assert_close(y, signal.correlate(a, v, padding, "fft"))
    gx, gw, _ = co.conv_backward(y, x, w, padding=padding)
    assert_close(gx, signal.fftconvolve(gy, v, "valid" if padding == "full" else "full"))
    padded = np.pad(a, [(k - 1, k - 1) for k in taps]) if padding == "full" else a
    assert_close(gw, signal.correlate(padded, gy, "valid", "fft"))


def test_a_stride_and_a_padding_mode():
    x, w = rng.standard_normal((1, 1, 400, 300)), rng.standard_normal((1, 1, 201, 151))
    y = co.conv(x, w, stride=(2, 3), padding=(100, 75), padding_mode="reflect")
    padded = np.pad(x[0, 0], [(100, 100), (75, 75)], "reflect")
    assert_close(y, signal.correlate(padded, w[0, 0], "valid", "fft")[::2, ::3])


def test_a_nan_and_a_star_stay_within_their_windows():
    x, w = rng.random((1, 1, 600, 600), np.float32), rng.random((1, 1, 200, 200), np.float32)
    expected = signal.correlate(x[0, 0].astype(float), w[0, 0].astype(float), "full", "fft")
    x[0, 0, 10, 20], x[0, 0, 500, 400] = np.nan, 1e20
    y = co.conv(x, w, padding="full")
    assert (y[0, 0, 500:700, 400:600] > 1e12).all()
    y[0, 0, 500:700, 400:600] = expected[500:700, 400:600]
    expected[10:210, 20:220] = np.nan
    assert_close(y, expected)
