"""Filters on the host, as csrc/filters takes them, for real and complex arrays of any rank."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .. import _cpu
from .._base.dtypes import FLOAT64, DType, is_integer
from .._base.types import Array


class Extension(IntEnum):
    """Extension of csrc/filters/polyphase.h. A `Span` takes the first five."""

    CONSTANT = 0
    REFLECT = 1
    SYMMETRIC = 2
    EDGE = 3
    WRAP = 4
    ANTIREFLECT = 5
    ANTISYMMETRIC = 6
    SMOOTH = 7
    LINE = 8


class Span(NamedTuple):
    """Along this axis, tap t of output o reads position o + t - before."""

    axis: int
    taps: int
    before: int
    extension: Extension


class Merge(NamedTuple):
    """How values join a result: Merge of csrc/kernels/convert.h."""

    squares: bool = False
    adds: bool = False
    takes_root: bool = False


STORE, ADD = Merge(), Merge(adds=True)

# Pass of csrc/filters/filter.h: the spans, the weights along one axis or None for a mean,
# and whether zero weights are outside the window. A named tuple would slow a small call.
FilterPass = tuple[Sequence[Span], Array, bool]


def is_half(dtype: DType) -> bool:
    """Whether it is one of the two float types that filters neither read nor write."""
    return dtype.itemsize == 2 and not is_integer(dtype)


def as_weights(weights: Array) -> Array:
    """A copy in C order and double precision."""
    return weights.astype(np.complex128 if weights.dtype.kind == "c" else FLOAT64, "C")


def run_filter(
    y: Array, x: Array, passes: Sequence[FilterPass], fill: complex = 0.0, merge: Merge = STORE
) -> None:
    """Fill y from x, which it does not overlap. Only a lone pass may have complex weights.

    A complex y takes no merge but `ADD`.
    """
    if y.dtype.kind != "c":
        return _cpu.run_filter(y, x, passes, fill.real, merge)
    spans, weights, skips_zeros = passes[0] if passes else ((), None, False)
    if weights is None or weights.dtype.kind != "c":
        run_filter(y.real, x.real, passes, fill.real, merge)
        return run_filter(y.imag, x.imag, passes, fill.imag, merge)
    real, imaginary, negated = (
        [(spans, part, skips_zeros)] for part in (weights.real, weights.imag, -weights.imag)
    )
    run_filter(y.real, x.real, real, fill.real, merge)
    run_filter(y.imag, x.real, imaginary, fill.real, merge)
    if x.dtype.kind == "c" or fill.imag:
        run_filter(y.real, x.imag, negated, fill.imag, ADD)
        run_filter(y.imag, x.imag, real, fill.imag, ADD)


class Polyphase(NamedTuple):
    """y[m] is the sum over i of x[i] * h[m * down + shift - i * up]."""

    up: int
    down: int
    shift: int
    extension: Extension
    fill: complex

    def run(self, y: Array, x: Array, h: Array) -> None:
        """Along axis 1 of 3. h has y's precision, and x no more."""
        if y.dtype.kind != "c":
            return _cpu.run_polyphase(y, x, h, self)
        self._replace(fill=self.fill.real).run(y.real, x.real, h.real)
        self._replace(fill=self.fill.imag).run(y.imag, x.imag, h.real)
        if h.dtype.kind == "c":
            self.run(turned := np.empty_like(y), x, h.imag)
            y.real -= turned.imag
            y.imag += turned.real
