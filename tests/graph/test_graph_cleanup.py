"""The rewrite that folds, merges and drops."""

import numpy as np
import pytest
from gradient_checks import normal, traced

from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops.graph._rewrites.cleanup import clean_up
from pyconvops.graph._rewrites.contiguity import make_contiguous

X, W = normal(2, 4, 8, 8), normal(4, 4, 3, 3)


def ops(fn, *arrays, grad=None):
    return clean_up(make_contiguous(traced(fn, *arrays, grad=grad))).ops


def test_constants_are_folded():
    assert ops(lambda x: ag.conv(x, ag.tanh(W) * 2), X) == ["conv"]
    assert ops(lambda x: ag.conv(x, ag.Variable(W)[..., ::-1]), X) == ["conv"]
    assert ops(lambda x, w: ag.conv(x, w).mean(), X, W, grad=(1,)) == [
        "conv",
        "mean",
        "conv_backward_weight",
    ]


def test_equal_ops_are_merged():
    def fn(x):
        return ag.conv(x[..., ::2] * 2, W, padding=1) - ag.conv(x[..., ::2] * 2, W, padding=(1, 1))

    assert ops(fn, X) == ["multiply", "conv", "subtract"]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (x * 2, x * 3),
        lambda x: (x * 0.0, x * -0.0),
        lambda x: (x - 2, 2 - x),
        lambda x: (ag.leaky_relu(x, 0.1), ag.leaky_relu(x, 0.2)),
        lambda x: (ag.relu(x[0]), ag.relu(x[1])),
        lambda x: (x * X[0], x * X[1]),
        lambda x: (x * X[0], x * X[0].transpose(0, 2, 1)),
        lambda x: (ag.conv(x, W), ag.deconv(x, W, padding=2)),
        lambda x: (ag.conv(x, W, padding=1), ag.conv(x, W, padding=1, padding_mode="reflect")),
        lambda x: (ag.conv(x, W), ag.conv(x, W, algorithm="direct")),
        lambda x: (ag.max_pool(x, 2), ag.avg_pool(x, 2)),
        lambda x: (x.sum(2), x.sum(3)),
    ],
)
def test_ops_that_differ_are_kept_apart(fn):
    assert len(ops(fn, X)) == 2


def test_dead_ops_are_dropped():
    assert ops(lambda x: (ag.conv(x, W), ag.relu(x))[1], X) == ["relu"]


def test_needless_copies_are_dropped():
    def fn(x):
        x = x.transpose(0, 1, 3, 2).transpose(0, 1, 3, 2)[:].reshape(-1).reshape(x.shape)
        return ag.conv(x * 1, W)

    assert [node.op.name for node in clean_up(traced(fn, X)).nodes if node.op] == ["conv"]
    assert ops(lambda a, b: (a * b).sum(), X, X, grad=(0,)) == ["multiply", "sum"]


def test_a_product_with_one_that_broadcasts_stays():
    result = graph.compile(lambda x: x * np.broadcast_to(1.0, (2, 3)))(np.arange(3.0))
    assert result.tolist() == [[0, 1, 2]] * 2


def test_a_complex_product_with_one_stays():
    z = np.array([complex(np.inf, 1)])
    with np.errstate(invalid="ignore"):
        assert np.isnan((z * 1).imag) and np.isnan(graph.compile(lambda z: z * 1)(z).imag)
