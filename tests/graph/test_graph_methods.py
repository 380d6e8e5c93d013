"""Compiled methods, and copies and pickles of what is compiled."""

import copy
import gc
import inspect
import pickle
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from fresh_python import run_code

from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops.graph._compile import MAX_PLANS

X = np.array([1.0, -1.0])


@graph.compile
def rectify(x):
    return ag.relu(x)


@dataclass  # which makes its instances equal by value, and unhashable
class Model:
    w: ag.Variable
    traces: int = 0

    def __post_init__(self):
        self.held = graph.compile(self.loss, grad=(0,))

    @graph.compile
    def forward(self, x, shift=0):
        """Scale and shift."""
        self.traces += 1
        return x * self.w + shift

    def loss(self, x):
        return self.forward(x).sum()

    step = graph.compile(loss, grad=(1,))
    unbound = graph.compile(ag.relu)

    @graph.compile
    def halve(x):  # which takes no self
        return x / 2

    @staticmethod
    @graph.compile
    def double(x):
        return 2 * x

    @classmethod
    @graph.compile
    def by_name(cls, x):
        return x * len(cls.__name__)


class Derived(Model):
    @graph.compile
    def forward(self, x):
        return -super().forward(x)

    __call__ = forward


class Scaling(NamedTuple):  # which cannot be referred to weakly
    scale: np.ndarray

    @graph.compile
    def forward(self, x):
        return x * self.scale


def model(value, kind=Model):
    return kind(ag.Variable(np.array(float(value))))


def test_each_instance_has_its_own_plans():
    models = [model(i) for i in range(2 * MAX_PLANS)]
    for _ in range(2):
        assert [m.forward(X, shift=1)[0] for m in models] == [i + 1 for i in range(len(models))]
    assert {m.traces for m in models} == {1}
    models[0].w.data += 5
    assert models[0].forward(X, shift=1).tolist() == [6, -4]
    assert models[0].forward.plan(X).ops == ["multiply+add"]


def test_every_kind_of_method():
    m = model(3)
    assert m.step(X)[1][0].tolist() == m.held(X)[1][0].tolist() == [3, 3]
    assert (m.double(X)[0], m.by_name(X)[0], Derived.by_name(X)[0]) == (2, 5, 7)
    assert m.unbound(X).tolist() == Model.unbound(X).tolist() == [1, 0]
    assert m.halve(X)[0] == Model.halve(X)[0] == 0.5
    assert model(3, Derived)(X).tolist() == [-3, 3]
    assert [Scaling(np.array(i)).forward(X)[0] for i in range(50)] == list(range(50))


def test_a_method_describes_itself():
    m = model(1)
    assert (m.forward.__name__, m.forward.__doc__) == ("forward", "Scale and shift.")
    assert str(inspect.signature(m.forward)) == "(x, shift=0)"
    assert m.forward == m.forward != model(1).forward


def test_plans_go_with_their_instance():
    m = model(1)
    watched = weakref.ref(m), weakref.ref(m.w), weakref.ref(m.forward.plan(X))
    del m
    gc.collect()
    assert [reference() for reference in watched] == [None] * 3


def unpickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("clone", [unpickled, copy.copy, copy.deepcopy])
def test_a_decorated_function_is_its_own_copy(clone):
    for function in (rectify, Model.forward, Model.double):
        assert clone(function) is function
    assert clone(graph.compile(rectify))(X).tolist() == [1, 0]
    assert clone(model(1).by_name)(X)[0] == 5


@pytest.mark.parametrize("clone", [unpickled, copy.deepcopy])
def test_a_copy_of_an_object_has_its_own_variables(clone):
    original = model(2)
    original.forward(X), original.step(X), original.held(X)
    twin, forward, step, held = clone((original, original.forward, original.step, original.held))
    twin.w.data += 1
    assert (original.forward(X)[0], twin.forward(X)[0], forward(X)[0]) == (2, 3, 3)
    assert [f(X)[1][0][0] for f in (original.held, twin.held, twin.step, step, held)] == [
        2,
        *[3] * 4,
    ]
    assert clone(original.held)(X)[1][0][0] == 2


def test_a_pickle_from_the_first_release_loads():
    stored = b"cpyconvops.graph._compile\nCompiled\n(cpyconvops.autograd\nrelu\nNtR."
    assert pickle.loads(stored)(X).tolist() == [1, 0]


def test_a_shallow_copy_is_traced_anew():
    original = model(2)
    original.forward(X)
    twin = copy.copy(original)
    twin.w = ag.Variable(np.array(5.0))
    assert (original.forward(X)[0], twin.forward(X)[0]) == (2, 5)


def test_cloudpickle_sends_a_script_s_function_by_value():
    pytest.importorskip("cloudpickle")
    code = """
        import cloudpickle
        from pyconvops import graph

        @graph.compile
        def triple(x):
            return 3 * x

        print(cloudpickle.dumps(triple).hex())
    """
    assert pickle.loads(bytes.fromhex(run_code(code)))(X).tolist() == [3, -3]
