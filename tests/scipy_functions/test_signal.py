"""pyconvops.signal gives SciPy's results, for any mode, axes, dtype and strides."""

import numpy as np
import pytest
from filter_cases import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    assert_like,
    in_any_layout,
    parameters_of,
    pick,
    random_array,
    random_axes,
    random_shape,
    random_values,
)
from hypothesis import given
from layer_strategies import rngs
from numpy.testing import assert_array_equal
from scipy import signal as theirs

from pyconvops import signal as ours

MODES = ("full", "same", "valid")
NUMBERS = FLOATS + COMPLEXES + INTEGERS[:4]
EXTENSIONS = ("constant", "symmetric", "reflect", "edge", "wrap")
EXTENSIONS += ("antisymmetric", "antireflect", "smooth", "line")


def assert_as_scipy(name, *args, scale, **kwargs):
    """The same result, or the same type of error."""
    try:
        with np.errstate(invalid="ignore"):  # its direct method casts an array before filling it
            expected = getattr(theirs, name)(*args, **kwargs)
    except ValueError:
        with pytest.raises(ValueError):
            getattr(ours, name)(*args, **kwargs)
        return
    result = getattr(ours, name)(*args, **kwargs)
    # SciPy transforms each operand in its own precision.
    is_mixed = any(np.asarray(a).dtype.char in "fF" for a in args) and result.dtype.char in "dD"
    assert_like(result, expected.astype(expected.dtype.name), scale * (4e6 if is_mixed else 1))
    assert result.flags.c_contiguous


def size_of_sums(a, b, fill=0):
    a, b = (np.abs(x.astype(complex)) for x in (a, b))
    return max(a.max(), fill) * b.sum()


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures_are_scipys(name):
    assert parameters_of(getattr(ours, name)) == parameters_of(getattr(theirs, name))


@given(rngs)
def test_convolve_and_correlate(rng):
    a = random_array(rng, NUMBERS, size=1500)
    b = random_array(rng, NUMBERS, a.ndim, size=300)
    a, b = pick(rng, ((a, b), (b, a)))
    name, mode = pick(rng, ("convolve", "correlate")), pick(rng, MODES)
    is_exact = np.result_type(a, b).kind in "iu"  # SciPy's transforms do not wrap
    method = "direct" if is_exact and a.ndim < 3 else "auto"
    if is_exact and method == "auto":
        a = a.astype(np.int64)
    assert_as_scipy(name, a, b, mode, method, scale=size_of_sums(a, b))


@given(rngs)
def test_convolutions_along_some_axes(rng):
    ndim = int(rng.integers(1, 5))
    axes, _ = random_axes(rng, ndim)
    a_shape, b_shape = (list(random_shape(rng, ndim, size)) for size in (1500, 300))
    for axis in set(range(ndim)) - {a % ndim for a in axes or range(ndim)}:
        a_shape[axis], b_shape[axis] = pick(rng, ((3, 3), (1, 4), (4, 1), (2, 2)))
    a, b = (random_values(rng, shape, pick(rng, NUMBERS)) for shape in (a_shape, b_shape))
    a, b = in_any_layout(rng, a), in_any_layout(rng, b)
    a, b = pick(rng, ((a, b), (b, a)))
    assert_as_scipy("fftconvolve", a, b, pick(rng, MODES), axes, scale=size_of_sums(a, b))
    assert_array_equal(ours.oaconvolve(a, b, axes=axes), ours.fftconvolve(a, b, axes=axes))


@given(rngs)
def test_two_dimensions(rng):
    a, b = random_array(rng, NUMBERS, 2, size=3000), random_array(rng, NUMBERS, 2, size=400)
    name, boundary = pick(rng, ("convolve2d", "correlate2d")), pick(rng, ("fill", "wrap", "symm"))
    options = {"mode": pick(rng, MODES), "boundary": boundary, "fillvalue": pick(rng, (0, 3))}
    if name == "correlate2d" and options["mode"] == "valid" and b.size > a.size:
        name, options = "correlate", {"mode": "valid", "method": "direct"}  # see docs/scipy.md
    assert_as_scipy(name, a, b, scale=size_of_sums(a, b, 3), **options)


def test_valid_correlation_conjugates_the_second_operand_also_if_it_is_larger():
    assert ours.correlate2d([[1j, 10]], [[4j, 5j, 6j]], "valid").tolist() == [[5 - 60j, 4 - 50j]]


