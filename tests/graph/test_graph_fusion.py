"""The rewrite that moves ops into the layers' kernels."""

from functools import partial

import numpy as np
import pytest
from gradient_checks import assert_as_eager, host, normal, traced

from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops.graph._rewrites.bias_gradients import join_bias_gradients
from pyconvops.graph._rewrites.cleanup import clean_up
from pyconvops.graph._rewrites.fusion import fuse

X, W, B = normal(2, 4, 8, 8), normal(4, 4, 3, 3), normal(4)
GAMMA, BETA, MEAN = (normal(4, 1, 1, seed=seed) for seed in range(3))


def ops(fn, *arrays, grad=None):
    """The ops after fusion, once the compiled function has been found right."""
    assert_as_eager(graph.compile(fn, grad), fn, arrays, grad)
    return clean_up(join_bias_gradients(fuse(clean_up(traced(fn, *arrays, grad=grad))))).ops


def conv(x, w=W, b=None, **options):
    return ag.conv(x, w, b, padding=1, **options)


@pytest.mark.any_device
@pytest.mark.parametrize(
    ("layer", "w", "options"),
    [
        (ag.conv, W, {"padding": 1}),
        (ag.conv, W[:, :2].copy(), {"padding": 1, "groups": 2}),
        (ag.deconv, W, {"padding": 1}),
        (ag.deconv, W[:, :2].copy(), {"padding": 1, "groups": 2}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_batch_norm_residual_and_activation(layer, w, options, dtype, put):
    x, w, b, gamma, beta, mean = (put(a.astype(dtype)) for a in (X, w, B, GAMMA, BETA, MEAN))

    def fn(x):
        return ag.relu(x + ((layer(x, w, b, **options) - mean) / 3 * gamma + beta))

    assert ops(fn, x) == [f"{layer.__name__}+add+relu"]


@pytest.mark.parametrize("shape", [(1, 6), (5, 6), (2, 5, 6)])
def test_linear(shape):
    def fn(x):
        return ag.sigmoid(ag.linear(x, normal(6, 6)) * normal(6) + normal(6, seed=1) + x)

    assert ops(fn, normal(*shape)) == ["linear+add+sigmoid"]


def test_a_bias_that_is_an_argument():
    assert ops(lambda x, w, b: ag.tanh(conv(x, w) + b[:, None, None]), X, W, B) == ["conv+tanh"]
    halves = [array.astype(np.float16) for array in (X, W, B)]
    assert ops(lambda x, w, b: conv(x, w) + b[:, None, None], *halves) == ["conv"]
    assert ops(lambda x, b: b.reshape(1, -1, 1, 1) + conv(x) + x, X, B) == ["conv+add"]


def test_weights_that_are_an_argument_are_scaled_if_they_are_the_smaller():
    def fn(x, w):
        return ag.relu(conv(x, w) * GAMMA)

    assert ops(fn, X, W) == ["multiply", "conv+relu"]
    assert ops(fn, normal(1, 4, 2, 2), W) == ["conv", "multiply", "relu"]


def test_of_two_layers_the_later_takes_the_sum():
    assert ops(lambda x: ag.relu(conv(x) + conv(x, 2 * W)), X) == ["conv", "conv+add+relu"]


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x: (y := conv(x), ag.relu(y)), ["conv", "relu"]),
        (lambda x: (y := conv(x)) + y, ["conv", "add"]),
        (lambda x: ag.relu(conv(x)) + x, ["conv+relu", "add"]),
        (lambda x: ag.relu(conv(x)) * GAMMA, ["conv+relu", "multiply"]),
        (lambda x: ag.tanh(ag.relu(conv(x))), ["conv+relu", "tanh"]),
        (lambda x: (conv(x) + x) * GAMMA, ["conv+add", "multiply"]),
        (lambda x: conv(x) + x + x, ["conv+add", "add"]),
        (lambda x: conv(x) - x, ["conv", "subtract"]),
        (lambda x: BETA - conv(x), ["conv", "subtract"]),
        (lambda x: GAMMA / conv(x), ["conv", "divide"]),
        (lambda x: conv(x[..., :4]) + B, ["conv", "add"]),  # along the width, not the channels
        (lambda x: conv(x) + normal(2, 4, 1, 1), ["conv", "add"]),
        (lambda x: conv(x, W[:1]) + BETA, ["conv", "add"]),
        (lambda x: ag.quantized_linear(x, normal(3, 8)) * 3, ["quantized_linear", "multiply"]),
    ],
)
def test_what_must_stay_apart(fn, expected):
    assert ops(fn, X) == expected


def test_a_wider_result_is_not_fused():
    assert ops(lambda x: conv(x) + BETA, X.astype(np.float32)) == ["conv", "add"]


@pytest.mark.any_device
@pytest.mark.parametrize(("size", "scale"), [(1000, 1e-6), (1e-3, 3e4)])
def test_scaled_float16_weights_neither_vanish_nor_overflow(size, scale, put):
    x, w = put((size * X).astype(np.float16)), put(W.astype(np.float16))
    assert ops(lambda x: conv(x, w) * scale, x) == ["conv"]


