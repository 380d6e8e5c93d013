"""Variables, and how gradients travel between them."""

import gc
import inspect
import tracemalloc
import weakref

import numpy as np
import pytest
from gradient_checks import assert_close, host, normal, normal_last

import pyconvops as co
from pyconvops import _cpu, graph
from pyconvops import autograd as ag
from pyconvops._ops.layers.layer import Pass


@pytest.fixture
def kernel_calls(monkeypatch):
    """The name of each call of a gradient kernel, and whether it accumulated."""
    calls = []

    conv_kernel, bias_backward = _cpu.conv_kernel, _cpu.bias_backward

    def spied_conv_kernel(problem, which, activation, accumulate, weights):
        kernel = conv_kernel(problem, which, activation, accumulate, weights)
        call = f"conv_{which.name.lower()}", accumulate
        return kernel if which == Pass.FORWARD else lambda *a: calls.append(call) or kernel(*a)

    def spied_bias_backward(*arguments):
        calls.append(("bias_backward", arguments[-1]))
        bias_backward(*arguments)

    monkeypatch.setattr(_cpu, "conv_kernel", spied_conv_kernel)
    monkeypatch.setattr(_cpu, "bias_backward", spied_bias_backward)
    return calls


def test_the_functions_have_the_array_functions_signatures():
    for name in set(ag.__all__) & set(co.__all__):
        ours, theirs = (
            [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
            for f in (getattr(ag, name), getattr(co, name))
        )
        assert [p for p in ours if p[0] != "mask_saturated"] == theirs[:-1]


@pytest.mark.any_device
def test_a_variable_shares_its_array(put):
    array = put(normal(2, 3, dtype=np.float32))
    x = ag.Variable(array)
    assert (x.data is array, x.shape, x.dtype, x.grad) == (True, (2, 3), np.float32, None)
    for result in (array + x, array - x, array * x, array / x, np.float32(2) * x):
        assert isinstance(result, ag.Variable)
        assert type(result.data) is type(array)


@pytest.mark.any_device
def test_gradients_add_up_over_branches_and_calls_in_place(put):
    x = ag.Variable(put(np.array([1.0, 2.0])))
    h = x * 3
    y = (h * x + h + x).sum()
    y.backward()
    first = x.grad
    assert host(first).tolist() == [10, 16]
    y.backward()
    assert x.grad is first
    assert host(first).tolist() == [20, 32]
    assert h.grad is None
    x.zero_grad()
    assert x.grad is None


def test_sums_are_made_by_the_kernels(kernel_calls):
    x, w = ag.Variable(normal(1, 2, 8)), ag.Variable(normal(2, 2, 3))
    y = ag.conv(x, w) + ag.conv(x, w, dilation=2, padding=1)
    y.backward(np.ones(y.shape))
    assert [accumulated for _, accumulated in kernel_calls] == [False, False, True, True]
    once = w.grad.copy()
    y.backward(np.ones(y.shape))
    assert [accumulated for _, accumulated in kernel_calls[4:]] == [True] * 4
    assert_close(w.grad, 2 * once)


def test_a_further_backward_allocates_no_weight_gradient():
    w = ag.Variable(normal(500, 500))
    y = ag.linear(normal(1, 500), w).sum()
    y.backward()
    tracemalloc.start()
    y.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < w.data.nbytes / 10


def test_only_the_gradients_that_are_needed_are_computed(kernel_calls):
    w, v, b = ag.Variable(normal(2, 2, 3)), ag.Variable(normal(2, 2, 2)), ag.Variable(normal(2))
    y = ag.conv(ag.conv(ag.relu(normal(1, 2, 8)), w), v, b)
    ag.grad(y, [v], np.ones(y.shape))
    assert [name for name, _ in kernel_calls] == ["conv_backward_weight"]
    y.backward(np.ones(y.shape))
    assert [name for name, _ in kernel_calls].count("conv_backward_input") == 1


def test_gradients_share_no_memory():
    a, b, gy = ag.Variable(normal(3)), ag.Variable(normal(3)), np.ones(3)
    for _ in range(2):
        (a + b + a.reshape(3)).backward(gy)
    assert (a.grad.tolist(), b.grad.tolist(), gy.tolist()) == ([4] * 3, [2] * 3, [1] * 3)
    (a + b).backward(a.grad)
    assert (a.grad.tolist(), b.grad.tolist()) == ([8] * 3, [6] * 3)
    ga, gb = ag.grad((a + b).sum(), [a, b])
    ga.data[:] = 5
    assert gb.data.tolist() == [1] * 3


@pytest.mark.any_device
@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda w, v: (w * w.grad).sum() + (w * w * w.grad).sum(), ([4, 12], [3, 4])),
        (lambda w, v: (w * w * w.grad[::-1]).sum(), ([5, 6], [3, 4])),
        (lambda w, v: (w * v.grad).sum() + (v * w.grad).sum(), ([4, 6], [4, 6])),
        (lambda w, v: (w * w * ag.Variable(w.grad)).sum(), ([3, 10], [3, 4])),
        (lambda w, v: ag.linear(w, w.grad[None]) + ag.linear(w, w.grad[None]), ([3, 6], [3, 4])),
    ],
)
def test_backward_reads_each_grad_as_it_was(loss, expected, put):
    w, v = (ag.Variable(put(np.array([1.0, 2.0]))) for _ in range(2))
    grads = w.grad, v.grad = put(np.array([1.0, 2.0])), put(np.array([3.0, 4.0]))
    loss(w, v).backward()
    assert w.grad is grads[0] and v.grad is grads[1]
    assert (host(w.grad).tolist(), host(v.grad).tolist()) == expected


