"""What a compiled function uses besides its arguments: Variables, arrays, compiled functions."""

import copy
import functools

import numpy as np
import pytest
from gradient_checks import assert_as_eager, assert_close, host, normal, normal_last, overwrite

from pyconvops import autograd as ag
from pyconvops import graph

any_device = pytest.mark.any_device
X, W = normal(2, 4, 6, 6), normal(4, 4, 3, 3)


def counting(fn, traces):
    return lambda *args: traces.append(None) or fn(*args)


# Uses of a closed-over Variable that are traced, so that new values need no new trace.
TRACED_USES = {
    "as weights": lambda x, w: ag.conv(x, w),
    "under a scale": lambda x, w: ag.relu(ag.conv(x, w) * 3 + 1),
    "with constants alone": lambda x, w: ag.conv(x, ag.tanh(w * 2)[..., ::-1]) + w.sum(),
    "as the result": lambda x, w: w,
    "without the argument": lambda x, w: (w[0] + 1, w.transpose()),
    "in a new leaf": lambda x, w: ag.conv(x, ag.Variable(w)),
    "in a gradient": lambda x, w: ag.grad((ag.conv(x, w) ** 2).sum(), [w])[0],
    "in a gradient of its own": lambda x, w: x.sum() * ag.grad((w * w * w).sum(), [w])[0],
    "by its shape": lambda x, w: x * len(w) * w.dtype.itemsize,
    "in a list": lambda x, w: x * [ag.Variable(1.0), w].index(w) + w.sum(),
}
USES_BY_PYTHON = {
    "as an array": lambda x, w: ag.conv(x, w.data),
    "as a number": lambda x, w: x * float((w * w).mean()),
    "in a condition": lambda x, w: x if float(w[0, 0, 0, 0]) > 0 else -x,
    "in a shallow copy": lambda x, w: ag.conv(x, copy.copy(w)),
    "in a comparison": lambda x, w: x * (w * 2 == w) + w.sum(),
    "in a nested call": lambda x, w: x * float(host(graph.compile(ag.tanh)(w)).max()),
}


@any_device
@pytest.mark.parametrize("use", TRACED_USES | USES_BY_PYTHON)
def test_a_variable_is_read_at_every_call(use, put):
    w, x, traces = ag.Variable(put(W.copy())), put(X), []

    def fn(x):
        return (TRACED_USES | USES_BY_PYTHON)[use](x, w)

    compiled = graph.compile(counting(fn, traces))
    assert_as_eager(compiled, fn, [x])
    assert_as_eager(compiled, fn, [x])
    assert len(traces) == 1
    overwrite(w.data, put(-2 * W))
    assert_as_eager(compiled, fn, [x])
    w.data = put(W + 1)
    assert_as_eager(compiled, fn, [x])
    assert len(traces) == (1 if use in TRACED_USES else 3)
    for other in (normal(5, 4, 2, 2), W.astype(np.float32), normal_last(*W.shape), W[::-1]):
        w.data = put(other)
        assert_as_eager(compiled, fn, [x])


def test_large_and_byte_swapped_variables():
    for array in (normal(600, 600), normal(3, 600).astype(">f8")):
        w, x = ag.Variable(array), normal(2, 600)
        traced = graph.compile(lambda x, w=w: ag.linear(x, w))
        seen = graph.compile(lambda x, w=w: ag.linear(x, w.data))
        for _ in range(2):
            assert_close(traced(x), x @ array.T)
            assert_close(seen(x), x @ array.T)
            array[-1, -1] += 1


def test_a_result_from_outside_stands_for_its_data():
    scale = ag.Variable(np.array([1.0, 2.0])) * 2
    compiled = graph.compile(lambda x: x * scale)
    assert compiled(np.ones(2)).tolist() == [2, 4]
    scale.data[0] = 5
    assert compiled(np.ones(2)).tolist() == [5, 4]


def test_a_grad_is_read_at_every_call():
    w = ag.Variable(np.array([1.0, 2.0]))
    update = graph.compile(lambda rate: w if w.grad is None else w - rate * w.grad)
    for expected in ([1, 2], [0.5, 1.5], [0, 1]):
        assert update(np.array(0.5)).tolist() == expected
        w.sum().backward()


def test_labels_in_a_variable():
    labels, logits = ag.Variable(np.array([[1, 2]])), normal(5, 1, 4)

    def fn(logits):
        return ag.ctc_loss(logits, labels)

    compiled = graph.compile(fn)
    for _ in range(2):
        assert_as_eager(compiled, fn, [logits])
        labels.data[0, 0] = 3


def test_parameters_that_the_first_call_makes():
    parameters = {}

    def fn(x):
        if not parameters:
            parameters["w"] = ag.Variable(np.ones(x.shape))
        return x * parameters["w"]

    compiled = graph.compile(fn)
    assert compiled(np.array([2.0])) == 2
    parameters["w"].data += 2
    assert compiled(np.array([2.0])) == 6


