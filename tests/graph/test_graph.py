"""Compiled functions, as their callers see them."""

import gc
import pickle
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from gradient_checks import (
    assert_as_eager,
    assert_close,
    eager,
    flat,
    host,
    normal,
    normal_last,
    overwrite,
)
from layer_strategies import FLOATS, LAYOUTS

import pyconvops as co
from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops.graph._compile import MAX_PLANS

W = normal(8, 8, 3, 3) / 8


def classifier(x, w, v, labels):
    hidden = ag.max_pool(ag.conv(x, w, padding=1, activation="relu"), 2)
    return ag.softmax_cross_entropy(ag.linear(hidden, v), labels)


def classifier_arguments(dtype=np.float64):
    arrays = normal(3, 8, 6, 6), W, normal(5, 72) / 8
    return [*(array.astype(dtype) for array in arrays), np.array([4, 0, 2])]


def network(x):
    for _ in range(3):
        x = ag.relu(ag.conv(x, W, padding=1) + x)
    return x


class Counted:
    def __init__(self, fn):
        self.fn, self.traces = fn, 0

    def __call__(self, *args, **kwargs):
        self.traces += 1
        return self.fn(*args, **kwargs)


@pytest.mark.any_device
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_training_step(dtype, put):
    arrays = [put(array) for array in classifier_arguments(dtype)]
    step = graph.compile(classifier, grad=(1, 2))
    loss, (gw, gv) = step(*arrays)
    assert (loss.shape, gw.shape, gv.shape) == ((), W.shape, (5, 72))
    assert_as_eager(step, classifier, arrays, (1, 2))
    assert "conv_backward_input" not in step.plan(*arrays).ops


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arguments_in_any_layout_are_left_alone(layout):
    arrays = [LAYOUTS[layout](array) for array in classifier_arguments()]
    before = [array.copy() for array in arrays]
    assert_as_eager(graph.compile(classifier, (0, 1, 2)), classifier, arrays, (0, 1, 2))
    assert_as_eager(graph.compile(network), network, arrays[:1])
    assert all(map(np.array_equal, arrays, before))


def test_it_is_traced_once_for_each_kind_of_call():
    fn = Counted(lambda x, option=None: x * 2)
    compiled, x = graph.compile(fn), normal(2, 3, 4)
    options = [1, 1.0, True, 0.0, -0.0, float("nan"), (1,), (True,), "1", np.float32(1)]
    for _ in range(2):
        for array in (x.copy(), x[:1], x.astype(np.float32), normal_last(2, 3, 4), x[:, ::-1]):
            assert_close(compiled(array), array * 2)
        for option in options:
            compiled(x, option)
        compiled(x, option=x)
        compiled.plan(ag.Variable(x))
        assert fn.traces == 5 + len(options) + 1


def test_other_arguments_steer_the_trace():
    compiled = graph.compile(lambda x, times, *, scale: x * scale if times else -x)
    assert compiled(np.ones(1), 1, scale=3) == 3
    assert compiled(np.ones(1), 1, scale=np.array(4)) == 4
    assert compiled(np.ones(1), 0, scale=3) == -1


def test_keywords_keep_their_order():
    compiled = graph.compile(lambda **parts: ag.concatenate(list(parts.values())))
    one, two = np.array([1.0]), np.array([2.0])
    assert compiled(b=one, a=two).tolist() == [1, 2]
    assert compiled(a=two, b=one).tolist() == [2, 1]
    assert compiled(self=two, fn=one).tolist() == [2, 1]


@pytest.mark.any_device
@pytest.mark.parametrize("makes", list(product([normal, normal_last], repeat=4)))
def test_a_sum_of_gradients_has_the_eager_order(makes, put):
    x, a, b, c = (put(make(2, 3, 4, seed=seed)) for seed, make in enumerate(makes))

    def fn(x):
        return (x * a).sum() + (x * b).sum() + (x * x * c).mean() + (x * c).sum()

    assert_as_eager(graph.compile(fn, grad=(0,)), fn, [x], (0,))


