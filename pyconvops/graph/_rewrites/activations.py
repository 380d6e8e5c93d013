"""Recognise the activations that a function has written out, such as ``x * sigmoid(x)``.

However their factors are ordered, they all come to ``p(x) + q(x) * gate(r(x))`` for polynomials p,
q and r. So an expression is brought into that form, and compared with each activation's.
"""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._base.activations import as_activation
from ..._base.dtypes import is_float
from ..._ops import arithmetic
from ..._ops.activations import GELU_CUBIC, GELU_LINEAR, Activate
from ..._ops.nodes import Node
from .._graph import Graph
from .cleanup import number_of

_Polynomial: TypeAlias = tuple[float, ...]  # from the constant term up

_X: _Polynomial = (0, 1)
_GATES = ("sigmoid", "tanh", "hardsigmoid", "relu6", "exp", "erf")
_DEEPEST = 10  # ops from the result to x
# How far a coefficient may be off: a few roundings.
_TOLERANCES = {"bfloat16": 2.0**-8, "float16": 2.0**-10, "float32": 2.0**-21, "float64": 2.0**-50}


class _Form(NamedTuple):
    p: _Polynomial
    q: _Polynomial = ()
    gate: str = ""
    r: _Polynomial = ()


_ACTIVATIONS = {
    "sigmoid": _Form((), (1,), "sigmoid", _X),
    "silu": _Form((), _X, "sigmoid", _X),
    "gelu": _Form((0, 0.5), (0, 0.5), "erf", (0, 0.5**0.5)),
    "gelu_tanh": _Form((), _X, "sigmoid", (0, GELU_LINEAR, 0, GELU_CUBIC)),
    "hardsigmoid": _Form((), (1,), "hardsigmoid", _X),
    "hardswish": _Form((), _X, "hardsigmoid", _X),
}


class _NoFormError(Exception):
    """The expression is not of that form."""


def recognise_activations(graph: Graph) -> Graph:
    return graph.substitute(dict(_find_activations(graph)))


def _find_activations(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """The result of each that is written out, and the one op that gives it."""
    uses = graph.uses()
    gates: dict[Node, Node] = {}  # for a gate, and for the arithmetic that follows it
    for node in graph.nodes:
        if node.op is not None and node.op.name in _GATES and is_float(node.dtype):
            gates[node] = node
        elif isinstance(node.op, arithmetic.Arithmetic):
            if gate := next((gates[x] for x in node.operands if x in gates), None):
                gates[node] = gate
            if gate and node.op in (arithmetic.multiply, arithmetic.divide):
                for x in _possible_inputs(gate):
                    if name := _activation_of(node, x, uses):
                        yield node, Node(node.spec, Activate(as_activation(name)), (x,))
                        break


def _possible_inputs(gate: Node) -> Iterator[Node]:
    node = gate
    for _ in range(_DEEPEST):
        node = next((x for x in node.operands if not x.is_constant), node)
        yield node
        if not isinstance(node.op, arithmetic.Arithmetic):
            return


def _activation_of(result: Node, x: Node, uses: Counter[Node]) -> str | None:
    forms = {x: _Form(_X)}

    def form_of(node: Node, depth: int) -> _Form:
        if (number := number_of(node)) is not None:
            return _Form((number,))
        if (node.shape, node.dtype) != (result.shape, result.dtype):
            raise _NoFormError
        if node not in forms:
            if node.op is None or depth == _DEEPEST:
                raise _NoFormError
            forms[node] = _apply(node.op.name, *(form_of(y, depth + 1) for y in node.operands))
        return forms[node]

    try:
        form = form_of(result, 0)
    except _NoFormError:
        return None
    # A gradient may need the steps on the way, and they would then be computed twice.
    inner_uses = Counter(y for node in forms if node is not x for y in node.operands)
    if any(uses[node] > inner_uses[node] for node in forms if node not in (x, result)):
        return None
    tolerance = _TOLERANCES.get(result.dtype.name, 0)
    return next(
        (name for name, own in _ACTIVATIONS.items() if _are_close(form, own, tolerance)), None
    )


def _apply(name: str, a: _Form, b: _Form | None = None, *_: _Form) -> _Form:
    if b is None:
        return _negated(a) if name == "negative" else _through_gate(name, a)
    if name in ("add", "subtract") and not (a.gate and b.gate):
        b = _negated(b) if name == "subtract" else b
        return (a if a.gate else b)._replace(p=_sum(a.p, b.p))
    if name == "multiply" and not (a.gate and b.gate):
        return _times(a, b.p) if a.gate else _times(b, a.p)
    if name == "divide" and len(b.p) == 1 and b.p[0]:
        if not b.gate:
            return _times(a, (1 / b.p[0],))
        if b.gate == "exp" and b.q == b.p and not a.gate:
            return _Form((), _product(a.p, (1 / b.p[0],)), "sigmoid", _product(b.r, (-1,)))
    if name == "power" and b in (_Form((2,)), _Form((3,))) and not a.gate:
        return _Form(reduce(_product, [a.p] * int(b.p[0])))
    raise _NoFormError


def _through_gate(name: str, a: _Form) -> _Form:
    if a.gate or name not in _GATES:
        raise _NoFormError
    if name == "tanh":
        return _Form((-1,), (2,), "sigmoid", _product(a.p, (2,)))
    if name == "relu6":
        return _Form((), (6,), "hardsigmoid", _sum(a.p, (-3,)))
    return _Form((), (1,), name, a.p)


def _negated(a: _Form) -> _Form:
    return _times(a, (-1,))


def _times(a: _Form, factor: _Polynomial) -> _Form:
    return a._replace(p=_product(a.p, factor), q=_product(a.q, factor))


def _sum(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    return tuple(map(sum, zip_longest(a, b, fillvalue=0)))


def _product(a: _Polynomial, b: _Polynomial) -> _Polynomial:
    return tuple(np.convolve(a, b).tolist()) if a and b else ()


def _are_close(a: _Form, b: _Form, tolerance: float) -> bool:
    pairs = (
        pair
        for x, y in ((a.p, b.p), (a.q, b.q), (a.r, b.r))
        for pair in zip_longest(x, y, fillvalue=0)
    )
    return a.gate == b.gate and all(abs(x - y) <= tolerance * abs(y) for x, y in pairs)
