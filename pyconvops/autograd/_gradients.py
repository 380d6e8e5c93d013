"""Walking back from a result, and adding up the gradients on the way."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np

from .._arguments import as_bool, check_shape, show
from .._dtypes import is_complex, is_integer
from .._errors import ShapeError
from .._results import check_out
from .._types import Array
from . import _ops
from ._ops import Call, Op, View
from ._ops.base import Term, check_one_device
from ._specs import Spec, addressable, byte_range, filled, gradient_type, spec_of
from ._tracing import this_thread
from ._variable import Variable, apply, as_operands, as_variable, is_traced, record


@dataclass(frozen=True)
class _Final(Op):
    """Stands in the history of a gradient that cannot be differentiated."""

    name: str

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> NoReturn:
        raise NotImplementedError(f"{self.name} has no second derivative")


def _evaluate(term: Term) -> Any:
    return apply(term.op, *map(_evaluate, term.operands)) if isinstance(term, Call) else term


def _fit(gradient: Variable, spec: Spec) -> Variable:
    """Undo the broadcasting and the promotion of an operand. An integer's gradient stays float."""
    dtype = np.empty(0, gradient.dtype).real.dtype if is_integer(spec.dtype) else spec.dtype
    if gradient.shape != spec.shape:
        lengths = (None,) * (gradient.ndim - spec.ndim) + spec.shape
        axes = tuple(i for i, n in enumerate(gradient.shape) if lengths[i] != n)
        total = _ops.Sum(axes, gradient.dtype if is_complex(gradient.dtype) else dtype)
        gradient = _evaluate(_ops.Reshape(spec.shape)(total(gradient)))
    return gradient if gradient.dtype == dtype else apply(_ops.Cast(dtype), gradient)


class _Total:
    """The gradient of one Variable, as a sum of terms.

    Once the sum has an array to itself, later terms are added to that in place, unless the sum is
    being recorded or traced.
    """

    def __init__(self, spec: Spec, in_place: bool, start: Array | None = None) -> None:
        self._spec, self._in_place = spec, in_place
        self.sum = None if start is None else record(start)
        self._is_own = start is not None

    def add(self, term: Term) -> None:
        is_new = isinstance(term, Call) and not isinstance(term.op, View)
        if is_new:
            term = term.op(*as_operands([_evaluate(operand) for operand in term.operands]))
            if self._accumulate(term):
                return
        unfitted = _evaluate(term)
        term = _fit(unfitted, self._spec)
        if self.sum is None:
            self.sum, self._is_own = term, is_new or term is not unfitted
        elif self._in_place and self._is_own:
            with self._spec.device.current():
                self._spec.device.xp.add(self.sum._value, term._value, out=self.sum._value)
        else:
            # An own sum keeps its order and its dtype, as it would if it were added to in place.
            spec = self.sum._spec if self._is_own else None
            self.sum, self._is_own = apply(_ops.add, self.sum, term, spec=spec), True

    def _accumulate(self, call: Call) -> bool:
        """Have the kernel add its result to the sum, if it can."""
        if self.sum is None or not (self._in_place and self._is_own and call.op.accumulates):
            return False
        out, arrays = self.sum._value, [addressable(operand._value) for operand in call.operands]
        shape, dtype, _, device = call.op.result(*map(spec_of, arrays))
        if (shape, dtype) != (out.shape, out.dtype) or not device.is_addressable(out):
            return False
        with device.current():
            call.op.run(device, out, *arrays, accumulate=True)
        return True

    def result(self) -> Variable:
        """The sum, in an array that nothing else shares."""
        if self.sum is None:
            return record(filled(self._spec.dense(dtype=gradient_type(self._spec.dtype)), 0))
        self._is_own, is_own = False, self._is_own
        return self.sum if is_own else apply(_ops.Cast(self.sum.dtype), self.sum)


def _history(y: Variable, is_target: Callable[[Variable], bool]) -> dict[int, Variable]:
    """The Variables between the targets and `y`, by id, each after its operands."""
    between: dict[int, Variable] = {}
    seen = {id(y)}
    stack = [(y, iter(y._operands))]
    while stack:
        variable, operands = stack[-1]
        operand = next((x for x in operands if x._tracked and id(x) not in seen), None)
        if operand is not None:
            seen.add(id(operand))
            stack.append((operand, iter(operand._operands)))
            continue
        stack.pop()
        if is_target(variable) or any(id(x) in between for x in variable._operands):
            between[id(variable)] = variable
    return between


def _propagate(
    history: dict[int, Variable],
    y: Variable,
    gy: Variable,
    targets: dict[int, _Total],
    create_graph: bool,
) -> None:
    """Add to each target's total its share of `gy`."""
    totals, in_place = dict(targets), _adds_in_place(y, gy, create_graph)

    def add(variable: Variable, term: Term) -> None:
        if id(variable) not in totals:
            totals[id(variable)] = _Total(variable._spec, in_place)
        totals[id(variable)].add(term)

    def read(variable: Variable) -> Variable:
        return variable if create_graph else record(variable._value)

    add(y, read(gy))
    for variable in reversed(history.values()):
        op, total = variable._op, totals.pop(id(variable), None)
        wanted = [(i, x) for i, x in enumerate(variable._operands) if id(x) in history]
        if op is None or total is None or total.sum is None or not wanted:
            continue
        result, *operands = map(read, (variable, *variable._operands))
        upstream = _evaluate(op.before_gradients(total.sum, result))
        if op.makes_image and result._spec.is_channels_last and not upstream._spec.is_dense:
            # The kernels follow gy's order, which a broadcast or a slice has lost.
            upstream = apply(_ops.Cast(upstream.dtype, channels_last=True), upstream)
        for index, operand in wanted:
            term = op.gradient(index, upstream, result, *operands)
            if term is None:
                continue
            if create_graph and not op.has_second_derivative:
                name = op.name.partition("+")[0]
                term = record(_evaluate(term)._value, _Final(name), (variable, upstream))
            add(operand, term)


