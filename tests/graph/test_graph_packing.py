"""The rewrite that keeps constant weights packed."""

import numpy as np
import pytest
from gradient_checks import assert_as_eager, assert_close, normal, normal_last, traced

import pyconvops as co
from pyconvops import _cpu, graph
from pyconvops import autograd as ag
from pyconvops._ops.layers.passes import DataPass
from pyconvops.graph._constants import ConstantPool
from pyconvops.graph._rewrites.packing import pack

X, W = normal_last(1, 32, 14, 14, dtype=np.float32), normal(32, 32, 3, 3, dtype=np.float32)


def test_just_constant_weights_are_packed():
    def fn(x, w):
        return ag.tanh(ag.linear(ag.deconv(ag.conv(ag.conv(x, W), w), W), normal(3, 12))).sum()

    steps = pack(traced(fn, X, W, grad=(0,)), ConstantPool()).written
    weights = [node.op.constant_weights for node in steps if isinstance(node.op, DataPass)]
    assert [each is not None for each in weights] == [1, 0, 1, 1, 1, 1, 0, 1]
    assert len(set(filter(None, weights))) == 2


def test_the_first_call_makes_the_kernel_and_packs_the_weights(monkeypatch):
    packed, conv_kernel = [], _cpu.conv_kernel
    monkeypatch.setattr(_cpu, "conv_kernel", lambda *a: packed.append(a[-1]) or conv_kernel(*a))
    compiled = graph.compile(lambda x: ag.conv(x, W) * 2)
    compiled(X), compiled(X)
    assert len(packed) == 1
    assert packed[0].nbytes >= W.nbytes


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
