"""pyconvops.ndimage gives SciPy's results, for any mode, origin, axes, dtype and strides."""

import numpy as np
import pytest
from filter_cases import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    MODES,
    assert_like,
    in_any_layout,
    parameters_of,
    pick,
    random_array,
    random_axes,
    random_origin,
    random_shape,
    random_values,
)
from hypothesis import given
from layer_strategies import rngs
from numpy.testing import assert_array_equal
from scipy import ndimage as theirs

from pyconvops import ndimage as ours

NAMES = ours.__all__


def both(name, *args, **kwargs):
    return (getattr(module, name)(*args, **kwargs) for module in (ours, theirs))


def peak(x, cval=0):
    return max(float(np.abs(x.astype(complex)).max()), abs(cval))


def modes_for(rng, count):
    return pick(rng, (pick(rng, MODES), [pick(rng, MODES) for _ in range(count)]))


@pytest.mark.parametrize("name", NAMES)
def test_signatures_are_scipys(name):
    assert parameters_of(getattr(ours, name)) == parameters_of(getattr(theirs, name))


def padded_correlation(x, w, befores, mode, cval):
    """The definition. SciPy's own extends wrongly under a filter much longer than the data."""
    names = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}
    widths = [(before, taps - 1 - before) for before, taps in zip(befores, w.shape, strict=True)]
    options = {"constant_values": cval} if mode == "constant" else {}
    padded = np.pad(x.astype(float), widths, names.get(mode, mode), **options)
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape)
    return np.einsum(windows, range(2 * x.ndim), w, range(x.ndim, 2 * x.ndim), range(x.ndim))


@given(rngs)
def test_correlations(rng):
    x = random_array(rng, INTEGERS + FLOATS + COMPLEXES, size=6000)
    axes, count = random_axes(rng, x.ndim)
    lengths = np.array(x.shape)[sorted(np.arange(x.ndim)[list(axes or range(x.ndim))])]
    shape = np.minimum(random_shape(rng, count, size=600), 2 * lengths)
    w = random_values(rng, shape, pick(rng, ("f8", "f4", "c16"))) * (rng.random(shape) < 0.8)
    if x.dtype.kind in "iu":
        w = np.round(3 * w.real)
    taps = shape if count == x.ndim else shape[np.argsort(np.argsort(np.mod(axes, x.ndim)))]
    origin = [random_origin(rng, length) for length in taps]
    options = {"mode": pick(rng, MODES), "cval": 3, "origin": origin, "axes": axes}
    name, w = pick(rng, ("correlate", "convolve")), in_any_layout(rng, w)
    if x.dtype.kind in "iu":  # SciPy's own cast of a sum beyond 32 bits depends on the CPU
        exact = getattr(theirs, name)(x, w, np.int64, **options)
        assert_like(getattr(ours, name)(x, w, **options), exact.astype(x.dtype.name))
    else:
        assert_like(*both(name, x, w, **options), np.abs(w).sum() * peak(x, 3))