@pytest.mark.parametrize("is_empty", [lambda w: not len(w), lambda w: not w.data.size])
def test_a_parameter_that_the_first_call_shapes(is_empty):
    w = ag.Variable(np.empty(0))

    def fn(x):
        if is_empty(w):
            w.data = np.full(x.shape, 2.0)
        return x * w

    compiled = graph.compile(fn)
    assert compiled(np.array([3.0])) == 6
    w.data += 1
    assert compiled(np.array([3.0])) == 9


@any_device
def test_a_value_that_the_first_call_caches(put):
    w = ag.Variable(put(np.array([2.0])))
    tripled = functools.cache(lambda: (3 * w)[None])
    compiled = graph.compile(lambda x: x * tripled())
    assert [host(compiled(put(np.ones(n)))).tolist() for n in (1, 2)] == [[[6]], [[6, 6]]]
    assert host(tripled().data) == 6
    assert host(ag.grad(tripled(), [w])[0].data) == 3


def test_keeping_a_value_does_not_tie_the_trace_to_it():
    w, kept, traces = ag.Variable(np.array([2.0])), [], []
    compiled = graph.compile(counting(lambda x: kept.append(3 * w) or x * kept[-1], traces))
    assert (compiled(np.ones(1)), kept[-1].data) == (6, 6)
    traces.clear()
    w.data += 1
    assert (compiled(np.ones(1)), traces) == (9, [])


def test_writing_into_a_result_reaches_its_views():
    w = ag.Variable(np.array([2.0, 3.0]))

    def fn(x):
        doubled = 2 * w
        before, first, second = x * doubled, doubled[:1], doubled[1:]
        first.data[0] = 7
        doubled.data[1] = 8
        return ag.concatenate([before, x * doubled, first, second])

    assert graph.compile(fn)(np.ones(2)).tolist() == [4, 6, 7, 8, 7, 8]


def test_a_deep_copy_is_the_function_s_own():
    w = ag.Variable(np.array([2.0]))

    def fn(x):
        twin = copy.deepcopy(w)
        twin.data += 1
        return x * twin * w

    compiled = graph.compile(fn)
    assert compiled(np.ones(1)) == 6
    w.data += 1
    assert compiled(np.ones(1)) == 12


def test_a_grad_need_not_be_an_array():
    w = ag.Variable(np.ones(1))
    compiled = graph.compile(lambda x: x * w.grad)
    for w.grad in (3.0, ag.Variable(np.array([3.0])), np.array([3.0])):
        assert compiled(np.ones(1)) == 3


def test_a_variable_of_the_function_s_own_is_a_constant():
    def fn(x):
        v = ag.Variable(np.array([1.0, 2.0]))
        (v * v).sum().backward()
        return x * v.grad * float(v.sum())

    traces = []
    assert graph.compile(counting(fn, traces))(np.ones(2)).tolist() == [6, 12]
    assert len(traces) == 1


def test_a_variable_may_stand_for_an_argument_for_a_while():
    w = ag.Variable(np.array([1.0]))

    def fn(x, other):
        original, w.data = w.data, other
        y = x * w
        w.data = original
        return y + w

    assert graph.compile(fn)(np.array([2.0]), np.array([3.0])) == 7


def test_no_gradient_flows_out_of_a_call():
    w, x = ag.Variable(np.array([2.0])), ag.Variable(np.array([3.0]))
    y = graph.compile(lambda x: x * w)(x)
    assert type(y) is np.ndarray
    (y * x).sum().backward()
    assert (x.grad, w.grad) == (6, None)


def _assign(x, w):
    w.data = w - x


def _scale(x, w):
    w.data *= 2


def _fill(x, w):
    w.data[0] = 7


@pytest.mark.parametrize("change", [_assign, _scale, _fill])
def test_a_variable_cannot_be_changed(change):
    w = ag.Variable(array := np.ones(2))
    with pytest.raises(ValueError, match=r"changed the data of a Variable of shape \(2,\)"):
        graph.compile(lambda x: change(x, w) or x * w)(np.ones(2))
    assert w.data is array


def test_a_variable_cannot_be_reshaped_after_its_use():
    w = ag.Variable(array := np.ones(2))

    def fn(x):
        y = x * w
        w.data = np.ones(1)
        return y

    with pytest.raises(ValueError, match="changed the data of a Variable"):
        graph.compile(fn)(np.ones(2))
    assert w.data is array


