"""Values that remember the op which made them, and how a tracing compiler steps in between."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from .._arrays.operands import as_array, real_or_complex_dtype
from .._arrays.specs import Spec, filled, spec_of
from .._base.dtypes import DType, is_complex, is_integer
from .._base.types import Array, Shape
from .._ops.nodes import Node, constant_node, trace
from .._ops.op import Call, Op, Term
from .._ops.running import compute_siblings

_Self = TypeVar("_Self", bound="Recorded")


class TracerHooks(Protocol):
    """It stands between the traced function and each Variable. A value is an array or a Node."""

    def adopt(self, variable: "Recorded") -> None:
        """Note that the function has made this Variable. It closes over all others."""

    def value_of(self, variable: "Recorded") -> Array:
        """What the Variable holds, as the function sees it."""

    def assign(self, variable: "Recorded", value: Array) -> None:
        """Make the Variable hold another value."""

    def data_of(self, variable: "Recorded") -> Array:
        """The Variable's array, or its Node if it depends on the function's arguments."""

    def depends_on_arguments(self, variables: Iterable["Recorded"]) -> bool:
        """Whether any of them does."""

    def grad_of(self, variable: "Recorded") -> Array:
        """The Variable's `grad`."""

    def constant(self, array: Array) -> Node:
        """The node of an array that a traced op reads."""


class _ThisThread(threading.local):
    tracer: TracerHooks | None = None


this_thread = _ThisThread()


class Recorded:
    """All that gradients need of a Variable. Constants and a gradient's steps are just this."""

    __slots__ = ("__weakref__", "_grad", "_op", "_operands", "_siblings", "_stored", "_tracked")

    _grad: Any  # an array or None
    _stored: Array  # or a Node, while a function is traced
    _tracked: bool  # whether it is a leaf or depends on one; otherwise it is a constant
    _op: Op | None
    _operands: tuple["Recorded", ...]
    _siblings: Sequence[Array]  # the values of all the op's results, if it has several

    @classmethod
    def _of(
        cls: type[_Self],
        value: Array,
        op: Op | None = None,
        operands: tuple["Recorded", ...] = (),
        siblings: Sequence[Array] = (),
    ) -> _Self:
        """The result of `op`. It is a constant unless one of the operands is tracked."""
        result = cls.__new__(cls)
        if any(operand._tracked for operand in operands):
            result._start(value, True, op, operands, siblings)
        else:
            result._start(value, False)
        return result

    @classmethod
    def _evaluate(cls: type[_Self], call: Call, spec: Spec | None = None) -> _Self:
        """Run an op on terms, arrays and numbers, or trace it if one of them is traced.

        `spec` describes the result, where the op is not to decide that.
        """
        op, operands = call.op, recorded_operands(call.operands)
        if call.channels_last is not None:
            natural = op.result(*(operand._spec for operand in operands))
            spec = natural.dense(channels_last=call.channels_last)
        values = _results(op, operands, spec)
        return cls._of(values[op.place], op, operands, values if len(values) > 1 else ())

    @classmethod
    def _evaluate_siblings(cls: type[_Self], call: Call) -> tuple[_Self, ...]:
        """All the results of a `MultiOp`, from one run."""
        operands = recorded_operands(call.operands)
        return cls._of_siblings(_results(call.op, operands, None), call.op, operands)

    @classmethod
    def _of_siblings(
        cls: type[_Self], values: Sequence[Array], op: Op, operands: tuple["Recorded", ...]
    ) -> tuple[_Self, ...]:
        results = zip(values, op.siblings(), strict=True)
        return tuple(cls._of(value, sibling, operands, values) for value, sibling in results)

    def _start(
        self,
        value: Array,
        tracked: bool,
        op: Op | None = None,
        operands: tuple["Recorded", ...] = (),
        siblings: Sequence[Array] = (),
    ) -> None:
        self._stored, self._grad, self._tracked = value, None, tracked
        self._op, self._operands, self._siblings = op, operands, siblings
        if tracer := this_thread.tracer:
            tracer.adopt(self)

    @property
    def _value(self) -> Array:
        """What ops read. To a function that is traced, a Variable from outside holds a Node."""
        tracer = this_thread.tracer
        return self._stored if tracer is None else tracer.value_of(self)

    @_value.setter
    def _value(self, value: Array) -> None:
        if tracer := this_thread.tracer:
            tracer.assign(self, value)
        else:
            self._stored = value

    @property
    def grad(self) -> Any:
        """The sum of what `backward` has found for this Variable if it is a leaf, or None."""
        tracer = this_thread.tracer
        return self._grad if tracer is None else tracer.grad_of(self)

    @grad.setter
    def grad(self, grad: Any) -> None:
        self._grad = grad

    @property
    def shape(self) -> Shape:
        shape: Shape = self._value.shape
        return shape

    @property
    def dtype(self) -> DType:
        dtype: DType = self._value.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def _spec(self) -> Spec:
        value = self._value
        return value.spec if type(value) is Node else spec_of(value)


def _results(op: Op, operands: Sequence[Recorded], spec: Spec | None) -> list[Array]:
    """The arrays of the op's siblings, or their nodes."""
    values = [operand._value for operand in operands]
    if Node not in map(type, values):
        return compute_siblings(op, values, None if spec is None else spec.allocate())
    nodes = tuple(map(as_node, operands))
    return [
        Node(spec, op, nodes) if spec is not None and place == op.place else trace(sibling, *nodes)
        for place, sibling in enumerate(op.siblings())
    ]


def is_traced(value: Any) -> bool:
    return isinstance(value, Recorded) and type(value._value) is Node


def value_of(name: str, data: Any) -> Array:
    if isinstance(data, Recorded):
        return data._value
    array = as_array(name, data)
    real_or_complex_dtype(name, array.dtype)
    return array


def as_recorded(name: str, data: Any) -> Recorded:
    """A Variable as it is, and anything else that can be an array as a constant."""
    return data if isinstance(data, Recorded) else Recorded._of(value_of(name, data))


def evaluated(term: Term) -> Any:
    return Recorded._evaluate(term) if isinstance(term, Call) else term


def recorded_operands(terms: Sequence[Term]) -> tuple[Recorded, ...]:
    given = [x if _is_number(x) else as_recorded("an operand", evaluated(x)) for x in terms]
    first = next(x for x in given if isinstance(x, Recorded))
    return tuple(x if isinstance(x, Recorded) else _number_beside(x, first._spec) for x in given)


def as_node(variable: Recorded) -> Node:
    value, tracer = variable._value, this_thread.tracer
    if type(value) is Node:
        return value
    return constant_node(value) if tracer is None else tracer.constant(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, np.number, np.bool_))


def _number_beside(number: Any, other: Spec) -> Recorded:
    """As in NumPy 2, a Python number does not widen an array of its own kind or a higher one."""
    dtype = other.dtype
    if isinstance(number, np.generic):
        dtype = number.dtype
    elif isinstance(number, complex):
        dtype = np.result_type(np.complex64, dtype)
    elif is_integer(dtype):
        fits = dtype.kind != "b" and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
        dtype = dtype if fits and isinstance(number, int) else np.asarray(number).dtype
    elif not is_complex(dtype):
        number = float(number)
    real_or_complex_dtype("an operand", dtype)
    return Recorded._of(filled(other.dense((), dtype), number))
