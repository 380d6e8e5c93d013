"""Batch, group and layer normalization, as formulas.

The variance is the mean square of the distance from the mean, in a pass of its own, so a large mean
costs it no digits.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from operator import mul
from typing import NamedTuple

from .._base.dtypes import FLOAT64, DType, arithmetic_type, gradient_type
from .._base.types import Shape
from .arithmetic import add, multiply, sqrt, subtract
from .formula import Symbol
from .fused import Fused, fused, fused_sum, spelled
from .op import Call, Term
from .shapes import Broadcast, Reshape, Slice

_X, _MEAN, _GAIN, _SCALE = range(4)  # the operands of Normalize


class Population(NamedTuple):
    """The values of data of `shape` that share a mean and a variance."""

    shape: Shape
    axes: Shape
    group_size: int = 1  # so many neighbouring channels share them too

    def mean(self, name: str, function: Callable[..., Term], dtype: DType, *operands: Term) -> Call:
        """The mean of a formula, in a shape that broadcasts against the data."""
        means = fused_sum(name, function, dtype, *operands, axes=self.axes, is_mean=True)
        return self.over_groups(name, means, dtype)

    def over_groups(self, name: str, means: Call, dtype: DType) -> Call:
        """From the means along `axes`."""
        if self.group_size == 1:
            return means
        shape = tuple(1 if axis in self.axes else n for axis, n in enumerate(self.shape))
        grouped = shape[0], shape[1] // self.group_size, self.group_size
        means = fused_sum(name, _same, dtype, Reshape(grouped)(means), axes=(2,), is_mean=True)
        return Reshape(shape)(Broadcast(grouped)(means))


def _same(x: Symbol) -> Symbol:
    return x


def _squared_distance(x: Symbol, mean: Symbol) -> Symbol:
    distance = x - mean
    return distance * distance


def mean_of(population: Population, x: Term) -> Call:
    """It adds up distances from one of the values, so that a large mean costs no digits."""
    dtype = arithmetic_type(x.dtype)
    if 0 in x.shape:
        return population.mean("mean", _same, dtype, x)
    first = tuple(slice(1 if axis in population.axes else None) for axis in range(len(x.shape)))
    pivot = Slice.of(x.shape, first)(x)
    distance = fused_sum("mean", subtract, dtype, x, pivot, axes=population.axes, is_mean=True)
    means = fused("add", add, dtype if population.group_size == 1 else FLOAT64, distance, pivot)
    return population.over_groups("mean", means, dtype)


def variance_of(population: Population, x: Term, mean: Term) -> Call:
    return population.mean("variance", _squared_distance, mean.dtype, x, mean)


def normalized(
    name: str,
    population: Population,
    x: Term,
    moments: tuple[Term, Term],
    eps: float,
    scale: Term,
    shift: Term,
) -> Call:
    """`scale` and `shift` have the rank of x, or are None."""
    mean, variance = moments
    gain = fused("rsqrt", lambda v: 1 / Symbol(sqrt, [v + eps]), variance.dtype, variance)

    def function(x: Symbol, mean: Symbol, gain: Symbol, *parameters: Symbol) -> Symbol:
        y = (x - mean) * gain
        y = y if scale is None else y * parameters[0]
        return y if shift is None else y + parameters[-1]

    given = [parameter for parameter in (scale, shift) if parameter is not None]
    formula, operands = spelled(function, x.dtype, [x, mean, gain, *given])
    return Normalize(name, formula, x.dtype, population, has_scale=scale is not None)(*operands)


@dataclass(frozen=True)
class Normalize(Fused):
    """After x come its mean, the reciprocal of its deviation, and any scale and shift.

    The gradient of x is the whole one, with what flows through the two statistics.
    """

    population: Population = field(compare=False)  # Only the gradient reads it.
    has_scale: bool

    def gradient(
        self, index: int, gy: Term, y: Term, x: Term, mean: Term, gain: Term, *parameters: Term
    ) -> Term:
        if index in (_MEAN, _GAIN):
            return None
        dtype = arithmetic_type(gy.dtype, *(operand.dtype for operand in (x, *parameters)))
        name, population = f"{self.name}_backward", self.population
        # All three gradients start from two sums, along the axes on which only x and gy vary.
        shared = tuple(a for a in population.axes if all(p.shape[a] == 1 for p in parameters))
        plain = fused_sum("sum", _same, dtype, gy, axes=shared) if shared else gy
        weighted = fused_sum("sum", lambda g, x, m: g * (x - m), dtype, gy, x, mean, axes=shared)
        if index != _X:
            axes = tuple(axis for axis, n in enumerate(parameters[0].shape) if n == 1)
            # Without data the gain is NaN, but both gradients are the empty sum.
            if index == _SCALE and self.has_scale and 0 not in x.shape:
                return fused_sum(name, multiply, dtype, weighted, gain, axes=axes)
            return fused_sum(name, _same, dtype, plain, axes=axes)

        scale = parameters[:1] if self.has_scale else ()
        share = 1 / max(prod(x.shape[axis] for axis in shared), 1)
        offset = population.mean(name, lambda *xs: _product(*xs) * share, dtype, plain, *scale)
        slope = population.mean(
            name, lambda g, *xs: _product(g, g, *xs) * share, dtype, gain, weighted, *scale
        )

        def function(
            x: Symbol, mean: Symbol, gain: Symbol, offset: Symbol, slope: Symbol, *factors: Symbol
        ) -> Symbol:
            return (_product(*factors) - offset - (x - mean) * slope) * gain

        return fused(
            name, function, gradient_type(x.dtype), x, mean, gain, offset, slope, gy, *scale
        )


def _product(*factors: Symbol) -> Symbol:
    return reduce(mul, factors)
