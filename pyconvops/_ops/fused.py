"""Formulas as ops: elementwise, or summed along some axes. The gradient of either is a formula."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.dtypes import DType, arithmetic_type
from .._base.types import Array, Shape
from .elementwise import Elementwise, Operation
from .formula import Formula, Symbol
from .op import Call, Op, Term


@dataclass(frozen=True)
class Fused(Elementwise):
    """Only its result is rounded to `dtype`."""

    name: str
    formula: Formula
    dtype: DType

    kernels_take_integers = True  # The only ones that it gets have eight bits.

    @property
    def only_calls_kernels(self) -> bool:  # type: ignore[override]
        return self.formula.fits_kernels

    def result_type(self, *dtypes: DType) -> DType:
        return self.dtype

    def run(self, device: Device, out: Array, *operands: Array) -> None:
        self.formula.map(device, out, *operands)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return _gradient(self, index, gy, operands)


@dataclass(frozen=True)
class FusedSum(Op):
    """A formula's sum or mean along `axes`, which are kept with length 1."""

    name: str
    formula: Formula
    dtype: DType
    axes: Shape
    is_mean: bool

    follows_operands = True

    @property
    def only_calls_kernels(self) -> bool:  # type: ignore[override]
        return self.formula.fits_kernels

    def result(self, *operands: Spec) -> Spec:
        terms = Fused(self.name, self.formula, self.dtype).result(*operands)
        shape = tuple(1 if axis in self.axes else n for axis, n in enumerate(terms.shape))
        return terms.dense(shape, channels_last=terms.is_channels_last)

    def run(self, device: Device, out: Array, *operands: Array) -> None:
        self.formula.fold(device, out, operands, Operation.ADD, self._divisor(operands))

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return _gradient(self, index, gy, operands, 1 / max(self._divisor(operands), 1))

    def _divisor(self, operands: Sequence[Term]) -> int:
        if not self.is_mean:
            return 1
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        return prod(shape[axis] for axis in self.axes)


def spelled(
    function: Callable[..., Term], dtype: DType, operands: Sequence[Term]
) -> tuple[Formula, list[Term]]:
    """The formula of a function of symbols, and its operands: these, and then its numbers."""
    symbols = [Symbol() for _ in operands]
    formula, numbers = Formula.of(function(*symbols), symbols)
    return formula, [*operands, *map(arithmetic_type(dtype).type, numbers)]


def fused(name: str, function: Callable[..., Term], dtype: DType, *operands: Term) -> Call:
    formula, terms = spelled(function, dtype, operands)
    return Fused(name, formula, dtype)(*terms)


def fused_sum(
    name: str,
    function: Callable[..., Term],
    dtype: DType,
    *operands: Term,
    axes: Shape,
    is_mean: bool = False,
) -> Call:
    formula, terms = spelled(function, dtype, operands)
    return FusedSum(name, formula, dtype, axes, is_mean)(*terms)


def _gradient(
    op: Fused | FusedSum, index: int, gy: Term, operands: Sequence[Term], factor: float = 1
) -> Term:
    upstream, *symbols = (Symbol() for _ in (gy, *operands))
    derivative = op.formula.derivative(index, upstream, symbols)
    if derivative is None:
        return None
    formula, numbers = Formula.of(derivative * factor, [upstream, *symbols])
    dtype = arithmetic_type(gy.dtype, *(operand.dtype for operand in operands))
    return Fused(f"{op.name}_backward", formula, dtype)(gy, *operands, *map(dtype.type, numbers))
