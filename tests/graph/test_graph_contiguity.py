"""The rewrite that makes operands dense."""

import numpy as np
import pytest
from gradient_checks import assert_as_eager, normal, normal_last, traced

from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops.graph._rewrites.contiguity import make_contiguous

X, W = normal(2, 4, 4, 8), normal(4, 4, 3, 3)
WANT_DENSE = {
    "conv": lambda x: ag.conv(x, W),
    "deconv": lambda x: ag.deconv(x, W),
    "max_pool": lambda x: ag.max_pool(x, 2),
    "avg_pool": lambda x: ag.avg_pool(x, 2),
    "add": lambda x: x + 1,
    "ctc_loss": lambda x: ag.ctc_loss(x[0], [[1]] * x.shape[2]),
}


def ops(fn, *arrays, grad=None):
    once = make_contiguous(traced(fn, *arrays, grad=grad))
    assert make_contiguous(once).nodes == once.nodes, "a second run changes nothing"
    return once.ops


@pytest.mark.parametrize("name", WANT_DENSE)
def test_just_an_operand_that_is_not_dense_is_copied(name):
    fn = WANT_DENSE[name]
    assert ops(fn, X) == ops(lambda x: fn(x[1:]), X) == [name]
    assert ops(fn, X[..., ::2]) == ops(lambda x: fn(x[..., ::2]), X) == ["contiguous", name]
    assert ops(lambda x: fn(x.transpose(0, 2, 1, 3)), X) == ["contiguous", name]


def test_channels_last_is_dense():
    assert ops(WANT_DENSE["conv"], normal_last(2, 4, 4, 8)) == ["conv"]
    assert ops(lambda x: ag.conv(x.transpose(0, 3, 1, 2), W), normal(2, 8, 8, 4)) == ["conv"]


def test_weights_are_operands_too():
    assert ops(ag.conv, X, W[..., ::-1]) == ["contiguous", "conv"]


def test_other_ops_take_any_strides():
    assert ops(lambda x: (ag.relu(x) * x).sum(), X[..., ::2]) == ["relu", "multiply", "sum"]


def test_all_users_share_one_copy():
    def fn(x):
        return ag.conv(x, W), ag.max_pool(x, 2), x + x

    assert ops(fn, X[..., ::2]) == ["contiguous", "conv", "max_pool", "add"]


def test_gradient_ops_follow_the_forward_op():
    def fn(x, w):
        return ag.conv(x[..., ::2], w, activation="tanh").sum()

    steps = {n.op.name: n for n in make_contiguous(traced(fn, X, W, grad=(1,))).written}
    assert steps["conv_backward_weight"].operands[1] is steps["conv+tanh"].operands[0]
    assert steps["tanh_backward"].operands[1] is steps["conv+tanh"]
    step = graph.compile(fn, grad=(1,))
    assert step.plan(X, W).ops.count("contiguous") == 1
    assert_as_eager(step, fn, [X, W], (1,))


def test_both_gradients_share_a_dense_gy():
    def fn(x, w, r):
        return (ag.concatenate([ag.conv(x, w, padding=1), x], 1) * r).sum()

    result = make_contiguous(traced(fn, X, W, np.ones((2, 8, 4, 8)), grad=(0, 1)))
    first, second = (node for node in result.written if node.op.name.startswith("conv_backward"))
    assert first.operands[0] is second.operands[0]
    assert first.operands[0].op.name == "contiguous"
