"""The GPU's Winograd keeps the promises about numbers."""

import numpy as np
import pytest
from each_algorithm import PASSES, run
from gpu_kernels import forced, has_room_for_every_kernel, last_choice
from layer_reference import Layer, relative_error
from local_error import ENVELOPES, local_bounds
from numpy.testing import assert_array_equal
from test_cupy import cupy, needs_gpu, on_gpu, whole_numbers

import pyconvops as co

pytestmark = pytest.mark.skipif(
    cupy is None or not has_room_for_every_kernel(), reason="needs a GPU with room for Winograd"
)

SMALL = Layer("conv", (2, 12, 18, 20), (10, 6, 3, 3), {"padding": 1, "groups": 2})
BOUND = 5e-5


def normal_operands(layer):
    rng = np.random.default_rng(0)
    return [
        rng.standard_normal(s, np.float32) for s in (layer.x_shape, layer.w_shape, layer.y_shape)
    ]


def by_winograd(layer, which, x, w, gy, channels_last=False):
    with forced("winograd"):
        return run(
            layer, which, on_gpu(x, channels_last), on_gpu(w), on_gpu(gy, channels_last)
        ).get()


def exactly(layer, which, *operands):
    return run(layer, which, *(array.astype(float) for array in operands), "direct")


@needs_gpu
@pytest.mark.parametrize("which", PASSES)
@pytest.mark.parametrize(
    "layer",
    [
        SMALL,
        Layer("conv", (3, 70, 23, 17), (45, 70, 3, 3), {"padding": (0, 2)}),
        Layer("conv", (2, 40, 16, 16), (40, 40, 3, 3), {"padding": 1, "padding_mode": "reflect"}),
        Layer("deconv", (2, 33, 9, 14), (33, 65, 3, 3)),
        Layer("conv", (9, 1024, 12, 12), (512, 1024, 3, 3), {"padding": 1}),  # the longest sums
        Layer("conv", (2, 3000, 8, 8), (64, 3000, 3, 3), {"padding": 1}),
        Layer("conv", (40, 32, 240, 240), (32, 32, 3, 3), {"padding": 1}),
    ],
)
def test_error_bounds(layer, which):
    operands = normal_operands(layer)
    exact = exactly(layer, which, *operands)
    for channels_last in False, True:
        assert relative_error(by_winograd(layer, which, *operands, channels_last), exact) < BOUND


@pytest.mark.parametrize("envelope", ENVELOPES)
def test_error_stays_local(envelope):
    rng, (x, w, gy) = np.random.default_rng(0), normal_operands(SMALL)
    x, gy = ((a * ENVELOPES[envelope](rng, a.shape)).astype(np.float32) for a in (x, gy))
    for which, data in ("forward", x), ("backward_input", gy):
        error = by_winograd(SMALL, which, x, w, gy) - exactly(SMALL, which, x, w, gy)
        assert (abs(error) <= local_bounds(SMALL, data, w, data is gy)).all()


@pytest.mark.parametrize("factor", [1e37, np.nan])
def test_no_value_changes_a_bit_of_another_sample_or_group(factor):
    x, w, gy = normal_operands(SMALL)
    others = x * np.float32(factor)
    others[1, :6] = x[1, :6]
    before, after = (by_winograd(SMALL, "forward", data, w, gy)[1, :5] for data in (x, others))
    assert after.tobytes() == before.tobytes()


@pytest.mark.parametrize("which", PASSES)
def test_nan_and_infinity_stay_in_their_windows(which):
    x, w, gy = normal_operands(SMALL)
    data = gy if which == "backward_input" else x
    data[0, 1, 0, 0], data[0, 3, 7, 9], data[1, 8, -1, -1] = np.nan, np.inf, -np.inf
    result, exact = by_winograd(SMALL, which, x, w, gy), exactly(SMALL, which, x, w, gy)
    finite = np.isfinite(exact)
    assert_array_equal(result[~finite], exact[~finite])
    assert relative_error(result[finite], exact[finite]) < BOUND


@pytest.mark.parametrize("exponents", [(-124, 0), (-62, -62), (-138, 118), (118, -138), (0, 118)])
def test_the_bound_holds_at_every_scale(exponents):
    for number, which in enumerate(PASSES):
        powers = np.insert(exponents, [2, 0, 1][number], 0).tolist()
        scaled = list(map(np.ldexp, normal_operands(SMALL), powers))
        result, exact = by_winograd(SMALL, which, *scaled), exactly(SMALL, which, *scaled)
        assert relative_error(result, exact) < BOUND, which


@needs_gpu
def test_auto_takes_it_and_direct_does_not():
    x, w = whole_numbers((16, 64, 56, 56)), whole_numbers((64, 64, 3, 3))
    for algorithm in "auto", "direct":
        y = co.conv(on_gpu(x), on_gpu(w), algorithm=algorithm)
        assert last_choice().startswith("winograd") == (algorithm == "auto")
    assert_array_equal(y.get(), co.conv(x, w, algorithm="direct"))
