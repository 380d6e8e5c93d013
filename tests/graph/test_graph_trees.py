"""Lists, tuples and dicts as arguments, gradients and results."""

import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

from pyconvops import autograd as ag
from pyconvops import graph

Pair = namedtuple("Pair", "left right")
ONE, TWO = np.array([1.0]), np.array([2.0])


def plain(tree):
    """The containers with their types, and lists for the arrays."""
    if isinstance(tree, dict):
        return type(tree), {key: plain(child) for key, child in tree.items()}
    if isinstance(tree, (list, tuple)):
        return type(tree), [plain(child) for child in tree]
    return tree.tolist() if isinstance(tree, np.ndarray) else tree


def loss(parameters, x):
    first, (second, power) = parameters["layers"]
    total = (first.left * x + first.right * second**power).sum()
    return total, {"sums": [x + 1, None], "loss": total}


def parameters(power=2):
    return OrderedDict(layers=[Pair(ONE, ag.Variable(TWO)), (3 * ONE, power)], name="net")


def test_a_gradient_has_the_structure_of_its_argument():
    step = graph.compile(loss, grad=(0,), has_aux=True)
    for copy in step, step, pickle.loads(pickle.dumps(step)):
        (value, extra), (gradient,) = copy(parameters(), 5 * ONE)
        assert value == 23
        assert plain(extra) == plain({"sums": [6 * ONE, None], "loss": np.array(23.0)})
        expected = OrderedDict(layers=[Pair(5 * ONE, 9 * ONE), (12 * ONE, None)], name=None)
        assert plain(gradient) == plain(expected)


def test_other_leaves_and_the_structure_select_the_plan():
    compiled = graph.compile(loss)
    assert [compiled(parameters(power), ONE)[0] for power in (2, 3, 2)] == [19, 55, 19]
    joined = graph.compile(lambda parts: ag.concatenate([parts[key] for key in (0, 1)]))
    assert joined({0: ONE, 1: TWO}).tolist() == joined({1: TWO, 0: ONE}).tolist() == [1, 2]
    assert joined([TWO, ONE]).tolist() == [2, 1]


def test_a_function_may_change_the_containers_that_it_gets():
    given = {"a": ONE, "b": TWO}
    _, (gradient,) = graph.compile(lambda p: (p.pop("a") * p["b"]).sum(), grad=(0,))(given)
    assert (plain(gradient), list(given)) == (plain({"a": TWO, "b": ONE}), ["a", "b"])


def test_a_step_runs_inside_another_with_its_trees():
    step = graph.compile(lambda p, x: ((p["w"] * x).sum() ** 2, [x]), grad=(0,), has_aux=True)

    @graph.compile
    def update(p, x):
        (_, extra), (gradient,) = step(p, x)
        return {"w": p["w"] - gradient["w"]}, extra

    assert plain(update({"w": ONE}, TWO)) == plain(({"w": -7 * ONE}, [TWO]))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "has_aux=True needs grad", lambda: graph.compile(loss, has_aux=True)),
        (TypeError, "has_aux .* got 'yes'", lambda: graph.compile(loss, (0,), has_aux="yes")),
        (TypeError, r"\(loss, extra\)", lambda: graph.compile(ag.relu, (0,), has_aux=True)(ONE)),
        (ValueError, "set has_aux=True", lambda: graph.compile(loss, (0,))(parameters(), ONE)),
        (TypeError, "not an array", lambda: graph.compile(loss, (0,))({"a": 1}, ONE)),
        (
            TypeError,
            r"argument 0\[0\] must be an array or",
            lambda: graph.compile(loss)([{1}], ONE),
        ),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_a_tuple_without_arrays_reaches_fn_as_it_is():
    class Options(tuple):
        pass

    options = Options((2, (3,)))
    f = graph.compile(lambda x, given: Options((x * (given is options), x)))
    assert f(np.ones(1), options)[0] == 1


def test_a_dict_whose_keys_are_attributes():
    class Parameters(dict):
        def __getattr__(self, name):
            if name in ("__setstate__", "__getstate__"):
                raise AttributeError(name)
            return self[name]

    assert graph.compile(lambda p: p.w * 2)(Parameters(w=np.ones(1))) == 2


def test_a_bad_leaf_is_named_by_its_path():
    with pytest.raises(TypeError, match=r"argument 0\['a'\]\[1\] must be"):
        graph.compile(lambda p: p["a"][0])({"a": [np.ones(1), set()]})
