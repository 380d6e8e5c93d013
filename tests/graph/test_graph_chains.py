"""Elementwise ops in one pass, activations that are written out, and noted maxima."""

from math import pi, sqrt

import numpy as np
import pytest
from gradient_checks import assert_as_eager, normal, normal_last
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from layer_strategies import LAYOUTS

from pyconvops import autograd as ag
from pyconvops import graph

W = normal(6, 4, 3, 3)
each_order = pytest.mark.parametrize("make", [normal, normal_last])


def ops_of(fn, *arrays, grad=None):
    """Checks the values on the way, in the call that records and in one that repeats."""
    compiled = graph.compile(fn, grad)
    for _ in range(2):
        assert_as_eager(compiled, fn, arrays, grad)
    return [op for op in compiled.plan(*arrays).ops if op != "reorder"]


@given(
    hnp.mutually_broadcastable_shapes(num_shapes=3, max_dims=4, max_side=6),
    st.sampled_from([1, 7, 130]),
    st.lists(st.sampled_from(list(LAYOUTS.values())), min_size=3, max_size=3),
    st.sampled_from([np.float32, np.float64]),
)
def test_a_chain_gives_numpys_bits_under_any_broadcast(shapes, stretch, layouts, dtype):
    a, b, c = (
        layout(
            normal(*shape[:-1], shape[-1] * stretch if shape[-1] > 1 else 1, seed=i, dtype=dtype)
        )
        if shape
        else np.array(1.5, dtype)
        for i, (shape, layout) in enumerate(zip(shapes.input_shapes, layouts, strict=True))
    )

    def fn(a, b, c):
        return -(a * b - c) / (c * c + 1) + a

    # NumPy 1 would widen a 0-d array beside a Python number.
    expected = fn(a[None], b[None], c[None]).reshape(np.broadcast(a, b, c).shape)
    np.testing.assert_array_equal(graph.compile(fn)(a, b, c), expected, strict=True)


@given(
    hnp.array_shapes(max_dims=4, max_side=5),
    st.sampled_from([1, 23, 700]),
    st.sampled_from(list(LAYOUTS.values())),
    st.data(),
)
def test_sums_along_any_axes(shape, stretch, layout, data):
    stretched = data.draw(st.integers(0, len(shape) - 1))
    shape = [n * stretch if axis == stretched else n for axis, n in enumerate(shape)]
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1))))
    x = layout(np.round(4 * normal(*shape)).astype("f"))
    np.testing.assert_array_equal(ag.Variable(x).sum(axes).data, x.sum(axes))


@each_order
def test_a_gate_is_one_pass_and_its_sigmoid_is_taken_once_for_each_channel(make):
    def fn(x, gate):
        return ag.relu(x * ag.sigmoid(gate * 2) + x)

    assert ops_of(fn, make(2, 4, 5, 5), normal(2, 4, 1, 1)) == [
        "multiply+sigmoid",
        "multiply+add+relu",
    ]


def test_adam_takes_one_pass_for_each_result():
    def fn(p, g, m, v):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v**2 + 0.01 * g**2
        return p - 0.1 * m / (v**0.5 + 1e-8), m, v

    assert len(ops_of(fn, *(normal(30, 7, seed=i) for i in range(4)))) == 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fn", [ag.exp, ag.log, *(lambda x, p=p: x**p for p in (0.5, -0.5, -1, 3))])
def test_functions_over_the_whole_range(fn, dtype):
    info = np.finfo(dtype)
    sizes = np.geomspace(info.smallest_subnormal, info.max / 2, 999, dtype=np.longdouble)
    x = np.concatenate(
        [sizes, -sizes, np.linspace(0.5, 80, 999), [0, np.inf, np.nan, -0.0]]
    ).astype(dtype)
    with np.errstate(all="ignore"):
        expected, result = fn(ag.Variable(x)).data, graph.compile(fn)(x)
    np.testing.assert_allclose(result, expected, 4 * info.eps, 4 * info.smallest_subnormal)


