"""A new size takes over the rewrites of an earlier trace, but only where they hold for it."""

import gc
import weakref

import numpy as np
import pytest
from gradient_checks import assert_as_eager, normal, normal_last
from hypothesis import given
from hypothesis import strategies as st

from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops.graph import _programs

W, DEPTHWISE, SCALE = normal(4, 4, 3, 3), normal(4, 1, 3, 3), normal(4, 1, 1)
LARGE = normal(4, 300, 11, 11) / 100  # over 1 MiB


def network(x):
    y = ag.relu(ag.conv(x, W, padding="same", stride=2) * SCALE + SCALE)
    y = y * ag.sigmoid(ag.conv(y.mean((2, 3), keepdims=True), W[..., :1, :1]))
    y = ag.layer_norm(ag.conv(ag.pad(y, 1, mode="reflect"), DEPTHWISE, groups=4) + y, axis=1)
    y = ag.concatenate([ag.resize(ag.max_pool(y, 2), x.shape[2:]), ag.conv(x, W, padding=1)], 1)
    return y[:, :, 1:], y.reshape(len(x), 8, -1).mean(2)


@pytest.fixture
def optimized(monkeypatch):
    """A list with an entry for each graph that the rewrites have run on."""
    graphs, optimize = [], _programs.optimize
    monkeypatch.setattr(_programs, "optimize", lambda *a: graphs.append(a[0]) or optimize(*a))
    return graphs


@pytest.mark.parametrize("make", [normal, normal_last])
def test_similar_sizes_are_not_optimized_again(make, optimized):
    compiled = graph.compile(network)
    for shape in (2, 12, 13), (2, 12, 16), (3, 11, 11), (2, 17, 10):
        assert_as_eager(compiled, network, [make(shape[0], 4, *shape[1:])])
    assert len(optimized) == 1
    assert_as_eager(compiled, network, [make(2, 4, 40, 40)])
    assert len(optimized) == 2


# In each, the width changes more than sizes.
TRAPS = {
    "a branch": lambda x, v: (ag.relu if x.shape[3] % 2 else ag.tanh)(ag.conv(x, W)),
    "an option": lambda x, v: ag.conv(x, W, activation="relu" if x.shape[3] % 2 else None),
    "a stride": lambda x, v: ag.conv(x, W, stride=1 + x.shape[3] % 2) + 1,
    "a number": lambda x, v: ag.conv(x, W) / x.shape[3],
    "small weights": lambda x, v: ag.conv(x, W * x.shape[3]),
    "large weights": lambda x, v: ag.deconv(x, LARGE * x.shape[3]),
    "one of two": lambda x, v: ag.deconv(x, LARGE[:, :, :: 1 if x.shape[3] % 2 else -1]),
    "a resized constant": lambda x, v: x + ag.resize(ag.Variable(W[:1]), x.shape[2:]),
    "a slice that was whole": lambda x, v: ag.relu(x[..., :6]),
    "a reversal": lambda x, v: ag.relu(x[..., :: 1 if x.shape[3] % 2 else -1]),
    "equal slices": lambda x, v: ag.tanh(x[..., 1:3]) + ag.tanh(x[..., x.shape[3] % 2 :][..., :2]),
    "a residual that is broadcast": lambda x, v: ag.conv(x, W, padding=1) + v,
    "an order of operands": lambda x, v: x - ag.relu(x) if x.shape[3] % 2 else ag.relu(x) - x,
    "an order of results": lambda x, v: (-x, ag.relu(x))[:: 1 if x.shape[3] % 2 else -1],
    "a transposition": lambda x, v: ag.conv(x, W).transpose(0, 1, 3, 2).reshape(-1) * 2,
}


@pytest.mark.parametrize("fn", TRAPS.values(), ids=TRAPS)
@given(
    st.lists(st.tuples(st.integers(4, 8), st.booleans()), min_size=2, max_size=4),
    st.sampled_from([normal, normal_last]),
)
def test_a_trace_that_differs_in_more_gets_its_own_rewrites(fn, calls, make):
    compiled = graph.compile(fn)
    for width, is_full in calls:
        x = make(1, 4, 6, width)
        assert_as_eager(compiled, fn, [x, make(1, 4, 6, width if is_full else 1, seed=1)])


def test_a_small_array_that_each_trace_fills_anew():
    buffer = np.zeros((4, 1, 1))

    def fn(x):
        buffer[...] = x.shape[3]
        return ag.conv(x, W) * buffer

    compiled = graph.compile(fn)
    for width in 6, 7, 6, 8:
        assert_as_eager(compiled, fn, [normal(1, 4, 6, width)])


def test_a_template_holds_no_large_constant_that_fn_computed():
    w, made = normal(64, 64, 9, 9), []

    def fn(x):
        made.append(weakref.ref(doubled := w * 2))
        return ag.conv(x, doubled, padding=4, algorithm="direct")

    compiled = graph.compile(fn)
    for width in range(4, 9):
        compiled(normal(1, 64, 4, width))
    gc.collect()
    assert sum(reference() is not None for reference in made) == 1
