"""Powers. Small whole and half exponents are products and roots, which are far faster than pow."""

from dataclasses import dataclass
from functools import cache

from .._arrays.device import Device
from .._arrays.devices import HOST
from .._base.dtypes import DType, arithmetic_type, is_complex, is_float
from .._base.types import Array
from .arithmetic import Arithmetic, add, chain, is_zero, log, multiply, sqrt, subtract
from .copies import Cast
from .formula import Formula, Symbol
from .fused import Fused
from .op import Term

# Each factor can add a rounding error, and so many stay far within the bounds of the other ops.
_MOST_FACTORS = 16


@dataclass(frozen=True)
class Power(Arithmetic):
    name: str = "power"
    # The second operand, if the first is a float and this is known. The gradient is then one pass.
    exponent: float | None = None

    def run(self, device: Device, out: Array, *operands: Array) -> None:
        x, exponent = operands
        is_number = device is HOST and exponent.ndim == 0 and not is_complex(exponent.dtype)
        if is_number and is_float(x.dtype) and has_formula(float(exponent)):
            formula, numbers = power_formula(float(exponent))
            dtype = arithmetic_type(out.dtype)
            formula.map(device, out, x, *(device.xp.array(number, dtype) for number in numbers))
        else:
            super().run(device, out, x, exponent)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        """The rules keep 0 ** 0 and log(0) from turning a 0 into NaN."""
        a, b = operands
        if index == 1:
            return chain(gy, multiply(y, log(add(Cast(y.dtype)(a), is_zero(a)))))
        if self.exponent is not None:
            return _base_gradient(gy, a, self.exponent, y.dtype)
        return chain(gy, multiply(b, power(a, subtract(add(b, is_zero(b)), 1))))


power = Power()


@dataclass(frozen=True)
class _PowerBackward(Fused):
    """gy times a power's derivative. Its formula's own gradient would have 0 * inf at 0."""

    exponent: float

    def gradient(self, index: int, ggx: Term, gx: Term, *operands: Term) -> Term:
        gy, x, *_ = operands
        if index == 0:
            return _base_gradient(ggx, x, self.exponent, self.dtype)
        upstream = multiply(multiply(ggx, gy), self.exponent)
        return _base_gradient(upstream, x, self.exponent - 1, self.dtype)


def _base_gradient(gy: Term, x: Term, exponent: float, dtype: DType) -> Term:
    if exponent == 1:
        return gy
    if not has_formula(exponent - 1):
        return multiply(gy, multiply(exponent, power(x, exponent - 1)))
    op, numbers = _backward_op(exponent, dtype)
    return op(gy, x, *numbers)


@cache
def _backward_op(exponent: float, dtype: DType) -> tuple[_PowerBackward, list[Term]]:
    gy, x = Symbol(), Symbol()
    formula, numbers = Formula.of(gy * (raised(x, exponent - 1) * exponent), [gy, x])
    op = _PowerBackward("power_backward", formula, dtype, exponent)
    return op, list(map(arithmetic_type(dtype).type, numbers))


def has_formula(exponent: float | None) -> bool:
    return exponent is not None and 0 < abs(exponent) <= _MOST_FACTORS and exponent % 0.5 == 0


@cache
def power_formula(exponent: float) -> tuple[Formula, list[float]]:
    """A formula of the base, and the numbers that it takes after that."""
    x = Symbol()
    return Formula.of(raised(x, exponent), [x])


def raised(x: Symbol, exponent: float) -> Symbol:
    """No step overflows or underflows unless the result does."""
    if exponent == 0.5:
        return Symbol(sqrt, [x])
    if exponent % 1:
        x = x + 0  # which turns -0 into 0, as pow does here
        root, whole = Symbol(sqrt, [x]), int(exponent)
        if exponent > 0:
            return _product(x, whole) * root
        return _product(1 / x, -whole) / root if whole else 1 / root
    if exponent < 0:
        return _product(1 / x, -int(exponent))
    return x * 1 if exponent == 1 else _product(x, int(exponent))  # a formula needs a step


def _product(x: Symbol, factors: int) -> Symbol:
    if factors == 1:
        return x
    half = _product(x, factors // 2)
    return half * half * x if factors % 2 else half * half
