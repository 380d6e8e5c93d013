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
from pyconvops import _layers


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
    calls = list(passes(layer, *example_operands(layer)))
    for _ in range(2):  # the table of known calls may fill up and be cleared on the way
        expected = [call() for call in calls]
    monkeypatch.setattr(_layers, "target", None)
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