@given(rngs)
def test_upfirdn(rng):
    x = random_array(rng, NUMBERS, size=5000)
    h = random_values(rng, pick(rng, (1, 2, 7, 40, 301)), pick(rng, (*FLOATS, "c8", "i2")))
    up, down = (int(pick(rng, (1, 1, 2, 3, 4, 6, 20, 147))) for _ in range(2))
    axis = int(rng.integers(x.ndim))
    mode = pick(rng, EXTENSIONS) if x.shape[axis] > 1 else "constant"
    scale = size_of_sums(x, h, 2) * (1 if mode in EXTENSIONS[:6] else len(h))
    assert_as_scipy("upfirdn", h, x, up, down, axis, mode, 2, scale=scale)


@given(rngs)
def test_resample_poly(rng):
    x = random_array(rng, NUMBERS, size=5000)
    up, down = (int(pick(rng, (1, 2, 3, 4, 6, 147, 160))) for _ in range(2))
    axis = int(rng.integers(x.ndim))
    padtypes = (*EXTENSIONS, "mean", "median") if x.shape[axis] > 1 else ("constant",)
    taps = rng.standard_normal(pick(rng, (1, 4, 31)))
    window = pick(rng, (("kaiser", 5.0), ("kaiser", 5.0), 8.0, "hamming", taps, list(taps)))
    options = {"window": window, "padtype": pick(rng, padtypes)}
    scale = size_of_sums(x, taps) * up * 10 * (1 + down / up)
    assert_as_scipy("resample_poly", x, up, down, axis, scale=scale, **options)


@pytest.mark.parametrize(("up", "down"), [(160, 147), (1, 3), (5, 1), (1, 5000)])
@pytest.mark.parametrize("shape", [(150_000,), (70_000, 2), (3000, 150)])
def test_long_recordings(shape, up, down):
    x = random_values(np.random.default_rng(0), shape, "f4")
    assert_as_scipy("resample_poly", x, up, down, scale=5)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
@pytest.mark.parametrize("shapes", [((5000,), (5000,)), ((41, 52), (40, 50)), ((900,), (903,))])
def test_few_outputs_of_a_long_filter(shapes, dtype):
    a, b = (random_values(np.random.default_rng(shape), shape, dtype) for shape in shapes)
    for name in "convolve", "correlate":
        assert_as_scipy(name, a, b, "valid", scale=size_of_sums(a, b))


def test_any_number_of_axes():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((3, 2) * 4 + (1, 2)), rng.standard_normal((2,) * 10)
    assert_as_scipy("convolve", a, b, "same", "fft", scale=1000)
    assert_as_scipy("fftconvolve", a, b, "same", range(8), scale=1000)
    assert_as_scipy("upfirdn", [1.0, 2.0], a, 2, 3, 4, scale=10)
    assert ours.convolve(2, 3) == 6 and ours.correlate(2, 3j) == -6j


def test_bools_and_half_floats():
    rng = np.random.default_rng(0)
    a, b = rng.random(600) < 0.5, rng.random(520) < 0.99
    assert_as_scipy("convolve", a, b, scale=1)
    assert_as_scipy("fftconvolve", a, b, scale=300)
    a, b = a.astype("f2"), b[:9].astype("f2")
    for name in "convolve", "fftconvolve", "upfirdn":
        assert_as_scipy(name, b, a, scale=9)


@pytest.mark.parametrize("taps", [5, 3000])
@pytest.mark.parametrize("spoiled", ["a", "b", "ab"])
def test_a_nan_reaches_only_the_windows_that_hold_it(taps, spoiled):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal(20_000), rng.standard_normal(taps)
    if "a" in spoiled:
        a[9000], a[15_000] = np.nan, np.inf
    if "b" in spoiled:
        b[2] = np.nan
    for function in ours.convolve, ours.fftconvolve:
        assert_like(function(a, b), np.convolve(a, b))


def test_infinities_in_both_operands():
    a, b = [1, np.inf, 1, 1], [2, -np.inf]
    assert_like(ours.convolve(a, b), np.convolve(a, b))


@pytest.mark.parametrize(("data_bits", "weight_bits"), [(15, 15), (22, 18), (36, 2), (8, 33)])
def test_long_integer_convolutions_are_exact(data_bits, weight_bits):
    rng = np.random.default_rng(0)
    a = rng.integers(-(2**data_bits), 2**data_bits, 5000)
    b = rng.integers(-(2**weight_bits), 2**weight_bits, 4000)
    assert_array_equal(ours.convolve(a, b), np.convolve(a, b))


def test_a_background_widens_the_result():
    x, window = np.arange(9, dtype=np.int16), np.ones(3, np.float32)
    assert_as_scipy("resample_poly", x, 2, 3, 0, window, "mean", scale=20)


def test_resampling_keeps_a_nan_local():
    x = np.ones(1000)
    x[500] = np.nan
    spread = np.zeros(3000)
    spread[::3] = x
    assert_like(ours.upfirdn(np.ones(7), x, 3, 2), np.convolve(spread, np.ones(7))[:3004:2])