def test_the_plans_used_longest_ago_are_dropped():
    fn = Counted(lambda x: x + 1)
    compiled = graph.compile(fn)
    old = weakref.ref(compiled.plan(np.ones(2)))
    for n in range(3, 3 * MAX_PLANS):
        compiled(np.ones(1)), compiled(np.ones(n))
    assert fn.traces == 3 * MAX_PLANS - 1
    assert old() is None


@pytest.mark.any_device
def test_results_are_the_caller_s_own(put):
    constant = put(normal(4))

    def fn(x):
        y = x * 2
        return x, x[1:], constant, y, y, x * 2, y.reshape(2, 2), y[::2], (x + 1).reshape(2, 2)

    compiled, x = graph.compile(fn), put(normal(4, seed=1))
    results = [*compiled(x), *compiled(x), x, constant]
    for i, result in enumerate(results):
        overwrite(result, i)
    assert all((host(result) == i).all() for i, result in enumerate(results))


def test_gradients_of_unused_and_repeated_arguments():
    step = graph.compile(lambda a, b, c: (a * b).sum(), grad=(2, 0, 0, 1))
    x = normal(3)
    _, (gc_, ga, again, gb) = step(x, x, np.ones((2, 2), np.float32))
    assert_close(gc_, np.zeros((2, 2), np.float32))
    assert all(map(np.array_equal, (ga, again, gb), [x] * 3))
    assert not np.shares_memory(ga, again)


def test_gradients_and_compiled_functions_inside_a_trace():
    def penalty(x, w):
        (gx,) = ag.grad(ag.conv(x, w, activation="tanh").sum(), [x], create_graph=True)
        return (gx**2).mean()

    arrays, step = [normal(2, 8, 5, 5), W], graph.compile(penalty, grad=(1,))
    assert_as_eager(step, penalty, arrays, (1,))

    update = graph.compile(lambda x, w: w - 0.1 * step(x, w)[1][0])
    assert_close(update(*arrays), W - 0.1 * eager(penalty, arrays, (1,))[1])


@pytest.mark.any_device
def test_ctc_with_labels_as_arguments_on_the_host(put):
    def fn(logits, labels, lengths):
        return ag.ctc_loss(logits.transpose(1, 0, 2), labels[:, :2], None, lengths - 1).mean()

    step, logits = graph.compile(fn, grad=(0,)), put(normal(2, 7, 4))
    for labels in ([[1, 2, 0], [3, 3, 0]], [[2, 1, 0], [1, 0, 0]]):
        arrays = [logits, np.array(labels), np.array([3, 2])]
        assert_as_eager(step, fn, arrays, (0,))
    with pytest.raises(ValueError, match="labels"):
        step(logits, np.zeros((2, 3), int), np.array([3, 2]))
    assert_as_eager(step, fn, arrays, (0,))


def test_integer_complex_and_packed_operands():
    image, packed = np.full((1, 8, 4, 4), 200, np.uint8), co.pack_log_weights(normal(3, 32))

    def fn(image, z):
        hidden = ag.conv(image, W.astype(np.float32), activation="tanh")
        return ag.quantized_linear(hidden, packed), ag.conv(z, W) * 2j + 1, ag.max_pool(image, 2)

    assert_as_eager(graph.compile(fn), fn, [image, normal(1, 8, 4, 4) * 1j])


@pytest.mark.any_device
def test_an_empty_batch(put):
    x, *others, labels = classifier_arguments()
    _, gradients = graph.compile(classifier, (0, 1))(*map(put, [x[:0], *others, labels[:0]]))
    assert_close(gradients[0], x[:0])
    assert_close(gradients[1], np.zeros_like(W))


def test_a_long_chain():
    def fn(x):
        for _ in range(3000):
            x = x * 1.0001
        return x.sum()

    _, (gx,) = graph.compile(fn, grad=(0,))(np.ones(2))
    assert_close(gx, np.full(2, 1.0001**3000))


