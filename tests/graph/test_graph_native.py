"""After its first call, a plan runs its stretches of kernels in C++."""

import sys

import numpy as np
import pytest
from gradient_checks import assert_as_eager, normal, normal_last

import pyconvops as co
from pyconvops import autograd as ag
from pyconvops import graph

W = normal(8, 8, 3, 3)


def network(x, depth):
    for _ in range(depth):
        y = ag.max_pool(ag.silu(ag.conv(x, W, padding=1)), 3, stride=1, padding=1)
        y = ag.resize(ag.avg_pool(ag.layer_norm(y, axis=1), 2), x.shape[2:])
        x = ag.concatenate([y[:, :4], x[:, 4:] * y.mean((2, 3), keepdims=True)[:, 4:]], 1)
    return x


def calls_made(function):
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function()
    finally:
        sys.setprofile(None)
    return len(events)


@pytest.mark.parametrize("make", [normal, normal_last])
def test_python_does_no_more_for_a_deeper_network(make):
    compiled, x = graph.compile(network), make(2, 8, 6, 6)
    for depth in 2, 6:
        compiled(x, depth)
    assert calls_made(lambda: compiled(x, 2)) == calls_made(lambda: compiled(x, 6))


@pytest.mark.parametrize("make", [normal, normal_last])
def test_later_calls_follow_their_own_arrays_and_the_threads(make):
    def fn(x):
        return ag.softmax(network(x[:, :, 1:], 2), 1)[:, :, ::-1] + network(x[:, :, :-1], 1)

    compiled, before = graph.compile(fn), co.get_num_threads()
    try:
        for seed, threads in enumerate([2, 2, 1, 1, 5, 5]):
            co.set_num_threads(threads)
            assert_as_eager(compiled, fn, [make(2, 8, 41, 30, seed=seed)])
    finally:
        co.set_num_threads(before)


def test_arrays_that_were_one_in_the_first_call_may_part():
    constant = normal(600, 300)  # too large to be copied

    def fn(a, b):
        return ag.tanh(a) - b * constant

    for first in (constant, constant), (x := normal(600, 300, seed=1), x):
        compiled = graph.compile(fn)
        for arrays in first, (constant + 1, constant + 2):
            assert_as_eager(compiled, fn, arrays)


def test_results_of_earlier_calls_stay_as_they_were():
    compiled = graph.compile(lambda x: x * 2 + 1)
    results = [compiled(np.full(3, float(i))) for i in range(3)]
    assert [result[0] for result in results] == [1, 3, 5]