@given(rngs)
def test_filters_longer_than_the_data(rng):
    ndim, mode = int(rng.integers(1, 4)), pick(rng, MODES)
    x = random_array(rng, FLOATS + INTEGERS[:3], ndim, size=60)
    w = rng.standard_normal(random_shape(rng, ndim, size=3000))
    origin = [random_origin(rng, taps) for taps in w.shape]
    befores = [taps // 2 + shift for taps, shift in zip(w.shape, origin, strict=True)]
    y = ours.correlate(x, w, float, mode, -2, origin)
    assert_like(y, padded_correlation(x, w, befores, mode, -2), np.abs(w).sum() * peak(x, 2))


@given(rngs)
def test_correlations_along_one_axis(rng):
    x = random_array(rng, INTEGERS[:4] + FLOATS + COMPLEXES)
    w = random_values(rng, pick(rng, (1, 2, 3, 8, 19, 140, 300)), pick(rng, ("f8", "f8", "c8")))
    if x.dtype.kind in "iu":
        w = np.round(w.real)
    axis, origin = int(rng.integers(-x.ndim, x.ndim)), random_origin(rng, len(w))
    name = pick(rng, ("correlate1d", "convolve1d"))
    options = {"mode": pick(rng, MODES), "cval": 7, "origin": origin}
    if x.dtype.kind in "iu":
        options["output"] = pick(rng, ("i4", "i8", "f4", "f8"))
    assert_like(*both(name, x, w, axis, **options), np.abs(w).sum() * peak(x, 7))


@given(rngs)
def test_gaussians(rng):
    x = random_array(rng, FLOATS + COMPLEXES + INTEGERS[:3])
    axes, count = random_axes(rng, x.ndim)
    sigma = [pick(rng, (0, 0.6, 1, 2.5, 9, 40)) for _ in range(count)]
    options = {"mode": modes_for(rng, count), "cval": 1.5, "truncate": pick(rng, (2, 4))}
    if x.dtype.kind in "iu":
        options["output"] = pick(rng, FLOATS)
    name = pick(rng, ("gaussian_filter", "gaussian_laplace", "gaussian_gradient_magnitude"))
    if name == "gaussian_filter":
        options["order"] = rng.integers(4, size=count).tolist()
    elif name == "gaussian_gradient_magnitude" and count < x.ndim:
        sigma = sigma[0]
    if x.dtype.kind == "c" and name == "gaussian_gradient_magnitude":
        x = x.real  # near zero, a complex root magnifies every rounding
    assert_like(*both(name, x, sigma, axes=axes, **options), 30 * peak(x, 1.5))


@given(rngs)
def test_smoothed_integers_are_within_one_for_each_pass(rng):
    x = random_array(rng, INTEGERS)
    sigma = [pick(rng, (0.6, 1, 2.5, 40)) for _ in x.shape]
    y, expected = both("gaussian_filter", x, sigma, mode=modes_for(rng, x.ndim), cval=5)
    assert y.dtype == expected.dtype
    assert np.abs(y.astype(np.int64) - expected).max() <= x.ndim


@given(rngs)
def test_uniform_filters(rng):
    x = random_array(rng, INTEGERS + FLOATS + COMPLEXES)
    axes, count = random_axes(rng, x.ndim)
    size = [int(pick(rng, (1, 2, 3, 5, 8, 15, 31, 51, 130, 700))) for _ in range(count)]
    origin = [random_origin(rng, taps) for taps in size]
    options = {"mode": modes_for(rng, count), "cval": 4, "origin": origin, "axes": axes}
    assert_like(*both("uniform_filter", x, size, **options), 10 * peak(x, 4))
    output = pick(rng, (None, "u1", "i2", "f4")) if x.itemsize < 4 else None
    assert_like(*both("uniform_filter1d", x, size[0], 0, output), 10 * peak(x))


@given(rngs)
def test_edge_filters(rng):
    x = random_array(rng, INTEGERS[:4] + FLOATS + COMPLEXES)
    output = pick(rng, (None, "i2", "i4", "f4")) if x.dtype.kind in "iu" else None
    options = {"output": output, "mode": modes_for(rng, x.ndim), "cval": 2}
    for name in "sobel", "prewitt":
        assert_like(*both(name, x, int(rng.integers(x.ndim)), **options), 128 * peak(x, 2))
    assert_like(*both("laplace", x, **options), 16 * peak(x, 2))


@given(rngs)
def test_non_finite_values_reach_what_they_reach_in_scipy(rng):
    x = random_array(rng, FLOATS, int(rng.integers(1, 4)), size=5000)
    x[rng.random(x.shape) < 0.003] = pick(rng, (np.nan, np.inf, -np.inf))
    shape = np.minimum(random_shape(rng, x.ndim, size=500), x.shape)
    w = rng.standard_normal(shape) * (rng.random(shape) < pick(rng, (0.7, 1)))
    assert_like(*both("correlate", x, w), 5 * np.abs(w).sum())
    assert_like(*both("gaussian_filter", x, pick(rng, (0.5, 2, 40))), 5)
    assert_like(*both("sobel", x), 100)


@given(rngs)
def test_output_may_have_any_layout_or_be_the_input(rng):
    x = random_array(rng, FLOATS + INTEGERS[:2])
    size = pick(rng, (3, 20))
    expected = ours.uniform_filter(x, size)
    output = pick(rng, (x, in_any_layout(rng, np.zeros_like(expected))))
    assert ours.uniform_filter(x, size, output) is output
    assert_like(output.astype(expected.dtype), expected)


@pytest.mark.parametrize("dtype", ["f4", "u1"])
@pytest.mark.parametrize(
    ("shape", "sigma"),
    [((700, 900), 3), ((300, 400, 3), (2, 2, 0)), ((60, 70, 80), 6), ((9, 400_000), (1, 2))],
)
@pytest.mark.parametrize("order", "CF")
def test_many_tiles(shape, sigma, dtype, order):
    x = np.asarray(random_values(np.random.default_rng(0), shape, dtype), order=order)
    for name in "gaussian_filter", "gaussian_gradient_magnitude":
        y, expected = both(name, x, sigma, output="f4", mode="constant", cval=1)
        assert_like(y, expected, peak(x))
        assert y.flags.c_contiguous


@pytest.mark.parametrize("mode", MODES)
def test_terms_that_are_merged_a_slab_at_a_time(mode):
    x = np.random.default_rng(0).standard_normal((70, 110, 110))
    assert_like(*both("gaussian_laplace", x, 4, mode=mode, cval=1, truncate=2), 1)


def test_a_later_pass_along_an_axis_too_long_for_a_window():
    x = np.random.default_rng(0).standard_normal((20, 420_000))
    y, expected = both("uniform_filter", x, (70_001, 3), axes=(1, 0), origin=(5, 0))
    assert_like(y, expected, 1)
    y, expected = both("uniform_filter", x[:2], (150, 70_001))
    assert_like(y, expected, 1)


def test_any_number_of_axes():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 3, 1, 2, 2, 3, 2, 1, 2, 3, 2))
    assert_like(*both("gaussian_filter", x, 1))
    assert_like(*both("sobel", x, 4))
    assert_like(*both("correlate", x, rng.standard_normal((2,) * 9 + (1, 1))))
    assert_like(*both("correlate", np.float32(3), 2))
    assert_like(*both("laplace", x[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]))
    assert_like(*both("sobel", x[:, :0]))


def test_bools():
    mask = np.random.default_rng(0).random((20, 30)) < 0.2
    assert_like(*both("convolve", mask, np.ones((3, 3)), int))
    y, expected = both("convolve", mask, np.ones((3, 3)))
    assert_array_equal(y.view(np.uint8), expected.view(np.uint8) != 0)


def test_a_gradient_takes_a_sigma_for_each_of_some_axes():
    x = np.random.default_rng(0).standard_normal((20, 30, 3))
    planes = [theirs.gaussian_gradient_magnitude(x[..., c], (2, 1)) for c in range(3)]
    assert_like(ours.gaussian_gradient_magnitude(x, (1, 2), axes=(1, 0)), np.stack(planes, -1))
