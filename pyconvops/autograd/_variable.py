"""Arrays that remember how they were computed."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, SupportsIndex

import numpy as np

from .._arrays.devices import HOST
from .._arrays.transfers import download
from .._base.arguments import as_bool, as_int, is_sequence, normalize_axis, show
from .._base.dtypes import FLOAT64, DType, is_float, is_integer
from .._base.errors import ShapeError
from .._base.types import Array, IntsLike, Result, Shape
from .._ops.arithmetic import add, divide, multiply, negative, subtract
from .._ops.nodes import Node
from .._ops.op import Call
from .._ops.powers import Power, has_formula, power
from .._ops.shapes import Reshape, Slice, Transpose
from .._ops.sums import Sum
from ._backward import backward
from ._matmul import matmul
from ._recorded import Recorded, is_traced, this_thread, value_of


class Variable(Recorded):
    """An array whose gradient is wanted, or a result that was computed from one.

    It has ``+ - * / ** @``, negation, basic slicing, `reshape`, `transpose`, `sum` and `mean`, as a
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
    __slots__ = ()
    __array_ufunc__ = None  # so that array * variable comes to __rmul__

    def __init__(self, data: Array) -> None:
        self._start(value_of("data", data), True)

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

    def zero_grad(self) -> None:
        """Set `grad` to None."""
        self.grad = None

    def detach(self) -> "Variable":
        """The same array as a constant, through which no gradient flows."""
        return Variable._of(self._value)

    def backward(self, gy: Array | None = None) -> None:
        """Add the gradient of each leaf that this was computed from into its `grad`, in place.

        Parameters
        ----------
        gy : array, optional
            The gradient of this Variable. It is needed unless that is a scalar.
        """
        backward(self, gy)

    def reshape(self, *shape: IntsLike) -> "Variable":
        """The same elements in C order, in a new shape. One length may be -1."""
        lengths = _integers("shape", shape)
        try:
            lengths = np.broadcast_to(0, self.shape).reshape(lengths).shape
        except ValueError:
            raise ShapeError(f"cannot reshape shape {self.shape} into {lengths}") from None
        return evaluate(Reshape(lengths)(self))

    def transpose(self, *axes: IntsLike | None) -> "Variable":
        """The axes in this order, or reversed if none is given."""
        if not axes or (len(axes) == 1 and axes[0] is None):
            return evaluate(Transpose(tuple(reversed(range(self.ndim))))(self))
        order = as_axes("axes", _integers("axes", axes), self.shape)
        if len(order) != self.ndim:
            raise ShapeError(f"axes must name every axis of shape {self.shape}, got {order}")
        return evaluate(Transpose(order)(self))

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
        op = Sum(tuple(sorted(as_axes("axis", axes, self.shape))), dtype, name)
        if as_bool("keepdims", keepdims):
            return evaluate(op(self)).reshape(op.kept_shape(self.shape))
        return evaluate(op(self))

    def __getitem__(self, key: Any) -> "Variable":
        return evaluate(Slice.of(self.shape, key)(self))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Variable of shape () has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Variable"]:
        return map(self.__getitem__, range(len(self)))

    def __neg__(self) -> "Variable":
        return evaluate(negative(self))

    def __add__(self, other: Any) -> "Variable":
        return evaluate(add(self, other))

    def __radd__(self, other: Any) -> "Variable":
        return evaluate(add(other, self))

    def __sub__(self, other: Any) -> "Variable":
        return evaluate(subtract(self, other))

    def __rsub__(self, other: Any) -> "Variable":
        return evaluate(subtract(other, self))

    def __mul__(self, other: Any) -> "Variable":
        return evaluate(multiply(self, other))

    def __rmul__(self, other: Any) -> "Variable":
        return evaluate(multiply(other, self))

    def __truediv__(self, other: Any) -> "Variable":
        return evaluate(divide(self, other))

    def __rtruediv__(self, other: Any) -> "Variable":
        return evaluate(divide(other, self))

    def __matmul__(self, other: Any) -> "Variable":
        return evaluate(matmul(self, other))

    def __rmatmul__(self, other: Any) -> "Variable":
        return evaluate(matmul(other, self))

    def __pow__(self, other: Any) -> "Variable":
        is_number = type(other) in (int, float)
        if is_number and has_formula(other) and is_float(self.dtype) and self._spec.device is HOST:
            return evaluate(Power(exponent=other)(self, other))
        if is_number and other == 2 and not is_integer(self.dtype):
            return self * self
        return evaluate(power(self, other))

    def __rpow__(self, other: Any) -> "Variable":
        return evaluate(power(other, self))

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
                _ = variable.data  # This raises if the value depends on an argument.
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
        self._siblings = ()  # which the first release did not store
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
    positive = tuple(normalize_axis(axis, len(shape), name) for axis in given)
    if len(set(positive)) < len(positive):
        raise ShapeError(f"{name} names an axis twice: {show(given)}")
    return positive


def evaluate(call: Call) -> Variable:
    """The Variable of an op on Variables, arrays, numbers and the terms of other ops."""
    return Variable._evaluate(call)


def evaluate_each(call: Call) -> tuple[Variable, ...]:
    """A Variable for each result of a `MultiOp`."""
    return Variable._evaluate_siblings(call)