def test_a_chain_that_is_too_long_for_one_formula_is_cut():
    def fn(*xs):
        total = xs[0]
        for x in xs * 3:
            total = ag.tanh(total) * x
        return total

    assert 1 < len(ops_of(fn, *(normal(9, seed=i) for i in range(20)))) < 9


@each_order
def test_a_norm_takes_its_residual_and_activation_along(make):
    def fn(x, scale, shift):
        return ag.relu(ag.batch_norm(x, scale, shift)[0] + x)

    arrays = make(3, 4, 5, 5), normal(4), normal(4, seed=1)
    assert ops_of(fn, *arrays) == ["mean", "add", "variance", "rsqrt", "batch_norm+add+relu"]
    ops_of(lambda *xs: (fn(*xs) ** 2).sum(), *arrays, grad=(0, 1, 2))


@pytest.mark.any_device
@pytest.mark.parametrize(
    ("name", "fn"),
    [
        ("silu", lambda x: x * ag.sigmoid(x)),
        ("silu", lambda x: ag.sigmoid(x) * x),
        ("silu", lambda x: x / (1 + ag.exp(-x))),
        ("silu", ag.silu),
        ("sigmoid", lambda x: 1 / (ag.exp(-x) + 1)),
        ("hardsigmoid", lambda x: ag.relu6(x + 3) / 6),
        ("hardswish", lambda x: x * ag.relu6(x + 3) / 6),
        ("hardswish", lambda x: x * (ag.relu6(3 + x) * (1 / 6))),
        ("hardswish", lambda x: ag.hardsigmoid(x) * x),
        ("gelu_tanh", lambda x: 0.5 * x * (1 + ag.tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))),
        ("gelu_tanh", lambda x: x * (ag.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)) + 1) / 2),
    ],
)
def test_an_activation_that_is_written_out_joins_the_layer(name, fn, put):
    x, w = put(normal_last(1, 4, 6, 6, dtype=np.float32)), put(W.astype(np.float32))
    assert ops_of(lambda x: fn(ag.conv(x, w) * 2 + 1), x) == [f"conv+{name}"]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x * ag.sigmoid(1.702 * x),
        lambda x: x * ag.relu6(x + 3) / 6.0001,
        lambda x: x * ag.sigmoid(x) * 2 + 1 / x,
        lambda x: x * ag.sigmoid(x[:1]),
        lambda x: x * ag.sigmoid(x) * ag.tanh(x),
        lambda x: x * ag.relu6(x + 3) / np.full((1, 1, 1), 6.0),
    ],
)
def test_what_only_looks_like_one_keeps_its_values(fn):
    assert ops_of(fn, 3 * normal(5, 7))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_layers_own_activation_stays_in_its_kernel_unless_a_gradient_needs_its_input(dtype):
    def fn(x):
        return ag.conv(x, W.astype(dtype), activation="gelu")

    x = normal_last(1, 4, 6, 6, dtype=dtype)
    assert ops_of(fn, x) == ["conv+gelu"]
    assert ops_of(lambda x: fn(x).sum(), x, grad=(0,))[:2] == ["conv", "gelu"]


@each_order
@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True},
        {"kernel_size": (2, 5), "stride": 1, "dilation": 2, "padding": 1},
        {"kernel_size": 9, "stride": 3},
    ],
)
def test_a_max_pool_searches_once(options, channels, make, monkeypatch):
    x = np.round(make(2, channels, 70, 67, dtype=np.float32))  # with many ties

    def fn(x):
        return (ag.max_pool(x, **options) ** 2).sum()

    ops_of(fn, x, grad=(0,))
    if options["kernel_size"] != 9:  # which has too many taps
        monkeypatch.delattr("pyconvops._cpu.max_pool_backward")
        graph.compile(fn, (0,))(x)
