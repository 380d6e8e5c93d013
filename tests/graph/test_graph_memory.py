"""The rewrite that places intermediate results in the arena."""

from itertools import combinations

import numpy as np
import pytest
from gradient_checks import assert_as_eager, normal, normal_last, traced
from test_graph_random import RandomNetwork

from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops._arrays.devices import HOST
from pyconvops._arrays.specs import spec_of
from pyconvops.graph._arenas import Arena
from pyconvops.graph._constants import ConstantPool
from pyconvops.graph._graph import base_of
from pyconvops.graph._rewrites import optimize
from pyconvops.graph._rewrites.memory import concatenate_in_place, place_results

X, W = normal(2, 4, 8, 8), normal(4, 4, 3, 3)


def arena_bytes(fn):
    return place_results(traced(fn, X), HOST).nbytes


def chain(step, length):
    def fn(x):
        for _ in range(length):
            x = step(x)
        return x

    return fn


def test_a_chain_takes_turns_between_two_buffers():
    def conv(x):
        return ag.conv(x, W, padding=1)

    sizes = [arena_bytes(chain(conv, length)) for length in (1, 2, 3, 30)]
    assert sizes == [0, X.nbytes, 2 * X.nbytes, 2 * X.nbytes]


def test_pointwise_ops_overwrite_an_operand_that_dies():
    assert arena_bytes(chain(lambda x: ag.tanh(x) * 2, 10)) == X.nbytes


def test_an_operand_that_is_also_read_through_a_view_is_not_overwritten():
    assert arena_bytes(lambda x: ((y := -x) * y[..., ::-1]).sum()) == 2 * X.nbytes


def test_a_view_keeps_its_base_alive():
    def fn(x):
        part = (-x)[0]
        return ag.relu(x).sum() * part

    assert arena_bytes(fn) >= 2 * X.nbytes


@pytest.mark.any_device
@pytest.mark.parametrize("make", [normal, normal_last])
@pytest.mark.parametrize("axis", [0, 1, 3])
def test_layers_write_straight_into_a_concatenation(make, axis, put):
    w = put(W)

    def fn(x):
        parts = [ag.conv(x, w, padding=1), x, ag.deconv(x, w, padding=1, activation="tanh")]
        return ag.relu(ag.concatenate(parts, axis)).sum(2)

    compiled, x = graph.compile(fn), put(make(*X.shape))
    assert_as_eager(compiled, fn, [x])
    assert (
        place_results(concatenate_in_place(traced(fn, x)), spec_of(x).device).nbytes == 3 * X.nbytes
    )


def test_the_arrays_of_a_call_are_aligned():
    plan = graph.compile(lambda x: (x[1:] * 2).sum(0) * (x * 3).sum(0)).plan(normal(3, 3))
    arrays = [a for a in plan._new_frame(Arena(HOST, plan.arena_bytes)) if a.size > 1]
    assert [array.ctypes.data % 64 for array in arrays] == [0] * 4


@pytest.mark.parametrize("seed", range(20))
def test_results_that_live_together_share_no_bytes(seed):
    network = RandomNetwork(seed, np.float32, lambda array: array, as_loss=True)
    unoptimized = traced(network, *network.arguments, grad=range(len(network.arguments)))
    result = optimize(unoptimized, ConstantPool())
    arena = place_results(result, HOST)
    readers = {base_of(x): node for node in result.nodes for x in node.operands}
    step_of = {node: i for i, step in enumerate(result.steps) for node in step.results}
    last_read = {base_of(x): i for i, step in enumerate(result.steps) for x in step.operands}
    for a, b in combinations(arena.offsets, 2):
        if last_read[a] < step_of[b]:
            continue
        if any(readers[x].op.name == "concatenate" for x in (a, b)):
            continue  # the parts of a concatenation may lie inside it
        starts = arena.offsets[a], arena.offsets[b]
        ends = starts[0] + a.spec.nbytes, starts[1] + b.spec.nbytes
        is_in_place = readers[a] is b and b.op.in_place and starts[0] == starts[1]
        assert is_in_place or min(ends) <= max(starts)
        assert max(ends) <= arena.nbytes