def test_backward_into_a_closed_over_variable_is_refused():
    w = ag.Variable(np.ones(2))
    with pytest.raises(TypeError, match="backward"):
        graph.compile(lambda x: (w * w).sum().backward() or x)(np.ones(2))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, a: x * a,
        lambda x, a: x * a[::-1],
        lambda x, a: x * a[:1],
        lambda x, a: x * np.broadcast_to(a, (2**20, 3)),
        lambda x, a: x * ag.Variable(a).reshape(1, 3),
        lambda x, a: ag.linear(x, a[None]),
        lambda x, a: ag.concatenate([x, a]),
        lambda x, a: graph.compile(lambda x, a: x * a)(x, a),
    ],
)
@pytest.mark.parametrize("is_restored", [False, True])
def test_an_array_that_changes_after_its_use_is_refused(use, is_restored):
    def fn(x):
        array = np.ones(3)
        first = use(x, array)
        array[0] = 2
        second = use(x, array)
        array[0] = 1 if is_restored else 2
        return first, second

    with pytest.raises(ValueError, match=r"fn changed an array of shape \(.*give the op a copy"):
        graph.compile(fn)(np.ones(3))


@any_device
def test_an_array_of_one_megabyte_is_watched(put):
    array = put(np.zeros(2**20, np.uint8))

    def fn(x):
        y = x + array
        overwrite(array[-1:], 1)
        return y

    with pytest.raises(ValueError, match="fn changed an array"):
        graph.compile(fn)(put(np.ones(1)))


def test_parts_of_an_array_may_be_filled_one_after_another():
    def fn(x):
        rows, total = np.full((3, 3), np.nan), 0
        for i, row in enumerate(rows):
            row[:] = np.arange(3) == i
            total = total + x * row
        return total

    assert graph.compile(fn)(np.array([1.0, 2.0, 3.0])).tolist() == [1, 2, 3]


def test_a_later_trace_may_use_the_same_buffer():
    buffer = np.empty(2)

    def fn(x, factor):
        buffer[:] = factor
        return x * buffer

    compiled = graph.compile(fn)
    assert [compiled(np.ones(2), factor)[0] for factor in (2, 3, 2)] == [2, 3, 2]


@pytest.mark.parametrize("make", [list, np.array])
def test_labels_that_change_after_their_use(make):
    def fn(logits):
        labels = make([[1, 2]])
        first = ag.ctc_loss(logits, labels)
        labels[0][0] = 3
        return first, ag.ctc_loss(logits, labels)

    assert_as_eager(graph.compile(fn), fn, [normal(5, 1, 4)])


cube = graph.compile(lambda a: (a**3).sum(), grad=(0,))
product = graph.compile(lambda a, b: (a * b * b).sum(), grad=(0, 1))


@any_device
@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda a: cube(a)[0], [3, 12]),
        (lambda a: cube(2 * a)[0], [24, 96]),
        (lambda a: cube(a)[1][0].sum(), [6, 12]),
        (lambda a: cube(a - 0.5 * cube(a)[1][0])[0], [-1.5, -240]),
        (lambda a: graph.compile(lambda b: cube(b)[1][0].sum(), (0,))(a)[1][0].sum(), [6, 6]),
        (lambda a: product(a, a)[0], [3, 12]),
        (lambda a: product(a, a)[1][0].sum(), [2, 4]),
        (lambda a: product(a, 3 * a)[1][0].sum(), [18, 36]),
        (lambda a: graph.compile(lambda: a * a)().sum(), [2, 4]),
        (lambda a: graph.compile(lambda *, b: b * b)(b=a).sum(), [2, 4]),
    ],
)
def test_gradients_flow_through_a_nested_function(fn, expected, put):
    _, (gradient,) = graph.compile(fn, grad=(0,))(put(np.array([1.0, 2.0])))
    assert host(gradient).tolist() == expected


def test_a_nested_function_reads_its_variables_too():
    w, ones = ag.Variable(np.array([2.0])), np.ones(1)
    inner, square = graph.compile(lambda a: a * w), graph.compile(lambda a: a * a)
    outer = graph.compile(lambda x: x + inner(ones) + square(w))
    assert (inner(ones), outer(ones)) == (2, 7)
    w.data += 1
    assert (inner(ones), outer(ones)) == (3, 13)


def test_a_nested_function_gives_arrays_for_constants():
    compiled = graph.compile(lambda x: x * np.sqrt(cube(np.array([3.0]))[1][0] - 2))
    assert compiled(np.ones(1)) == 5


def test_a_nested_function_gives_arrays_where_no_argument_has_a_part():
    w = ag.Variable(np.array([4.0]))
    inner = graph.compile(lambda a: a * w)
    for operand in (np.array([4.0]), w):
        w.data[0] = 4
        outer = graph.compile(
            lambda x, a=operand: x * np.sqrt(inner(a)) + inner(ag.Variable(0)).max()
        )
        assert outer(np.ones(1)) == 4
        w.data[0] = 9
        assert outer(np.ones(1)) == (9 if operand is w else 6)


def test_a_failed_trace_leaves_variables_eager():
    w = ag.Variable(np.ones(2))
    with pytest.raises(ZeroDivisionError):
        graph.compile(lambda x: x * w + 1 // 0)(np.ones(2))
    assert repr(w * 2) == "Variable(array([2., 2.]))"
