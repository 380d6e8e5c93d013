"""Walking back from a result, and adding up the gradients on the way."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np

from .._arrays.operands import addressable
from .._arrays.results import check_out
from .._arrays.specs import Spec, byte_range, filled, spec_of
from .._base.arguments import check_shape
from .._base.dtypes import DType, gradient_type, is_complex, is_integer
from .._base.errors import ShapeError
from .._base.types import Array
from .._ops import arithmetic
from .._ops.copies import Cast
from .._ops.op import Call, Op, Term, View, check_one_device
from .._ops.shapes import Reshape
from .._ops.sums import Sum
from ._recorded import Recorded, as_recorded, evaluated, is_traced, recorded_operands, this_thread


@dataclass(frozen=True)
class _Final(Op):
    """Stands in the history of a gradient that cannot be differentiated."""

    name: str

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> NoReturn:
        raise NotImplementedError(f"{self.name} has no second derivative")


def _cast(x: Recorded, dtype: DType) -> Recorded:
    return Recorded._evaluate(Cast(dtype)(x))


def _fit(gradient: Recorded, spec: Spec) -> Recorded:
    """Undo the broadcasting and the promotion of an operand. An integer's gradient stays float."""
    dtype = np.empty(0, gradient.dtype).real.dtype if is_integer(spec.dtype) else spec.dtype
    if gradient.shape != spec.shape:
        lengths = (None,) * (gradient.ndim - spec.ndim) + spec.shape
        axes = tuple(i for i, n in enumerate(gradient.shape) if lengths[i] != n)
        total = Sum(axes, gradient.dtype if is_complex(gradient.dtype) else dtype)
        gradient = evaluated(Reshape(spec.shape)(total(gradient)))
    return gradient if gradient.dtype == dtype else _cast(gradient, dtype)


class _Total:
    """The gradient of one Variable, as a sum of terms.

    Once the sum has an array to itself, later terms are added to that in place, unless the sum is
    being recorded or traced.
    """

    def __init__(self, spec: Spec, in_place: bool, start: Array | None = None) -> None:
        self._spec, self._in_place = spec, in_place
        self.sum = None if start is None else Recorded._of(start)
        self._is_own = start is not None

    def add(self, term: Term) -> None:
        is_new = isinstance(term, Call) and not isinstance(term.op, View)
        if is_new:
            term = term._replace(operands=recorded_operands(term.operands))
            if self._accumulate(term):
                return
        unfitted = evaluated(term)
        term = _fit(unfitted, self._spec)
        if self.sum is None:
            self.sum, self._is_own = term, is_new or term is not unfitted
        elif self._in_place and self._is_own:
            with self._spec.device.current():
                self._spec.device.xp.add(self.sum._value, term._value, out=self.sum._value)
        else:
            # An own sum keeps its order and its dtype, as it would if it were added to in place.
            spec = self.sum._spec if self._is_own else None
            self.sum, self._is_own = Recorded._evaluate(arithmetic.add(self.sum, term), spec), True

    def _accumulate(self, call: Call) -> bool:
        """Have the kernel add its result to the sum, if it can."""
        if self.sum is None or not (self._in_place and self._is_own and call.op.accumulates):
            return False
        out, arrays = self.sum._value, [addressable(operand._value) for operand in call.operands]
        shape, dtype, _, device = call.op.result(*map(spec_of, arrays))
        if (shape, dtype) != (out.shape, out.dtype) or not device.is_addressable(out):
            return False
        with device.current():
            call.op.kernel(device, accumulate=True)(out, *arrays)
        return True

    def result(self) -> Recorded:
        """The sum, in an array that nothing else shares."""
        if self.sum is None:
            return Recorded._of(filled(self._spec.dense(dtype=gradient_type(self._spec.dtype)), 0))
        self._is_own, is_own = False, self._is_own
        return self.sum if is_own else _cast(self.sum, self.sum.dtype)


def _history(y: Recorded, is_target: Callable[[Recorded], bool]) -> dict[int, Recorded]:
    """The Variables between the targets and `y`, by id, each after its operands."""
    between: dict[int, Recorded] = {}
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
    history: dict[int, Recorded],
    y: Recorded,
    gy: Recorded,
    targets: dict[int, _Total],
    create_graph: bool,
) -> None:
    """Add to each target's total its share of `gy`."""
    totals, in_place = dict(targets), _adds_in_place(y, gy, create_graph)

    def add(variable: Recorded, term: Term) -> None:
        if id(variable) not in totals:
            totals[id(variable)] = _Total(variable._spec, in_place)
        totals[id(variable)].add(term)

    add(y, _as_read(gy, create_graph))
    for variable in reversed(history.values()):
        total = totals.pop(id(variable), None)
        wanted = [i for i, x in enumerate(variable._operands) if id(x) in history]
        if total is not None and total.sum is not None and wanted:
            for operand, term in _operand_gradients(variable, total.sum, wanted, create_graph):
                add(operand, term)


