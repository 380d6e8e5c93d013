"""NumPy's and CuPy's ufuncs as ops, with their gradient rules."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from .._arrays.device import Device
from .._base.activations import NO_ACTIVATION, Activation
from .._base.dtypes import DType, is_complex
from .._base.types import Array
from .elementwise import Elementwise, Operation
from .op import Op, Term


@dataclass(frozen=True)
class Arithmetic(Elementwise):
    """The ufunc of this name. A number among its operands takes the other operand's type."""

    name: str

    @property
    def instruction(self) -> tuple[Operation, Activation] | None:
        operation = Operation.__members__.get(self.name.upper())
        return None if operation is None else (operation, NO_ACTIVATION)

    def result_type(self, *dtypes: DType) -> DType:
        return _ufunc_type(self.name, *dtypes)

    def run(self, device: Device, out: Array, *operands: Array) -> None:
        dtype = None if out.dtype == bool else out.dtype  # NumPy 1 would narrow a 0-d operand
        getattr(device.xp, self.name)(*operands, out=out, dtype=dtype)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        if self not in _RULES:
            return super().gradient(index, gy, y, *operands)
        return _RULES[self][index](gy, y, *operands)

    def wants_dense(self, index: int) -> bool:
        return self.name == "add"


class _Negative(Arithmetic):
    """NumPy 2.4's `negative` is wrong for some loops in which both arrays are strided.

    The result has no gaps, so with an operand of the same strides the loop is never such a one.
    """

    def run(self, device: Device, out: Array, *operands: Array) -> None:
        (x,) = operands
        if x.strides != out.strides:
            device.copy(x, out)
            x = out
        super().run(device, out, x)


@cache
def _ufunc_type(name: str, *dtypes: DType) -> DType:
    dtype: DType = getattr(np, name)(*(np.empty(0, dtype) for dtype in dtypes)).dtype
    return dtype


add = Arithmetic("add")
subtract = Arithmetic("subtract")
multiply = Arithmetic("multiply")
divide = Arithmetic("divide")
negative = _Negative("negative")
exp = Arithmetic("exp")
log = Arithmetic("log")
sqrt = Arithmetic("sqrt")
_equal = Arithmetic("equal")
_conjugate = Arithmetic("conjugate")


def is_zero(x: Term) -> Term:
    return _equal(x, 0)  # CuPy's logical_not takes no complex numbers


def chain(gy: Term, derivative: Term, op: Arithmetic = multiply) -> Term:
    """A complex gradient is the Hermitian adjoint, as the layers' gradients are."""
    return op(gy, _conjugate(derivative) if is_complex(gy.dtype) else derivative)


# One rule for each operand.
_RULES: dict[Op, tuple[Callable[..., Term], ...]] = {
    add: (lambda gy, y, a, b: gy, lambda gy, y, a, b: gy),
    subtract: (lambda gy, y, a, b: gy, lambda gy, y, a, b: negative(gy)),
    multiply: (lambda gy, y, a, b: chain(gy, b), lambda gy, y, a, b: chain(gy, a)),
    divide: (
        lambda gy, y, a, b: chain(gy, b, divide),
        lambda gy, y, a, b: negative(chain(gy, divide(y, b))),
    ),
    negative: (lambda gy, y, a: negative(gy),),
    exp: (lambda gy, y, a: chain(gy, y),),
    sqrt: (lambda gy, y, a: chain(gy, add(y, y), divide),),
    log: (lambda gy, y, a: chain(gy, a, divide),),
    _equal: (lambda gy, y, a, b: None, lambda gy, y, a, b: None),
    _conjugate: (lambda gy, y, a: _conjugate(gy),),
}