def test_many_threads_at_once():
    fn, threads = Counted(network), 6
    compiled, barrier = graph.compile(fn), threading.Barrier(threads)
    images = [normal(1, 8, 12 + i % 2, 12, seed=i) for i in range(threads)]

    def work(image):
        barrier.wait()
        return [compiled(image) for _ in range(20)]

    with ThreadPoolExecutor(threads) as pool:
        for image, results in zip(images, pool.map(work, images), strict=True):
            assert_close(results[0], network(image))
            assert all(np.array_equal(result, results[0]) for result in results)
    assert fn.traces == 2


def test_a_call_allocates_only_its_results_and_keeps_no_argument():
    compiled, x = graph.compile(network), normal(4, 8, 32, 32)
    compiled(x)
    tracemalloc.start()
    y = compiled(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * y.nbytes
    gc.disable()
    try:
        watched = [weakref.ref(x), weakref.ref(y), weakref.ref(compiled.plan(x))]
        del x, y
        assert [reference() is None for reference in watched] == [True, True, False]
        del compiled
        assert watched[2]() is None
    finally:
        gc.enable()


def test_it_can_be_sent_to_another_process():
    step, arrays = graph.compile(classifier, grad=(1,)), classifier_arguments()
    expected = flat(step(*arrays))
    assert all(map(np.array_equal, flat(pickle.loads(pickle.dumps(step))(*arrays)), expected))


def test_a_plan_describes_itself():
    plan = graph.compile(network).plan(normal_last(1, 8, 4, 4))
    assert plan.ops.count("conv+add+relu") == 3
    header, *rows, footer = str(plan).splitlines()
    assert [row.split()[1] for row in rows] == plan.ops
    assert "operands" in header and f"{plan.arena_bytes:,} bytes" in footer
    drawing = plan.to_dot()
    assert drawing.startswith("digraph") and drawing.count("conv+add+relu") == 3
    assert drawing.count("->") >= 9


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x if x.sum() else -x,
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x if x[0] == 0 else -x,
        lambda x: x if x[0] != x[1] else -x,
        lambda x: x * float(x[0]),
        lambda x: [x][int(x[0])],
        lambda x: [x for _ in range(x[0])],
        lambda x: x.data,
        np.asarray,
        co.log_quantize,
    ],
)
def test_control_flow_on_a_traced_value(fn):
    with pytest.raises(TypeError, match=r"a traced value.*control flow"):
        graph.compile(fn)(np.zeros(2))


def test_a_traced_value_cannot_outlive_its_trace():
    kept = []
    compiled = graph.compile(lambda x: kept.append(x) or x + kept[0])
    compiled(np.ones(1))
    with pytest.raises(ValueError, match="kept from another call"):
        compiled(np.ones(2))


X = np.ones(3)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "fn must be callable", lambda: graph.compile(3)),
        (TypeError, "grad must be a tuple", lambda: graph.compile(abs, grad=1)),
        (ValueError, r"from 0 up, got \(-1,\)", lambda: graph.compile(abs, grad=(-1,))),
        (ValueError, "names argument 1", lambda: graph.compile(ag.relu, (1,))(X)),
        (TypeError, "not an array: 0.5", lambda: graph.compile(ag.leaky_relu, (1,))(X, 0.5)),
        (co.ShapeError, r"has shape \(3,\)", lambda: graph.compile(ag.relu, (0,))(X)),
        (co.ShapeError, "2 values", lambda: graph.compile(lambda x: (x, x), (0,))(X)),
        (TypeError, "argument 0 must be an array or hashable", lambda: graph.compile(abs)({1})),
        (
            TypeError,
            "argument 0 holds an array",
            lambda: graph.compile(abs)(frozenset([ag.Variable(X)])),
        ),
        (TypeError, "result of fn must be an array", lambda: graph.compile(lambda x: None)(X)),
        (TypeError, "masked", lambda: graph.compile(ag.relu)(np.ma.ones(2))),
        (TypeError, "backward", lambda: graph.compile(lambda x: x.sum().backward())(X)),
        (co.ShapeError, "x has shape", lambda: graph.compile(network).plan(X)),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()
