"""A call like an earlier one skips Python's checks, and may get an earlier result's memory."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layer_reference import assert_matches
from layer_strategies import EXAMPLES, FLOATS, example_operands, layers, operands
from numpy.testing import assert_array_equal

import pyconvops as co
from pyconvops._functions import dispatch


def passes(layer, x, w, b, gy):
    yield lambda **options: layer.run(x, w, b, activation=("leaky_relu", 0.5), **options)
    if layer.name != "linear":
        yield lambda **options: layer.call("_backward_input", gy, w, x.shape, **options)
        yield lambda **options: layer.call("_backward_weight", gy, x, w.shape, **options)


@given(layers(), st.data())
def test_the_second_call_is_like_the_first(layer, data):
    for number, call in enumerate(passes(layer, *data.draw(operands(layer, FLOATS[:3])))):
        first, second = call(), call()
        assert (first.dtype, first.strides) == (second.dtype, second.strides)
        assert_array_equal(first, second)
        options = {"accumulate": True} if number else {}
        outs = [np.ones_like(first) for _ in range(2)]
        assert all(call(out=out, **options) is out for out in outs)
        assert_array_equal(*outs)


@pytest.mark.parametrize("layer", EXAMPLES[:2], ids=lambda layer: layer.name)
def test_the_second_call_is_not_checked_again(layer, monkeypatch):
    x, w, b, gy = example_operands(layer)
    calls = [*passes(layer, x, w, b, gy), lambda: layer.call("_backward", gy, x, w).w]
    for _ in range(2):  # the table of known calls may fill up and be cleared on the way
        expected = [call() for call in calls]
    monkeypatch.setattr(dispatch, "as_operands", None)
    for call, result in zip(calls, expected, strict=True):
        assert_array_equal(call(), result)


def test_what_shapes_do_not_tell_is_checked_every_time():
    x, w, b, y = example_operands(layer := EXAMPLES[0])
    expected = layer.forward(x, w, b)
    layer.run(x, w, b, out=y)
    assert_matches(layer.run(x, w, b, out=x), expected, tolerance=5e-5)
    y.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        layer.run(x, w, b, out=y)
    with pytest.raises(TypeError, match="masked"):
        layer.run(np.ma.array(x), w, b)


def test_an_array_of_options_is_read_every_time():
    x, w = np.ones((1, 1, 8)), np.ones((1, 1, 1))
    assert [co.conv(x, w, stride=np.array([s])).shape[2] for s in (1, 2, 1)] == [8, 4, 8]


def large_result(value=1.0, length=100_000):
    return co.conv(np.full((1, 1, length), value), np.ones((1, 1, 1)))


def test_a_result_is_an_ordinary_array():
    y = large_result()
    assert y.flags.owndata
    assert_array_equal(pickle.loads(pickle.dumps(y)), y)
    y.resize(300_000, refcheck=False)
    assert y.tolist() == [1] * 100_000 + [0] * 200_000


def test_memory_is_reused_only_once_its_last_view_has_gone():
    view = large_result(1.0)[..., :10]
    address, other = view.ctypes.data, large_result(2.0)
    assert (view.sum(), other.min()) == (10, 2)
    del view
    assert large_result().ctypes.data == address


def test_tracemalloc_sees_results_come_and_go():
    tracemalloc.start()
    try:
        y = large_result()
        with_result = tracemalloc.get_traced_memory()[0]
        del y
        assert with_result - tracemalloc.get_traced_memory()[0] >= 800_000
    finally:
        tracemalloc.stop()


def test_other_arrays_keep_numpys_allocator():
    core = np.core if np.__version__.startswith("1.") else np._core
    with pytest.raises(MemoryError):
        co.conv(np.ones((1, 1, 1)), np.ones((1, 1, 1)), padding=2**46)
    assert core.multiarray.get_handler_name(large_result()) == "pyconvops"
    assert core.multiarray.get_handler_name(np.empty(100_000)) == "default_allocator"


def test_one_array_in_two_roles_is_not_remembered_as_one():
    x, w = np.arange(3.0).reshape(1, 1, 3), np.ones((1, 1, 3))
    assert [co.conv(x, x).item(), co.conv(x, w).item(), co.conv(w=w, x=w).item()] == [5, 3, 3]
    assert [co.linear(w=x[0], x=np.eye(3)).shape for _ in range(2)] == [(3, 1)] * 2


def test_outs_that_interleave_do_not_let_through_outs_that_overlap():
    gy, x, w, both = np.ones((2, 2)), np.ones((2, 2)), np.ones((2, 2)), np.zeros((2, 6))
    co.linear_backward(gy, x, w, out=(both[:, 0:4:2], both[:, 1:5:2], None))
    with pytest.raises(ValueError, match=r"out\[0\] and out\[1\] overlap"):
        co.linear_backward(gy, x, w, out=(both[:, 0:4:2], both[:, 2:6:2], None))


def test_labels_are_read_every_time():
    logits, labels = np.log([[[0.5, 0.3, 0.2]]]), [[1]]
    first = co.ctc_loss(logits, labels)
    labels[0][0] = 2
    losses = [first, co.ctc_loss(logits, labels), co.ctc_loss(logits, [[1]])]
    np.testing.assert_allclose(np.exp(-np.ravel(losses)), [0.3, 0.2, 0.3])


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing 2 required positional arguments: 'x' and 'w'"),
        ((1, 2, 3, 4), {}, "takes from 2 to 3 positional arguments but 4 were given"),
        ((1, 2), {"x": 1}, "got multiple values for argument 'x'"),
        ((1, 2), {"strides": 1}, "got an unexpected keyword argument 'strides'"),
    ],
)
def test_a_call_that_does_not_fit_the_signature_gets_pythons_own_error(args, kwargs, message):
    with pytest.raises(TypeError, match=rf"conv\(\) {message}"):
        co.conv(*args, **kwargs)
