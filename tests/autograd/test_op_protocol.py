"""What the array functions, gradients and plans make of an op, shown on ops of the test's own."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from gradient_checks import assert_as_eager, assert_close, check_gradients, normal, normal_last

from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops._base import activations
from pyconvops._functions.dispatch import array_function
from pyconvops._ops.activations import ActivationBackward
from pyconvops._ops.arithmetic import Arithmetic, multiply, negative
from pyconvops._ops.elementwise import Elementwise
from pyconvops._ops.op import MultiOp
from pyconvops.autograd._variable import evaluate, evaluate_each

X = normal(2, 3, 4, 4)


@pytest.fixture
def runs():
    SinCos.runs.clear()
    return SinCos.runs


@dataclass(frozen=True)
class SinCos(MultiOp):
    """The sine, the cosine, and the sum of the elements, which has no gradient."""

    name = "sincos"
    result_count = 3
    runs = []  # noqa: RUF012

    def results(self, x):
        return x.dense(), x.dense(), x.dense(())

    def run(self, device, sine, cosine, total, x):
        self.runs.append(x.shape)
        sine[...], cosine[...], total[...] = np.sin(x), np.cos(x), x.sum()

    def gradient(self, index, gy, y, x):
        sine, cosine, _ = y
        return (multiply(gy, cosine), negative(multiply(gy, sine)), None)[self.which]


@array_function("x")
def sincos_of_array(x, *, out=None):
    return SinCos().each(x)


def sincos(x):
    return evaluate_each(SinCos()(x))


def mixed(x):
    sine, cosine, _ = sincos(x * 2)
    return (sine * cosine**3 + sine).sum()


def test_an_array_function_runs_once_for_all_its_results(runs):
    for _ in range(2):
        out = np.empty_like(X)
        sine, cosine, total = sincos_of_array(X, out=(None, out, None))
        assert cosine is out
        assert_close(np.stack([sine, cosine]), np.stack([np.sin(X), np.cos(X)]))
        assert total == X.sum()
    assert len(runs) == 2


def test_gradients_flow_through_each_result_and_reuse_the_others(runs):
    mixed(ag.Variable(X)).backward()
    assert len(runs) == 1
    check_gradients(mixed, [X], lambda array: array, order=2)


@pytest.mark.parametrize("make", [normal, normal_last])
@pytest.mark.parametrize(
    ("fn", "grad"),
    [
        (mixed, (0,)),
        (sincos, None),
        (lambda x: -sincos(x)[1], None),
        (lambda x: (sincos(x)[2] * ag.tanh(sincos(x)[0]), sincos(x)[1]), None),
    ],
)
def test_a_plan_has_one_step_for_the_results_that_it_needs(fn, grad, make):
    compiled, x = graph.compile(fn, grad), make(*X.shape)
    assert_as_eager(compiled, fn, [x], grad)
    plan = compiled.plan(x)
    assert plan.ops.count("sincos") == 1
    assert "sincos" in str(plan) and "sincos" in plan.to_dot()


def test_the_results_of_constants_are_folded():
    compiled = graph.compile(lambda x: x * sincos(ag.Variable(X))[1])
    assert_close(compiled(X), X * np.cos(X))


@dataclass(frozen=True)
class Floor(Elementwise):
    name = "floor"

    def run(self, device, y, x):
        np.floor(x, out=y)


@pytest.mark.parametrize("op", [Floor(), Arithmetic("sin")], ids=lambda op: op.name)
def test_a_missing_gradient_rule_raises(op):
    def loss(x):
        return evaluate(op(x)).sum()

    with pytest.raises(NotImplementedError, match=f"{op.name} has no gradient rule"):
        loss(ag.Variable(X)).backward()
    with pytest.raises(NotImplementedError, match=f"{op.name} has no gradient rule"):
        graph.compile(loss, grad=(0,))(X)


@pytest.mark.parametrize("name", activations._BY_NAME)
def test_each_activation_of_the_table_has_a_function_and_a_second_derivative(name):
    function = partial(ag.gelu, approximate="tanh") if name == "gelu_tanh" else getattr(ag, name)
    check_gradients(lambda x: function(x) ** 2, [X], lambda array: array, order=2)


def test_an_activation_without_a_second_derivative_raises():
    x = ag.Variable(X)
    with pytest.raises(NotImplementedError, match="none_backward has no gradient rule"):
        evaluate(ActivationBackward(activations.NO_ACTIVATION, X.dtype)(X, x)).sum().backward()