def assert_each_as_eager(fn, constants, arguments, tolerance):
    """Each value by itself, so that a large one cannot hide the error of a small one."""
    with np.errstate(all="ignore"):
        expected = host(fn(*map(ag.Variable, constants + arguments)))
        compiled = graph.compile(partial(fn, *constants))
        for _ in range(2):
            np.testing.assert_allclose(host(compiled(*arguments)), expected, rtol=tolerance)


@pytest.mark.any_device
@pytest.mark.parametrize("are_arguments", [False, True])
@pytest.mark.parametrize(
    ("dtype", "x", "w", "b", "scale"),
    [
        (np.float32, 1e-3, 10, 0, 1e38),
        (np.float32, 1e-3, 1e38, 0, 10),
        (np.float32, 1e30, 1e-30, 0, 1e-20),
        (np.float32, 1e30, 1e-37, 0, 1e-6),
        (np.float32, 1e30, 1e-30, 0, [1, 1e-20]),
        (np.float32, 1e37, -1, 5e37, 10),
        (np.float32, np.inf, 1e-40, 0, 1e-6),
        (np.float32, 1, 1, 1, [0, 1]),
        (np.float32, np.inf, 1, 1, [0, 1]),
        (np.float32, 1, [np.inf, 1], 1, [0, 1]),
        (np.float32, 1, [0, 1], 1, [np.inf, 1]),
        (np.float32, 1, 1, -1, [np.nan, -np.inf]),
        (np.float64, 1e-10, 1e305, 0, 1e6),
        (np.float64, 1e300, 1e-300, 0, [1, 1e-30]),
        (np.float16, 1e-3, 100, 0, 1e4),
        (np.float16, 1e4, 1e-2, 0, [1, 1e-5]),
    ],
)
def test_folding_keeps_numbers_in_range(dtype, x, w, b, scale, are_arguments, put):
    def per_channel(value, *shape):
        return put(np.full((*shape, 2), value, dtype).T.copy())

    x, w, b = put(np.full((1, 4, 8), x, dtype)), per_channel(w, 1, 4), per_channel(b)
    with np.errstate(all="ignore"):
        factor, divisor = per_channel(scale, 1), per_channel(np.divide(1, scale), 1)
    constants, arguments = ([], [w, b, x]) if are_arguments else ([w, b], [x])
    tolerance = 20 * np.finfo(dtype).eps
    for scaled in (lambda y: y * factor, lambda y: y / divisor):
        assert_each_as_eager(
            lambda w, b, x, scaled=scaled: scaled(ag.conv(x, w, b)), constants, arguments, tolerance
        )


@pytest.mark.any_device
@pytest.mark.parametrize("are_arguments", [False, True])
def test_biases_whose_sum_overflows_stay_apart(are_arguments, put):
    x, w, b = (put(np.float32(array)) for array in ([[-3e38]], [[1]], [3e38]))
    constants, arguments = ([], [b, x]) if are_arguments else ([b], [x])
    assert_each_as_eager(lambda b, x: ag.linear(x, w, b) + 3e38, constants, arguments, 1e-6)


def test_dead_channels_do_not_prevent_folding():
    x, w, b, scale = (a.astype(np.float32) for a in (X, W, B, GAMMA))
    scale[0], scale[1], b[1] = 0, 1e-20, 1e-30
    assert ops(lambda x: ag.relu(conv(x, w, b) * scale), x) == ["conv+relu"]


@pytest.mark.any_device
def test_scaled_float16_weights_keep_the_digits_of_a_float32_result(put):
    x, w = put(X.astype(np.float32)), put(W.astype(np.float16))
    assert ops(lambda x: conv(x, w) * 1.1, x) == ["conv"]


@pytest.mark.any_device
@pytest.mark.parametrize(
    ("name", "fn"),
    [
        ("conv", lambda x, w, b: conv(x, w, b, activation="tanh")),
        ("conv", lambda x, w, b: ag.tanh(conv(x, w) + b[:, None, None])),
        ("conv", lambda x, w, b: ag.tanh(conv(x[:1], w) + b.reshape(1, 4, 1, 1))),
        ("deconv", lambda x, w, b: ag.deconv(x, w, b, stride=2, activation="tanh")),
        ("linear", lambda x, w, b: ag.tanh(ag.linear(x, w.reshape(-1, 8)[:4]) + b)),
    ],
)
def test_the_bias_gradient_joins_the_weight_gradient(name, fn, put):
    arrays = [put(array) for array in (X, W, B)]
    both = ops(lambda *xs: fn(*xs).mean(), *arrays, grad=(1, 2))
    assert both == ops(lambda *xs: fn(*xs).mean(), *arrays, grad=(1,))
    assert both[:4] == [f"{name}+tanh", "mean", "tanh_backward", f"{name}_backward_weight"]
    assert ops(lambda *xs: fn(*xs).mean(), *arrays, grad=(2,))[-1] == "sum"


@pytest.mark.parametrize(
    ("mode", "last"), [("zeros", "conv_backward_input+add"), ("reflect", "add")]
)
def test_the_gradients_of_branches_are_added_by_the_kernel(mode, last):
    def fn(x):
        return ag.tanh(conv(x, padding_mode=mode) + x).sum()

    assert ops(fn, X, grad=(0,))[-1] == last
