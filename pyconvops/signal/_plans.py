"""Which operand of a convolution is the filter, and what runs it."""

from functools import cached_property
from math import prod

import numpy as np

from .._base.dtypes import is_integer
from .._base.types import Array
from .._ops.filters import Extension
from ._runners import AsFilter, Convolution, Runner, runner_for


def _is_finite(array: Array) -> bool:
    """It takes half the time of `all`, which a small call would notice."""
    return 0 not in np.isfinite(array).tobytes()


class Plan:
    """Between zeros the operands can change places, and the one with fewer taps is the filter."""

    def __init__(self, convolution: Convolution) -> None:
        self.convolution = convolution
        a, b = convolution.data, convolution.weights
        shared = [axis for axis in range(len(a)) if a[axis] > 1 and b[axis] > 1]
        sizes = [(prod(shape[axis] for axis in shared), prod(shape)) for shape in (a, b)]
        self._has_zeros = convolution.extension is Extension.CONSTANT
        self._swaps = self._has_zeros and sizes[0] < sizes[1]
        self._chosen = convolution.swapped() if self._swaps else convolution
        self._is_trivial = not a or 0 in a + b
        self._may_spread_nans = (
            self._has_zeros
            and self._chosen.meets_padding
            and not is_integer(self._chosen.weights_type)
        )
        self._reversal = (..., *[slice(None, None, -1)] * len(a))

    def adjoint(self, b: Array) -> Array:
        """The second operand, reversed and conjugated."""
        return np.asarray(b[self._reversal].conj()) if b.dtype.kind == "c" else b[self._reversal]

    def run(self, a: Array, b: Array, fill: complex = 0.0) -> Array:
        if self._is_trivial:
            shape, dtype = self.convolution.shape, self.convolution.dtype
            return np.full(shape, fill * b.sum(), dtype) if a.ndim else a * b
        if fill:
            return self._filled.run(a, b, fill)
        if self._swaps:
            a, b = b, a
        if self._may_spread_nans and not _is_finite(b):
            return self._run_with_non_finite_weights(a, b)
        return self._runner.run(a, b)

    @cached_property
    def _runner(self) -> Runner:
        return runner_for(self._chosen)

    @cached_property
    def _filled(self) -> AsFilter:
        return AsFilter(self.convolution)

    def _run_with_non_finite_weights(self, x: Array, w: Array) -> Array:
        """They would meet the padding and reach every output, which as data they do not."""
        is_finite, zero = np.isfinite(w), w.dtype.type(0)
        # Their signs stand in for them, since a zero would make a NaN of an infinity in the data.
        y = self._runner.run(x, np.nan_to_num(w, posinf=1, neginf=-1))
        as_data = runner_for(self._chosen.swapped())
        with np.errstate(invalid="ignore"):
            y += as_data.run(np.where(is_finite, zero, w), np.nan_to_num(x))
        return y
