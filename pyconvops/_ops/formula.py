"""Chains of elementwise ops as short programs, which the CPU runs in one pass.

A formula is written as a Python function of `Symbol`s. A GPU runs its ops one by one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from .._arrays.device import Device
from .._arrays.devices import HOST
from .._base.activations import NO_ACTIVATION, Activation
from .._base.dtypes import FLOAT64, DType, arithmetic_code, arithmetic_type, is_eight_bit, is_float
from .._base.geometry import MAX_RANK
from .._base.types import Array, Shape
from .._cpu import MAX_FORMULA_OPERANDS, MAX_INSTRUCTIONS
from .arithmetic import add, divide, multiply, negative, subtract
from .elementwise import Elementwise, Operation, in_kernel_shape
from .op import Call, Term


class Symbol:
    """A value of a formula: an operand, a number, or an op on other symbols."""

    dtype = FLOAT64  # Gradient rules ask, to tell real values from complex ones.

    def __init__(
        self, op: Elementwise | None = None, operands: Sequence["Symbol"] = (), number: Any = None
    ) -> None:
        self.op, self.operands, self.number = op, operands, number

    def __add__(self, other: Any) -> "Symbol":
        return as_symbol(add(self, other))

    def __sub__(self, other: Any) -> "Symbol":
        return as_symbol(subtract(self, other))

    def __mul__(self, other: Any) -> "Symbol":
        return as_symbol(multiply(self, other))

    def __truediv__(self, other: Any) -> "Symbol":
        return as_symbol(divide(self, other))

    def __rtruediv__(self, other: Any) -> "Symbol":
        return as_symbol(divide(other, self))

    def __neg__(self) -> "Symbol":
        return as_symbol(negative(self))


def as_symbol(term: Term) -> Symbol:
    """For a term of elementwise ops on symbols and numbers."""
    if isinstance(term, Call):
        assert isinstance(term.op, Elementwise)
        return Symbol(term.op, [as_symbol(operand) for operand in term.operands])
    return term if isinstance(term, Symbol) else Symbol(number=term)


class Formula(NamedTuple):
    """Values are numbered: the operands, and then each step's. The last one is the result."""

    operands: int
    steps: tuple[tuple[Elementwise, Shape], ...]

    @classmethod
    def of(cls, result: Term, operands: Sequence[Symbol]) -> tuple["Formula", list[float]]:
        """The formula of a result, and the numbers in it, which follow its other operands."""
        ordered: dict[Symbol, None] = {}

        def visit(symbol: Symbol) -> None:
            if symbol not in ordered:
                for operand in symbol.operands:
                    visit(operand)
                ordered[symbol] = None

        visit(as_symbol(result))
        numbers = [symbol for symbol in ordered if symbol.number is not None]
        steps = [symbol for symbol in ordered if symbol.op]
        place = {symbol: i for i, symbol in enumerate([*operands, *numbers, *steps])}
        listed = tuple((x.op, tuple(place[y] for y in x.operands)) for x in steps if x.op)
        return cls(len(operands) + len(numbers), listed), [symbol.number for symbol in numbers]

    def values(self, operands: Sequence[Symbol]) -> list[Symbol]:
        """All its values, on these operands."""
        values = list(operands)
        for op, places in self.steps:
            values.append(Symbol(op, [values[place] for place in places]))
        return values

    def derivative(self, index: int, gy: Symbol, operands: Sequence[Symbol]) -> Symbol | None:
        """`gy` times the derivative in one operand, by the ops' own rules. None if that is zero."""
        values = self.values(operands)
        gradients = {values[-1]: gy}
        for value in reversed(values[self.operands :]):
            assert value.op is not None
            for i, operand in enumerate(value.operands if value in gradients else ()):
                term = value.op.gradient(i, gradients[value], value, *value.operands)
                if term is not None:
                    known = gradients.get(operand)
                    gradients[operand] = as_symbol(term) if known is None else known + term
        return gradients.get(operands[index])

    @property
    def fits_kernels(self) -> bool:
        return self.operands <= MAX_FORMULA_OPERANDS and len(self.steps) <= MAX_INSTRUCTIONS

    def map(self, device: Device, out: Array, *operands: Array) -> None:
        """Fill `out`, to whose shape the operands are broadcast."""
        arithmetic = arithmetic_type(out.dtype, *(x.dtype for x in operands))
        if self._suits_kernels(device, out, *operands):
            code = arithmetic_code(arithmetic)
            device.kernels.map_formula(code, _instructions(self), operands, out)
        else:
            out[...] = self._op_by_op(device, arithmetic, operands)

    def fold(
        self, device: Device, out: Array, operands: Sequence[Array], by: Operation, divisor: int = 1
    ) -> None:
        """Add the values, or take their maximum, along the axes on which `out` has length 1."""
        arithmetic = arithmetic_type(out.dtype, *(x.dtype for x in operands))
        if self._suits_kernels(device, out, *operands):
            code = arithmetic_code(arithmetic)
            device.kernels.fold_formula(code, _instructions(self), operands, out, by, divisor)
            return
        values = self._op_by_op(device, arithmetic, operands)
        axes = tuple(axis for axis, length in enumerate(out.shape) if length == 1)
        if by is Operation.MAXIMUM:
            out[...] = values.max(axes, keepdims=True)
        else:
            out[...] = values.sum(axes, FLOAT64, keepdims=True) / (divisor or float("nan"))

    def _suits_kernels(self, device: Device, *arrays: Array) -> bool:
        return device is HOST and self.fits_kernels and all(map(suits_formulas, arrays))

    def _op_by_op(self, device: Device, arithmetic: DType, operands: Sequence[Array]) -> Array:
        values = [operand.astype(arithmetic, copy=False) for operand in operands]
        for op, places in self.steps:
            arrays = device.xp.broadcast_arrays(*(values[place] for place in places))
            values.append(device.empty(arrays[0].shape, arithmetic))
            op.run(device, values[-1], *arrays)
        return values[-1]


IDENTITY = Formula(1, ())


def suits_formulas(x: Any) -> bool:
    """Whether the CPU's engine takes this array, or one of this spec."""
    return bool((is_float(x.dtype) or is_eight_bit(x.dtype)) and x.ndim <= MAX_RANK and x.size)


@dataclass(frozen=True)
class Instruction(Elementwise):
    """An operation that NumPy lacks, and that only the CPU's engine runs."""

    operation: Operation

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.operation.name.lower()

    @property
    def instruction(self) -> tuple[Operation, Activation]:
        return self.operation, NO_ACTIVATION

    def run(self, device: Device, out: Array, *operands: Array) -> None:
        if out.size:
            formula = Formula(len(operands), ((self, tuple(range(len(operands)))),))
            with in_kernel_shape(device, out, *operands) as arrays:
                formula.map(device, *arrays)


@lru_cache(maxsize=32)
def formula_of(function: Callable[..., Term]) -> Formula:
    """For a function of symbols that holds no numbers."""
    operands = [Symbol() for _ in range(function.__code__.co_argcount)]
    return Formula.of(function(*operands), operands)[0]


@lru_cache(maxsize=256)
def _instructions(formula: Formula) -> list[tuple[Operation, int, int, Activation]]:
    """Instruction of csrc/core/formula.h."""
    instructions = []
    for op, places in formula.steps:
        assert op.instruction is not None
        operation, activation = op.instruction
        instructions.append((operation, places[0], places[-1], activation))
    return instructions
