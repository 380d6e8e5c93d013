"""The rewrite that chooses the memory order."""

import pytest
from gradient_checks import assert_as_eager, normal, normal_last, traced

from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops.graph._rewrites.contiguity import make_contiguous
from pyconvops.graph._rewrites.layout import in_order

W, SHAPE = normal(4, 4, 3, 3), (2, 4, 8, 8)


def network(x):
    a = ag.relu(ag.conv(x, W, padding=1))
    b = ag.deconv(ag.max_pool(a, 2), W, stride=2, padding="same") * normal(4, 1, 1)
    return ag.depth2space(ag.concatenate([a + x, b * normal_last(*SHAPE)], 1), 2)


def laid_out(fn, x, channels_last, grad=None):
    return in_order(make_contiguous(traced(fn, x, grad=grad)), channels_last)


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_order_changes_only_at_the_edges(channels_last):
    same, other = (normal_last, normal) if channels_last else (normal, normal_last)
    inner = laid_out(network, same(*SHAPE), channels_last).ops
    assert "reorder" not in inner
    result = laid_out(network, other(*SHAPE), channels_last)
    assert result.ops[0] == "reorder"
    assert result.ops[1 : len(inner) + 1] == inner
    assert all(node.spec.lies_in(channels_last) for node in result.written[: len(inner) + 1])


@pytest.mark.parametrize("make", [normal, normal_last])
def test_little_work_is_not_worth_a_reorder(make):
    assert graph.compile(lambda x: ag.conv(x, W)).plan(make(*SHAPE)).ops == ["conv"]


def test_the_order_with_the_lower_estimate_is_chosen():
    """Vectors along two channels would be mostly empty, whatever the vector path."""

    def fn(x, w):
        for _ in range(60):
            x = ag.conv(x, w, groups=2, padding=3)
        return x

    x, w = normal_last(1, 2, 256, 256, dtype="f4"), normal(2, 1, 7, 7, dtype="f4")
    assert graph.compile(fn).plan(x, w).ops == ["reorder", *["conv"] * 60, "reorder"]


def test_gradients_stay_in_the_order_too():
    result = laid_out(lambda x: (network(x) ** 2).sum(), normal(*SHAPE), True, grad=(0,))
    assert result.ops[0] == result.ops[-1] == "reorder"
    assert result.ops.count("reorder") == 2


@pytest.mark.parametrize("channels_last", [False, True])
def test_an_operand_that_is_not_dense_is_copied_straight_into_the_order(channels_last):
    result = laid_out(lambda x: ag.conv(x, W).sum(), normal(*SHAPE)[..., ::2], channels_last)
    assert result.ops == ["contiguous", "conv", "sum"]
    assert result.written[0].spec.lies_in(channels_last)


def test_one_channel_or_one_pixel_is_in_both_orders():
    result = laid_out(lambda x: ag.conv(x, normal(4, 1, 8, 8)), normal(2, 1, 8, 8), True)
    assert result.ops == ["conv"]


@pytest.mark.parametrize(("outputs", "reorders"), [(3, 0), (1000, 2)])
def test_linear_takes_channels_last_images_unless_it_has_many_weights(outputs, reorders):
    def fn(x, w):
        return ag.tanh(ag.linear(ag.conv(x, W, activation="tanh"), w)).sum()

    arrays = normal_last(*SHAPE), normal(outputs, 144) / 12
    result = in_order(traced(fn, *arrays, grad=(0, 1)), True)
    assert result.ops[:-1].count("reorder") == reorders  # the last is for the eager order of gx
    assert_as_eager(graph.compile(fn, (0, 1)), fn, arrays, (0, 1))


def test_a_reshape_gets_the_order_that_it_needs():
    result = laid_out(lambda x: ag.conv(x, W).reshape(2, -1), normal_last(*SHAPE), True)
    assert result.ops == ["conv", "reorder"]


@pytest.mark.parametrize("make", [normal, normal_last])
@pytest.mark.parametrize(
    "fn",
    [
        network,
        lambda x: ag.conv(x[..., ::2], W),
        lambda x: ag.conv(x, W).transpose(0, 2, 3, 1),
        lambda x: ag.conv(x, W).reshape(2, 4, -1),
        lambda x: ag.linear(ag.conv(x, W), normal(3, 6)),
        lambda x: x,
    ],
)
def test_results_have_the_eager_order(fn, make):
    x = make(*SHAPE)
    compiled = graph.compile(fn)
    assert_as_eager(compiled, fn, [x])
    assert compiled(x).strides == fn(ag.Variable(x)).data.strides