def _operand_gradients(
    variable: Recorded, gy: Recorded, wanted: list[int], create_graph: bool
) -> Iterator[tuple[Recorded, Term]]:
    """The wanted operands of `variable`'s op, each with its gradient unless that is zero."""
    op = variable._op
    assert op is not None
    y: Term = _as_read(variable, create_graph)
    is_channels_last = op.makes_image and y._spec.is_channels_last
    operands = tuple(_as_read(operand, create_graph) for operand in variable._operands)
    if variable._siblings:
        y = Recorded._of_siblings(variable._siblings, op, operands)
    gy = evaluated(op.before_gradients(gy, y))
    if is_channels_last and not gy._spec.is_dense:
        # The kernels follow gy's order, which a broadcast or a slice has lost.
        gy = evaluated(Cast(gy.dtype)(gy).in_order(True))
    for index in wanted:
        term = op.gradient(index, gy, y, *operands)
        if term is None:
            continue
        if create_graph and not op.has_second_derivative:
            final = _Final(op.name.partition("+")[0])
            term = Recorded._of(evaluated(term)._value, final, (variable, gy))
        yield variable._operands[index], term


def _as_read(variable: Recorded, create_graph: bool) -> Recorded:
    """What a gradient rule gets: a constant, unless its own steps are to be recorded."""
    return variable if create_graph else Recorded._of(variable._value)


def _adds_in_place(y: Recorded, gy: Recorded, create_graph: bool) -> bool:
    return not (create_graph or this_thread.tracer or is_traced(y) or is_traced(gy))


def _seed(y: Recorded, gy: Any) -> Recorded:
    spec = y._spec
    dtype = gradient_type(spec.dtype)
    if gy is None:
        if spec.size != 1:
            raise ShapeError(f"a result of shape {spec.shape} is not a scalar, so it needs gy")
        return Recorded._of(filled(spec.dense(dtype=dtype), 1))
    if isinstance(gy, (int, float)) and spec.size == 1:
        return Recorded._of(filled(spec.dense(dtype=dtype), gy))
    seed = as_recorded("gy", gy)
    check_shape("gy", seed.shape, spec.shape)
    check_one_device("the gradient", spec, seed._spec)
    if is_complex(seed.dtype) and not is_complex(dtype):
        raise TypeError(f"gy has dtype {seed.dtype}, but the result is real")
    return seed if seed.dtype == dtype else _cast(seed, dtype)


def _with_grad_in_use(leaves: list[Recorded], inputs: Collection[Recorded]) -> list[Recorded]:
    """The leaves whose `grad` may share memory with one of the inputs."""
    leaves = [leaf for leaf in leaves if leaf.grad is not None]
    if not leaves:
        return []
    starts, ends = zip(*sorted(byte_range(x._value) for x in inputs), strict=True)
    furthest_end = list(accumulate(ends, max, initial=0))  # of the first so many inputs

    def is_in_use(start: int, end: int) -> bool:
        return bool(furthest_end[bisect_left(starts, end)] > start)

    return [leaf for leaf in leaves if is_in_use(*byte_range(leaf.grad))]


def backward(y: Recorded, gy: Any) -> None:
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
            check_out("grad", leaf.grad, leaf._spec.dense(dtype=gradient_type(leaf.dtype)))
    totals = {id(leaf): _Total(leaf._spec, True, leaf.grad) for leaf in leaves}
    # A grad that is still to be read must not change, so its terms are summed apart until the end.
    apart = {id(leaf): _Total(leaf._spec, True) for leaf in _with_grad_in_use(leaves, inputs)}
    _propagate(history, y, seed, totals | apart, create_graph=False)
    sums = {key: total.result() for key, total in apart.items()}
    for key, term in sums.items():
        totals[key].add(term)
    for leaf in leaves:
        leaf.grad = totals[id(leaf)].result()._value


def find_gradients(
    y: Recorded, xs: Sequence[Recorded], gy: Any, create_graph: bool
) -> list[Recorded]:
    seed = _seed(y, gy)
    totals = {id(x): _Total(x._spec, _adds_in_place(y, seed, create_graph)) for x in xs}
    _propagate(_history(y, lambda x: id(x) in totals), y, seed, totals, create_graph)
    return [totals[id(x)].result() for x in xs]