def test_gy_may_be_a_view_of_a_grad_that_two_leaves_share():
    a, b = ag.Variable(np.zeros(2)), ag.Variable(np.zeros(2))
    a.grad = b.grad = np.array([1.0, 2.0])
    (a + b + a).backward(a.grad[::-1])
    assert a.grad.tolist() == [7, 5]


@pytest.mark.any_device
def test_the_gradients_of_a_complex_power(put):
    base, exponent = np.array([1 + 2j, 0, -1j]), np.array([0.5j, 2, 0])
    a, b = ag.Variable(put(base)), ag.Variable(put(exponent))
    ga, gb = ag.grad((a**b).sum(), [a, b])
    assert_close(ga, np.conj([0.5j * (1 + 2j) ** (0.5j - 1), 0, 0]))
    assert_close(gb, np.conj([(1 + 2j) ** 0.5j * np.log(1 + 2j), 0, np.log(-1j)]))


def test_the_gradient_of_integers_is_real():
    x = ag.Variable(np.array([1, 2]))
    (x * (2 + 3j)).sum().backward()
    assert_close(x.grad, np.array([2.0, 2.0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("step", [4, 8, -4])
def test_negation_at_the_strides_where_numpy_has_a_bug(dtype, step):
    wide = (100 * normal(2, 4, 512)).astype(dtype)
    for x in (wide[..., ::step], normal_last(2, abs(step), 64).astype(dtype)[:, :1]):
        assert_close(-ag.Variable(x), 0 - x)
        assert_close(graph.compile(lambda x: -(x * 2) + -x)(x), 0 - x * 2 - x)


def test_grad_leaves_grad_alone_and_gives_zeros_for_an_unused_input():
    x, unused = ag.Variable([3.0]), ag.Variable(np.ones((2, 2), np.float32))
    h = x * x
    y = (h * x).sum()
    gx, gh, gu, gy, again = ag.grad(y, [x, h, unused, y, x])
    assert [g.data.tolist() for g in (gx, gh, gy, again)] == [[27], [3], 1, [27]]
    assert_close(gu, np.zeros((2, 2), np.float32))
    assert x.grad is None
    assert ag.grad(gx, [x])[0].data == 0  # without create_graph it is a constant


@pytest.mark.parametrize("make", [normal, normal_last])
def test_the_gradient_of_a_sum_keeps_the_order_of_the_images(make):
    x = ag.Variable(make(2, 3, 6, 6))
    ag.avg_pool(ag.conv(x, normal(4, 3, 3, 3)), 2).sum().backward()
    assert x.grad.strides == x.data.strides


def test_a_gradient_penalty_trains_the_weights():
    x, w = ag.Variable(normal(1, 4)), ag.Variable(normal(1, 4, seed=1))
    (gx,) = ag.grad(ag.linear(x, w).sum(), [x], create_graph=True)
    (gx**2).sum().backward()
    assert_close(w.grad, 2 * w.data)


def test_a_long_chain():
    x = y = ag.Variable(np.array(1.0))
    for _ in range(10_000):
        y = y * 1.0001
    y.backward()
    assert x.grad == pytest.approx(1.0001**10_000)


def test_shared_nodes_are_visited_once():
    x = y = ag.Variable(np.array(1.0))
    for _ in range(100):
        y = y + y
    y.backward()
    assert x.grad == 2.0**100


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_graph_lives_as_long_as_its_result_without_the_collector(create_graph):
    w = ag.Variable(normal(2, 2, 3))
    gc.disable()
    try:
        hidden = ag.conv(normal(1, 2, 8), w, activation="tanh")
        watched, y = weakref.ref(hidden.data), ag.sigmoid(hidden).sum()
        y.backward()
        gradients = ag.grad(y, [w], create_graph=create_graph)
        del hidden
        assert watched() is not None
        del y
        assert (watched() is not None) == create_graph
        del gradients
        assert watched() is None
    finally:
        gc.enable()


def test_results_of_constants_keep_nothing_alive():
    hidden = ag.relu(normal(3))
    watched, result = weakref.ref(hidden.data), hidden + 1
    del hidden
    assert watched() is None
    result.sum().backward()


def test_data_that_is_replaced_cannot_reach_a_kernel():
    x, w = ag.Variable(normal(1, 2, 8)), ag.Variable(normal(2, 2, 3))
    y = ag.conv(x, w).sum()
    w.data = normal(1, 2, 4)
    with pytest.raises(co.ShapeError, match=r"w has shape \(1, 2, 4\)"):
        y.backward()


X = ag.Variable(normal(2, 3))


def _backward_into(grad):
    x = ag.Variable(normal(2, 3))
    x.grad = grad
    x.sum().backward()


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "data has dtype <U1", lambda: ag.Variable(["a"])),
        (TypeError, "masked", lambda: ag.Variable(np.ma.zeros(2))),
        (co.ShapeError, r"\(2, 3\) is not a scalar", lambda: X.backward()),
        (co.ShapeError, r"gy has shape \(3,\)", lambda: X.backward(np.ones(3))),
        (co.ShapeError, r"grad has shape \(3,\)", lambda: _backward_into(np.ones(3))),
        (TypeError, "y must be a Variable", lambda: ag.grad(1.0, [X])),
        (TypeError, "xs must be a list", lambda: ag.grad(X.sum(), X)),
        (TypeError, r"xs\[0\] must be a Variable", lambda: ag.grad(X.sum(), [X.data])),
        (ValueError, "constants alone", lambda: ag.grad(X.sum(), [ag.relu(X.data)])),
        (co.ShapeError, "cannot broadcast", lambda: X + np.ones(2)),
        (TypeError, "must be an array", lambda: X + None),
        (TypeError, "ints, slices", lambda: X[[0, 1]]),
        (IndexError, "out of bounds", lambda: X[2]),
        (co.ShapeError, "cannot reshape", lambda: X.reshape(4, -1)),
        (co.ShapeError, "every axis", lambda: X.transpose(0)),
        (ValueError, "out of bounds", lambda: X.sum(2)),
        (co.ShapeError, "twice", lambda: X.mean((1, -1))),
        (TypeError, r"use its \.data", lambda: X > 0),
        (TypeError, r"use its \.data", lambda: np.stack([X, X])),
        (co.ShapeError, "only along axis 0", lambda: ag.concatenate([X, X.transpose()])),
        (co.ShapeError, "at least one", lambda: ag.concatenate([])),
        (ValueError, r"labels\[1\] is 3", lambda: ag.softmax_cross_entropy(X, [0, 3])),
        (ValueError, r"labels\[0\] is -1", lambda: ag.softmax_cross_entropy(X, [-1, 0])),
        (TypeError, "labels must hold integers", lambda: ag.softmax_cross_entropy(X, [0.0, 1.0])),
        (co.ShapeError, "labels has shape", lambda: ag.softmax_cross_entropy(X, [0])),
        (co.ShapeError, "b has shape", lambda: ag.linear(X, X, np.ones(3))),
        (ValueError, "slope", lambda: ag.leaky_relu(X, -1)),
        (TypeError, "real numbers", lambda: ag.relu(X * 1j)),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.any_device
def test_nothing_is_moved_between_devices(put):
    x = put(normal(2, 3))
    if isinstance(x, np.ndarray):
        pytest.skip("needs --cupy")
    for fn in (ag.linear, lambda a, b: a * b, lambda a, b: ag.concatenate([a, b])):
        with pytest.raises(TypeError, match="move one of them"):
            fn(ag.Variable(x), normal(2, 3))
