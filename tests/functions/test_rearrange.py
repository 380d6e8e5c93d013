"""space2depth and depth2space."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layer_strategies import LAYOUTS, layouts, rngs
from numpy.testing import assert_array_equal

import pyconvops as co

any_device = pytest.mark.any_device
DTYPES = [*"?bBhHiIlLefdFD", ml_dtypes.bfloat16]


def by_slices(x, r, order):
    blocks = [x[:, :, i::r, j::r] for i in range(r) for j in range(r)]
    n, c, h, w = blocks[0].shape
    return np.stack(blocks, axis=1 if order == "dcr" else 2).reshape(n, c * r * r, h, w)


@any_device
def test_the_first_channels():
    y = co.space2depth(np.arange(24).reshape(1, 1, 4, 6), 2)
    assert y[0, :2].tolist() == [[[0, 2, 4], [12, 14, 16]], [[1, 3, 5], [13, 15, 17]]]


@any_device
@given(rngs, st.integers(1, 5), st.sampled_from(["dcr", "crd"]), st.sampled_from(DTYPES), layouts)
def test_there_and_back(rng, r, order, dtype, layout):
    shape = rng.integers(0, 3), rng.integers(1, 20), r * rng.integers(1, 4), r * rng.integers(1, 20)
    x = rng.integers(0, 100, shape).astype(dtype)
    if x.dtype.kind == "c":
        x.imag = rng.integers(0, 100, shape)
    y = co.space2depth(LAYOUTS[layout](x), r, order=order)
    assert_array_equal(y, by_slices(x, r, order), strict=True)
    assert_array_equal(co.depth2space(LAYOUTS[layout](y), r, order=order), x, strict=True)


@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble, ">i4"])
def test_dtypes_that_only_the_host_has(dtype):
    x = (np.arange(48).reshape(1, 2, 4, 6) / np.longdouble(3)).astype(dtype)
    y = co.space2depth(x, 2)
    assert y.dtype == x.dtype.newbyteorder("=")
    assert_array_equal(y, by_slices(x, 2, "dcr"))


@pytest.mark.parametrize("name", ["complex32", "float8_e5m2"])
def test_numbers_that_other_packages_define(name):
    if not hasattr(ml_dtypes, name):
        pytest.skip(f"ml_dtypes {ml_dtypes.__version__} has no {name}")
    x = np.arange(48, dtype=np.float32).reshape(1, 2, 4, 6).astype(getattr(ml_dtypes, name))
    assert co.space2depth(x, 2).tobytes() == by_slices(x, 2, "dcr").tobytes()


@any_device
def test_bits_are_kept():
    x = np.array([0x7F800001, 0xFFC12345, 0x80000000, 1], np.uint32).reshape(1, 1, 2, 2)
    assert co.space2depth(x.view(np.float32), 2).tobytes() == x.tobytes()


def test_crd_is_pytorchs_pixel_shuffle():
    torch = pytest.importorskip("torch")
    x = torch.arange(2.0 * 18 * 6 * 9).reshape(2, 18, 6, 9)
    assert_array_equal(co.space2depth(x.numpy(), 3, order="crd"), torch.pixel_unshuffle(x, 3))
    assert_array_equal(co.depth2space(x.numpy(), 3, order="crd"), torch.pixel_shuffle(x, 3))


@any_device
@pytest.mark.parametrize(
    ("name", "shape", "r", "options", "error", "message"),
    [
        ("space2depth", (1, 1, 4, 5), 2, {}, co.ShapeError, r"r=2.*\(1, 1, 4, 5\)"),
        ("depth2space", (1, 6, 4, 4), 2, {}, co.ShapeError, "r=2.*6 channels"),
        ("space2depth", (1, 1, 4, 4), 0, {}, co.ShapeError, "r must be at least 1, got 0"),
        ("space2depth", (1, 1, 4, 4), 2.0, {}, TypeError, r"r takes integers, got 2\.0"),
        ("space2depth", (4, 4), 2, {}, co.ShapeError, r"x\[None, None\]"),
        ("space2depth", (1, 1, 0, 0), 2**40, {}, co.ShapeError, "r=1099511627776"),
        ("depth2space", (1, 4, 1, 1), 2, {"order": "cdr"}, ValueError, "order.*'cdr'"),
    ],
)
def test_bad_arguments(name, shape, r, options, error, message):
    with pytest.raises(error, match=message):
        getattr(co, name)(np.ones(shape), r, **options)
