"""The pass that keeps constant weights packed."""

import numpy as np
import pytest
from gradient_checks import assert_as_eager, assert_close, normal, normal_last, traced

import pyconvops as co
from pyconvops import _cpu, graph
from pyconvops import autograd as ag
from pyconvops.graph._passes.packing import pack

X, W = normal_last(1, 32, 14, 14, dtype=np.float32), normal(32, 32, 3, 3, dtype=np.float32)


def test_just_constant_weights_are_packed_and_each_pass_has_its_own_form():
    def fn(x, w):
        return ag.tanh(ag.linear(ag.deconv(ag.conv(ag.conv(x, W), w), W), normal(3, 12))).sum()

    steps = pack(traced(fn, X, W, grad=(0,))).steps
    prepared = [node.op.prepared for node in steps if hasattr(node.op, "prepared")]
    assert [form is not None for form in prepared] == [1, 0, 1, 1, 1, 1, 0, 1]
    assert len(set(map(id, prepared))) == 7


def test_every_call_passes_the_same_form_to_the_kernel(monkeypatch):
    forms, kernel = [], _cpu.conv_forward
    monkeypatch.setattr(_cpu, "conv_forward", lambda *a: forms.append(a[-1]) or kernel(*a))
    compiled = graph.compile(lambda x: ag.conv(x, W) * 2)
    compiled(X), compiled(X)
    assert isinstance(forms[0], _cpu.PreparedWeights)
    assert forms[1] is forms[0]


@pytest.mark.parametrize("layer", [ag.conv, ag.deconv])
@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"dilation": 2}, {"algorithm": "direct"}])
def test_packed_weights_serve_new_data_and_other_thread_counts(layer, options):
    def fn(x):
        return layer(x, W, padding=1, **options)

    compiled, threads = graph.compile(fn), co.get_num_threads()
    try:
        for count in (1, 3):
            co.set_num_threads(count)
            assert_as_eager(compiled, fn, [X * count])
    finally:
        co.set_num_threads(threads)


def test_nan_stays_local_with_packed_weights():
    x = X.copy(order="K")
    x[0, 3, 7, 7] = np.nan
    compiled = graph.compile(lambda x: ag.conv(x, W, padding=1))
    assert [np.isnan(compiled(array)).sum() for array in (X, x, x)] == [0, 9 * 32, 9 * 32]


def test_weights_that_are_arguments_may_change():
    compiled, w = graph.compile(ag.conv), W.copy()
    first = compiled(X, w)
    w *= 2
    assert_close(compiled(X, w), 2 * first)
