"""Arrays that remember how they were computed."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, SupportsIndex

import numpy as np

from .._arguments import as_bool, as_int, is_sequence, show
from .._dtypes import FLOAT64, DType, is_complex, is_integer
from .._errors import ShapeError
from .._operands import as_array, check_dtype
from .._transfers import download
from .._types import Array, IntsLike, Result, Shape
from . import _ops
from ._nodes import Node, compute, constant_node, trace
from ._ops import Op
from ._specs import Spec, filled, spec_of
from ._tracing import this_thread


class Variable:
    """An array whose gradient is wanted, or a result that was computed from one.

    It has ``+ - * / **``, negation, basic slicing, `reshape`, `transpose`, `sum` and `mean`, as a
    NumPy array has.

    Parameters
    ----------
    data : array
        A NumPy or CuPy array, which is shared and not copied.

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> x = ag.Variable(np.array([1.0, 2.0]))
    >>> (3 * x**2).sum().backward()
    >>> x.grad
    array([ 6., 12.])
    """

    __module__ = "pyconvops.autograd"
    __slots__ = ("__weakref__", "_grad", "_op", "_operands", "_stored", "_tracked")
    __array_ufunc__ = None  # so that array * variable comes to __rmul__

    _grad: Any  # an array or None
    _stored: Array  # or a Node, while a function is traced
    _tracked: bool  # whether it is a leaf or depends on one; otherwise it is a constant
    _op: Op | None
    _operands: tuple["Variable", ...]

    def __init__(self, data: Array) -> None:
        self._start(value_of("data", data), True)

    def _start(
        self, value: Array, tracked: bool, op: Op | None = None, operands: tuple[Any, ...] = ()
    ) -> None:
        self._stored, self._grad = value, None
        self._tracked, self._op, self._operands = tracked, op, operands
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
    def data(self) -> Result:
        """The array."""
        tracer = this_thread.tracer
        value = self._stored if tracer is None else tracer.data_of(self)
        if type(value) is Node:
            raise TypeError(
                "a traced value has a shape and a dtype but no data, so Python control flow and "
                "NumPy's functions cannot use it. Use autograd's functions on it, or return it "
                "from the compiled function and decide outside"
            )
        return value

    @data.setter
    def data(self, data: Array) -> None:
        self._value = value_of("data", data)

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
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        value = self._value
        return value.spec.dtype if type(value) is Node else value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def _spec(self) -> Spec:
        value = self._value
        return value.spec if type(value) is Node else spec_of(value)

    def zero_grad(self) -> None:
        """Set `grad` to None."""
        self.grad = None

    def backward(self, gy: Array | None = None) -> None:
        """Add the gradient of each leaf that this was computed from into its `grad`, in place.

        Parameters
        ----------
        gy : array, optional
            The gradient of this Variable. It is needed unless that is a scalar.
        """
        from ._gradients import backward  # which is written with Variables

        backward(self, gy)

    def reshape(self, *shape: IntsLike) -> "Variable":
        """The same elements in C order, in a new shape. One length may be -1."""
        lengths = _integers("shape", shape)
        try:
            lengths = np.broadcast_to(0, self.shape).reshape(lengths).shape
        except ValueError:
            raise ShapeError(f"cannot reshape shape {self.shape} into {lengths}") from None
        return apply(_ops.Reshape(lengths), self)

    def transpose(self, *axes: IntsLike | None) -> "Variable":
        """The axes in this order, or reversed if none is given."""
        if not axes or (len(axes) == 1 and axes[0] is None):
            return apply(_ops.Transpose(tuple(reversed(range(self.ndim)))), self)
        order = as_axes("axes", _integers("axes", axes), self.shape)
        if len(order) != self.ndim:
            raise ShapeError(f"axes must name every axis of shape {self.shape}, got {order}")
        return apply(_ops.Transpose(order), self)

    def sum(self, axis: IntsLike | None = None, *, keepdims: bool = False) -> "Variable":
        """The sum over these axes, or over all."""
        dtype = self._spec.dtype
        dtype = np.empty(0, dtype).sum().dtype if is_integer(dtype) else dtype
        return self._reduce("sum", axis, keepdims, dtype)

    def mean(self, axis: IntsLike | None = None, *, keepdims: bool = False) -> "Variable":
        """The mean over these axes, or over all."""
        dtype = self._spec.dtype
        return self._reduce("mean", axis, keepdims, FLOAT64 if is_integer(dtype) else dtype)

    def _reduce(self, name: str, axis: Any, keepdims: Any, dtype: DType) -> "Variable":
        axes = range(self.ndim) if axis is None else _integers("axis", (axis,))
        op = _ops.Sum(tuple(sorted(as_axes("axis", axes, self.shape))), dtype, name)
        if as_bool("keepdims", keepdims):
            return apply(op, self).reshape(op.kept_shape(self.shape))
        return apply(op, self)

    def __getitem__(self, key: Any) -> "Variable":
        return apply(_ops.Slice.of(self.shape, key), self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Variable of shape () has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Variable"]:
        return map(self.__getitem__, range(len(self)))

    def __neg__(self) -> "Variable":
        return apply(_ops.negative, self)

    def __add__(self, other: Any) -> "Variable":
        return apply(_ops.add, self, other)

    def __radd__(self, other: Any) -> "Variable":
        return apply(_ops.add, other, self)

    def __sub__(self, other: Any) -> "Variable":
        return apply(_ops.subtract, self, other)

    def __rsub__(self, other: Any) -> "Variable":
        return apply(_ops.subtract, other, self)

    def __mul__(self, other: Any) -> "Variable":
        return apply(_ops.multiply, self, other)

    def __rmul__(self, other: Any) -> "Variable":
        return apply(_ops.multiply, other, self)

    def __truediv__(self, other: Any) -> "Variable":
        return apply(_ops.divide, self, other)

    def __rtruediv__(self, other: Any) -> "Variable":
        return apply(_ops.divide, other, self)

    def __pow__(self, other: Any) -> "Variable":
        if type(other) in (int, float) and other == 2 and not is_integer(self.dtype):
            return self * self
        return apply(_ops.power, self, other)

    def __rpow__(self, other: Any) -> "Variable":
        return apply(_ops.power, other, self)

    # Each of these reads `data`, and so explains itself to a function that is being traced.

    def __bool__(self) -> bool:
        return bool(download(self.data))

    def __float__(self) -> float:
        return float(download(self.data).item())

    def __int__(self) -> int:
        return int(download(self.data).item())

    def __index__(self) -> int:
        return operator.index(download(self.data))

    def __eq__(self, other: object) -> bool:
        if not (other is None or isinstance(other, Variable)):
            self._refuse()
        for variable in (self, other):
            if variable is not None and type(variable._stored) is Node:
                _ = variable.data  # which one that depends on an argument refuses
        return self is other

    __hash__ = object.__hash__

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"comparing or converting a Variable (of shape {self.data.shape}) would lose its "
            "gradient; use its .data, or autograd's functions"
        )

    __lt__ = __le__ = __gt__ = __ge__ = __array__ = _refuse

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if tracer := this_thread.tracer:
            tracer.data_of(self)  # the trace holds only for the values that were copied
        return super().__reduce_ex__(protocol)

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        if tracer := this_thread.tracer:
            tracer.adopt(self)
        attributes, slots = state
        for name, value in ((attributes or {}) | slots).items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        if is_traced(self):
            return f"<traced Variable of shape {self.shape}, {self.dtype}>"
        return f"Variable({self._value!r})"


def _integers(name: str, arguments: tuple[Any, ...]) -> Shape:
    """Several ints, or one sequence of them."""
    if len(arguments) == 1 and is_sequence(arguments[0]):
        arguments = arguments[0]
    return tuple(as_int(name, argument) for argument in arguments)


def as_axes(name: str, axes: Sequence[SupportsIndex], shape: Shape) -> Shape:
    """Distinct axes of `shape`, counted from the front."""
    given = [as_int(name, axis) for axis in axes]
    for axis in given:
        if not -len(shape) <= axis < len(shape):
            raise np.exceptions.AxisError(axis, len(shape), name)
    positive = tuple(axis % len(shape) for axis in given)
    if len(set(positive)) < len(positive):
        raise ShapeError(f"{name} names an axis twice: {show(given)}")
    return positive


def is_traced(value: Any) -> bool:
    return isinstance(value, Variable) and type(value._value) is Node


def value_of(name: str, data: Any) -> Array:
    if isinstance(data, Variable):
        return data._value
    array = as_array(name, data)
    check_dtype(name, array.dtype, allow_complex=True)
    return array


def record(value: Array, op: Op | None = None, operands: tuple[Variable, ...] = ()) -> Variable:
    """A Variable for the result of `op`. It is a constant unless one of the operands is tracked."""
    variable = Variable.__new__(Variable)
    if any(operand._tracked for operand in operands):
        variable._start(value, True, op, operands)
    else:
        variable._start(value, False)
    return variable


def as_variable(name: str, data: Any) -> Variable:
    return data if isinstance(data, Variable) else record(value_of(name, data))


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, complex, np.number, np.bool_))


def _number_beside(number: Any, other: Spec) -> Variable:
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
    check_dtype("an operand", dtype, allow_complex=True)
    return record(filled(other.dense((), dtype), number))


def as_operands(operands: Sequence[Any]) -> tuple[Variable, ...]:
    given = [x if _is_number(x) else as_variable("an operand", x) for x in operands]
    first = next(x for x in given if isinstance(x, Variable))
    return tuple(x if isinstance(x, Variable) else _number_beside(x, first._spec) for x in given)


def as_node(variable: Variable) -> Node:
    value, tracer = variable._value, this_thread.tracer
    if type(value) is Node:
        return value
    return constant_node(value) if tracer is None else tracer.constant(value)


def apply(op: Op, *operands: Any, spec: Spec | None = None) -> Variable:
    """Run an op on Variables, arrays and numbers, or trace it if one of them is traced.

    `spec` describes the result, where the op is not to decide that.
    """
    variables = as_operands(operands)
    values = [variable._value for variable in variables]
    if Node not in map(type, values):
        return record(compute(op, values, spec), op, variables)
    nodes = tuple(map(as_node, variables))
    return record(trace(op, *nodes) if spec is None else Node(spec, op, nodes), op, variables)
