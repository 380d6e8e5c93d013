"""`out` and `accumulate`."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layer_reference import assert_matches, widen
from layer_strategies import (
    EXAMPLES,
    FLOATS,
    LAYOUTS,
    byte_swapped,
    example_operands,
    layers,
    layouts,
    operands,
    rngs,
    whole_numbers,
)
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import pyconvops as co
from pyconvops._base import layout as _layout

each_layer = pytest.mark.parametrize("layer", EXAMPLES, ids=lambda layer: layer.name)


@pytest.mark.any_device
@given(layers(), rngs, st.booleans(), st.data())
def test_out_of_any_dtype_and_strides(layer, rng, accumulate, data):
    def new_out(like):
        dtype, layout = data.draw(st.sampled_from(FLOATS)), data.draw(layouts)
        return LAYOUTS[layout](whole_numbers(rng, like.shape, dtype))

    x, w, b, gy = data.draw(operands(layer))
    direct = {} if layer.name == "linear" else {"algorithm": "direct"}
    y = new_out(gy)
    assert layer.run(x, w, b, out=y, **direct) is y
    assert_matches(y, layer.forward(x, w, b))

    exact = layer.backward(gy, x, w)
    outs = [new_out(like) if data.draw(st.booleans()) else None for like in exact]
    starts = [widen(out) if accumulate and out is not None else 0 for out in outs]
    results = layer.run_backward(gy, x, w, out=tuple(outs), accumulate=accumulate, **direct)
    for result, out, start, gradient in zip(results, outs, starts, exact, strict=True):
        assert out is None or result is out
        assert_matches(result, start + gradient)

    if direct:
        for suffix, operand, gradient in ("input", w, exact[0]), ("weight", x, exact[1]):
            out = new_out(gradient)
            expected = gradient + accumulate * widen(out)
            options = {"out": out, "accumulate": accumulate, **direct}
            assert layer.call(f"_backward_{suffix}", gy, operand, out.shape, **options) is out
            assert_matches(out, expected)


@pytest.mark.any_device
@each_layer
def test_what_out_held_is_ignored_even_if_nan(layer):
    x, w, b, gy = example_operands(layer)
    y, *gradients = (np.full_like(like, np.nan) for like in (gy, x, w, b))
    assert_array_equal(layer.run(x, w, b, out=y), layer.run(x, w, b))
    for pair in zip(
        layer.run_backward(gy, x, w, out=gradients), layer.run_backward(gy, x, w), strict=True
    ):
        assert_array_equal(*pair)


@pytest.mark.any_device
@each_layer
@pytest.mark.parametrize("view", [lambda a: a, np.flip], ids=["same", "reversed"])
def test_out_may_overlap_the_data(layer, view):
    x, w, b, _ = example_operands(layer)
    expected = layer.run(x, w, b)
    assert_array_equal(layer.run(x, w, b, out=view(x)), expected)


@pytest.mark.any_device
@each_layer
def test_out_may_hold_the_weights_and_the_bias(layer):
    x, w, b, _ = example_operands(layer)
    expected = layer.run(x, w, b)
    for i in 0, 1:
        arrays, out = [w, b], np.zeros_like(expected)
        arrays[i] = out.reshape(-1)[: arrays[i].size].reshape(arrays[i].shape)
        arrays[i][...] = (w, b)[i]
        assert_array_equal(layer.run(x, *arrays, out=out), expected)


@pytest.mark.any_device
@each_layer
@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize("victim", ["gy", "x", "y"])
def test_gradients_may_overwrite_the_inputs(layer, accumulate, activation, victim):
    x, w, b, gy = example_operands(layer)
    y = layer.run(x, w, b, activation=activation)
    gx = {"gy": gy, "x": x, "y": y}[victim]
    options = {"activation": activation, "y": y, "accumulate": accumulate}
    expected = layer.run_backward(gy, x, w, out=(gx.copy(), w.copy(), None), **options)
    for pair in zip(
        layer.run_backward(gy, x, w, out=(gx, w, None), **options), expected, strict=True
    ):
        assert_array_equal(*pair)


@pytest.mark.any_device
def test_interleaved_outs_do_not_overlap():
    x, w, _, gy = example_operands(EXAMPLES[2])
    both = np.zeros((5, 6), np.float32)
    gradients = co.linear_backward(gy, x, w, out=(None, both[:, :5], both[:, 5]))
    assert_array_equal(both, np.column_stack(co.linear_backward(gy, x, w)[1:]))
    with pytest.raises(ValueError, match=r"out\[1\] and out\[2\] overlap"):
        co.linear_backward(gy, x, w, out=(None, gradients.w, both[:, 4]))


def test_byte_swapped_and_memory_mapped_outs(tmp_path):
    x, w, b, gy = example_operands(layer := EXAMPLES[0])
    for out in byte_swapped(gy), np.memmap(tmp_path / "y", np.float32, "w+", shape=gy.shape):
        assert layer.run(x, w, b, out=out) is out
        assert_array_equal(out, layer.run(x, w, b))
    gw = byte_swapped(w)
    layer.call("_backward_weight", gy, x, w.shape, out=gw, accumulate=True, algorithm="direct")
    assert_array_equal(gw, w + layer.backward(gy, x, w)[1])


def bytes_of(array):
    start = array.ctypes.data
    offsets = (np.dot(index, array.strides) for index in np.ndindex(array.shape))
    return [start + offset + i for offset in offsets for i in range(array.itemsize)]


@pytest.mark.parametrize("max_work", [1, 100_000])
def test_overlap_is_judged_exactly(monkeypatch, max_work):
    monkeypatch.setattr(_layout, "_MAX_OVERLAP_WORK", max_work)
    rng, memory = np.random.default_rng(0), np.zeros(1000, np.float16)
    views = [
        as_strided(
            memory[rng.integers(480, 520) :], rng.integers(1, 4, 3), rng.integers(-25, 26, 3)
        )
        for _ in range(200)
    ]
    covered = [bytes_of(view) for view in views]
    for view, addresses in zip(views, covered, strict=True):
        assert _layout.overlaps_itself(view) == (len(set(addresses)) < len(addresses))
    for i, j in itertools.pairwise(range(len(views))):
        assert _layout.overlap(views[i], views[j]) == bool(set(covered[i]) & set(covered[j]))
