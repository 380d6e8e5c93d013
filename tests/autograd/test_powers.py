"""Powers whose exponents have a formula, against NumPy's pow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyconvops import autograd as ag
from pyconvops import graph

EXPONENTS = [1, 2, 3, 4.0, 7, 15, 16, 17, -1, -2, -5, -16, 0.5, -0.5, 1.5, 2.5, -1.5, -15.5]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pow_of(x, exponent):
    """With an array of exponents, NumPy takes no short cuts of its own."""
    return np.power(x.astype(float), np.full(x.shape, float(exponent)))


def derivatives(x, exponent):
    values = [x**exponent]
    for _ in range(3):
        values += ag.grad(values[-1].sum(), [x], create_graph=True)
    return values


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("exponent", EXPONENTS)
def test_a_power_and_three_derivatives(exponent, compiled):
    x = np.linspace(-2, 2, 41) + 0.0
    x = abs(x) if exponent % 1 else x
    run = graph.compile(derivatives_of := lambda x: derivatives(x, exponent))
    results = run(x) if compiled else derivatives_of(ag.Variable(x))
    factor = 1
    for order, result in enumerate(results):
        expected = factor * pow_of(x, exponent - order) if factor else 0 * x
        assert_allclose(result if compiled else result.data, expected, rtol=1e-13)
        factor *= exponent - order


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("exponent", EXPONENTS)
def test_extreme_bases(exponent, dtype):
    info = np.finfo(dtype)
    x = np.array([0, info.tiny, 1e-3, 0.3, 1, 7, 200, info.max, np.inf, np.nan], dtype)
    x = np.concatenate([x, -x[:-2] if exponent % 1 else -x])
    result, expected = (ag.Variable(x) ** exponent).data, pow_of(x, exponent).astype(dtype)
    assert result.dtype == dtype
    assert_allclose(result, expected, rtol=16 * info.eps, atol=info.tiny)
    if exponent != 0.5:  # which is the root, as in NumPy
        assert_array_equal(np.signbit(result[x == 0]), np.signbit(expected[x == 0]))


@pytest.mark.parametrize(
    ("base", "exponent", "dtype"),
    [
        (np.int32, 3, np.int32),
        (np.int32, 3.0, np.float64),
        (np.float32, np.float64(3), np.float64),
        (np.float32, np.float32(3), np.float32),
        (np.float16, np.array(3, np.float32), np.float32),
        (np.complex64, 3, np.complex64),
    ],
)
def test_the_types_are_numpys(base, exponent, dtype):
    result = (ag.Variable(np.array([2, -3, 50], base)) ** exponent).data
    assert result.dtype == dtype
    assert_allclose(result, [8, -27, 125000], rtol=1e-6)