def _adds_in_place(y: Variable, gy: Variable, create_graph: bool) -> bool:
    return not (create_graph or this_thread.tracer or is_traced(y) or is_traced(gy))


def _seed(y: Variable, gy: Any) -> Variable:
    spec = y._spec
    dtype = gradient_type(spec.dtype)
    if gy is None:
        if spec.size != 1:
            raise ShapeError(f"a result of shape {spec.shape} is not a scalar, so it needs gy")
        return record(filled(spec.dense(dtype=dtype), 1))
    if isinstance(gy, (int, float)) and spec.size == 1:
        return record(filled(spec.dense(dtype=dtype), gy))
    seed = as_variable("gy", gy)
    check_shape("gy", seed.shape, spec.shape)
    check_one_device("the gradient", spec, seed._spec)
    if is_complex(seed.dtype) and not is_complex(dtype):
        raise TypeError(f"gy has dtype {seed.dtype}, but the result is real")
    return seed if seed.dtype == dtype else apply(_ops.Cast(dtype), seed)


def _with_grad_in_use(leaves: list[Variable], inputs: Collection[Variable]) -> list[Variable]:
    """The leaves whose `grad` may share memory with one of the inputs."""
    leaves = [leaf for leaf in leaves if leaf.grad is not None]
    if not leaves:
        return []
    starts, ends = zip(*sorted(byte_range(x._value) for x in inputs), strict=True)
    furthest_end = list(accumulate(ends, max, initial=0))  # of the first so many inputs

    def is_in_use(start: int, end: int) -> bool:
        return bool(furthest_end[bisect_left(starts, end)] > start)

    return [leaf for leaf in leaves if is_in_use(*byte_range(leaf.grad))]


def backward(y: Variable, gy: Any) -> None:
    seed = _seed(y, gy)
    history = _history(y, lambda variable: variable._tracked and variable._op is None)
    operands = (x for variable in history.values() for x in variable._operands)
    inputs = {id(x): x for x in (y, seed, *operands)}.values()
    if any(map(is_traced, inputs)):
        raise TypeError(
            "backward() cannot run on a traced value; use compile(fn, grad=...) or autograd.grad"
        )
    leaves = [variable for variable in history.values() if variable._op is None]
    for leaf in leaves:
        if leaf.grad is not None:
            check_out(leaf._spec.device, leaf.grad, leaf.shape, gradient_type(leaf.dtype), "grad")
    totals = {id(leaf): _Total(leaf._spec, True, leaf.grad) for leaf in leaves}
    # A grad that is still to be read must not change, so its terms are summed apart until the end.
    apart = {id(leaf): _Total(leaf._spec, True) for leaf in _with_grad_in_use(leaves, inputs)}
    _propagate(history, y, seed, totals | apart, create_graph=False)
    sums = {key: total.result() for key, total in apart.items()}
    for key, term in sums.items():
        totals[key].add(term)
    for leaf in leaves:
        leaf.grad = totals[id(leaf)].result()._value


def grad(
    y: Variable, xs: Sequence[Variable], gy: Array | None = None, *, create_graph: bool = False
) -> tuple[Variable, ...]:
    """The gradients of `y` with respect to `xs`. No Variable's `grad` is touched.

    Parameters
    ----------
    y : Variable
        The result to differentiate.
    xs : sequence of Variables
        Leaves, or results on the way from them to `y`.
    gy : array or Variable, optional
        The gradient of `y`. It is needed unless `y` is a scalar.
    create_graph : bool
        Record how the gradients are computed, so that they can be differentiated in turn.

    Returns
    -------
    tuple of Variables
        One for each of `xs`, with zeros for one that `y` does not depend on.

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> x = ag.Variable(np.array(2.0))
    >>> (slope,) = ag.grad(x**3, [x], create_graph=True)
    >>> ag.grad(slope, [x])
    (Variable(array(12.)),)
    """
    create_graph = as_bool("create_graph", create_graph)
    if not isinstance(y, Variable):
        raise TypeError(f"y must be a Variable, got {show(y)}")
    if not isinstance(xs, (list, tuple)):
        raise TypeError(f"xs must be a list or tuple of Variables, got {show(xs)}")
    for i, x in enumerate(xs):
        if not isinstance(x, Variable):
            raise TypeError(f"xs[{i}] must be a Variable, got {show(x)}")
        if not x._tracked:
            raise ValueError(
                f"xs[{i}] was computed from constants alone, so its uses were not recorded; "
                "wrap it in Variable() before using it"
            )
    seed = _seed(y, gy)
    totals = {id(x): _Total(x._spec, _adds_in_place(y, seed, create_graph)) for x in xs}
    _propagate(_history(y, lambda x: id(x) in totals), y, seed, totals, create_graph)
    return tuple(totals[id(x)].result() for x in xs)
