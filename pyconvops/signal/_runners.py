"""A part of the full convolution of two arrays, as a layer, a filter or some dot products."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from .._arrays.devices import HOST
from .._base.dtypes import FLOAT64, DType, arithmetic_code, arithmetic_type, is_integer
from .._base.geometry import MAX_SPATIAL
from .._base.types import Array, Shape
from .._ops.filters import Extension, Span, as_weights, is_half, run_filter
from .._ops.layers.complex import ComplexKernel
from .._ops.layers.layer import Layer, Pass, Problem
from .._ops.op import Kernel

# Fewer adjacent signals than this, such as those of a stereo recording, would not fill a vector.
_FEWEST_IN_A_ROW = 16
# A layer with more taps may run in parts, and so few outputs do not repay setting those up.
_LONGEST_SINGLE_LAYER, _MOST_DOT_PRODUCTS = 768, 9


class Convolution(NamedTuple):
    """Outputs `first` to `first + shape` of the full convolution of data and weights."""

    data: Shape
    weights: Shape
    data_type: DType
    weights_type: DType
    first: Shape
    shape: Shape
    dtype: DType
    extension: Extension = Extension.CONSTANT  # of the data
    takes_fill: bool = False
    is_direct: bool = False
    paired: Shape = ()  # along these axes, each slice of the data has weights of its own

    def swapped(self) -> "Convolution":
        return Convolution(self.weights, self.data, self.weights_type, self.data_type, *self[4:])

    @property
    def before(self) -> Shape:
        """How far the first output's window starts before the data."""
        return tuple(taps - 1 - i for taps, i in zip(self.weights, self.first, strict=True))

    @property
    def after(self) -> Shape:
        """How far the last one's ends after it."""
        return tuple(i + m - n for i, m, n in zip(self.first, self.shape, self.data, strict=True))

    @property
    def meets_padding(self) -> bool:
        return max(self.before + self.after, default=0) > 0


class _Roles(NamedTuple):
    """What each axis becomes in a layer. One that has length 1 in both operands has no role."""

    batch: Shape
    groups: Shape
    bank: Shape  # the data has length 1, so each slice of the weights gives a result of its own
    spatial: Shape

    @classmethod
    def of(cls, c: Convolution) -> "_Roles":
        axes = [a for a in range(len(c.data)) if a not in c.paired]
        axes = [a for a in axes if max(c.data[a], c.weights[a]) > 1]
        bank = [a for a in axes if c.data[a] == 1 and c.extension is Extension.CONSTANT]
        trailing = [a for a in axes if prod(c.weights[a:]) == 1 and c.shape[a] == c.data[a]]
        batch = [a for a in trailing if prod(c.data[a:]) < _FEWEST_IN_A_ROW]
        spatial = [a for a in axes if a not in bank + batch]
        return cls(tuple(batch), c.paired, tuple(bank), tuple(spatial))


class AsLayer:
    def __init__(self, c: Convolution, roles: _Roles) -> None:
        def along(axes: Shape, values: Shape) -> Shape:
            return tuple(values[a] for a in axes)

        batch, groups, bank = (prod(along(axes, c.shape)) for axes in roles[:3])
        arithmetic, spatial = arithmetic_type(c.dtype), roles.spatial
        problem = Problem(
            arithmetic=arithmetic_code(arithmetic),
            groups=groups,
            padding_mode=c.extension,
            direct=c.is_direct,
            before=along(spatial, c.before),
            after=along(spatial, c.after),
        )
        self._layer = layer = Layer(
            name="convolve",
            x_shape=(batch, groups, *along(spatial, c.data)),
            w_shape=(groups * bank, 1, *along(spatial, c.weights)),
            y_shape=(batch, groups * bank, *along(spatial, c.shape)),
            arithmetic=arithmetic,
            problem=problem,
        )
        self._kernel: Kernel = (
            ComplexKernel(layer, HOST, Pass.FORWARD, accumulate=False)
            if c.dtype.kind == "c"
            else layer.kernel(HOST, Pass.FORWARD)
        )
        self._shape, self._dtype = c.shape, c.dtype
        self._has_integers = is_integer(c.data_type) or is_integer(c.weights_type)
        self._taps = tuple(
            slice(first, first + length)
            if a in roles.bank
            else slice(None, None, -1 if a in spatial else 1)
            for a, (first, length) in enumerate(zip(c.first, c.shape, strict=True))
        )
        order = sum(roles, ())
        idle = tuple(a for a in range(len(c.shape)) if a not in order)
        self._order = None if list(order) == sorted(order) else order + idle

    def run(self, x: Array, w: Array) -> Array:
        layer, w = self._layer, w[self._taps]
        if self._has_integers:
            x, w = (v.astype(layer.arithmetic) if is_integer(v.dtype) else v for v in (x, w))
        y = ordered = HOST.empty(self._shape, self._dtype)
        if self._order:
            x, w, ordered = (array.transpose(self._order) for array in (x, w, y))
        sums = ordered.reshape(layer.y_shape)  # a copy, if several axes cannot become one
        self._kernel(sums, x.reshape(layer.x_shape), w.reshape(layer.w_shape))
        if self._order and not np.may_share_memory(sums, y):
            ordered[...] = sums.reshape(ordered.shape)
        return y


class AsFilter:
    def __init__(self, c: Convolution) -> None:
        self._convolution = c
        lengths = enumerate(zip(c.weights, c.before, strict=True))
        self._spans = [Span(a, *pair, c.extension) for a, pair in lengths if a not in c.paired]
        # Filters write no 16-bit floats, and a count of bools may not wrap.
        self._written = FLOAT64 if c.dtype.kind == "b" or is_half(c.dtype) else c.dtype
        self._reads_halves = is_half(c.data_type)

    def run(self, x: Array, w: Array, fill: complex = 0.0) -> Array:
        c = self._convolution
        y = HOST.empty(c.shape, self._written)
        if self._reads_halves:
            x = x.astype(FLOAT64)
        for y_part, x_part, w_part in self._pairs(y, x, w) if c.paired else [(y, x, w)]:
            run_filter(
                y_part, x_part, [(self._spans, as_weights(w_part).ravel()[::-1], False)], fill
            )
        return y if self._written is c.dtype else y.astype(c.dtype)

    def _pairs(self, *arrays: Array) -> Iterator[tuple[Array, ...]]:
        c = self._convolution
        for index in np.ndindex(*(n if a in c.paired else 1 for a, n in enumerate(c.shape))):
            part = tuple(
                slice(i, i + 1) if a in c.paired else slice(None) for a, i in enumerate(index)
            )
            yield tuple(array[part] for array in arrays)


class AsDotProducts:
    """For a few outputs whose windows lie within the data."""

    def __init__(self, c: Convolution) -> None:
        self._convolution = c
        self._windows = [
            tuple(
                slice(i - b, i - b + k) for i, b, k in zip(index, c.before, c.weights, strict=True)
            )
            for index in np.ndindex(c.shape)
        ]

    def run(self, x: Array, w: Array) -> Array:
        c = self._convolution
        taps = w.ravel()[::-1].astype(c.dtype)
        with np.errstate(all="ignore"):
            sums = [np.dot(x[window].ravel(), taps) for window in self._windows]
        return np.array(sums, c.dtype).reshape(c.shape)


Runner: TypeAlias = AsLayer | AsFilter | AsDotProducts


def runner_for(c: Convolution) -> Runner:
    """Layers are the faster on floats. Filters read and write integers, and take any rank."""
    roles = _Roles.of(c)
    has_channels = roles.groups or roles.bank
    is_few = prod(c.shape) <= _MOST_DOT_PRODUCTS and prod(c.weights) > _LONGEST_SINGLE_LAYER
    if is_few and c.dtype.char in "fdFD" and not (has_channels or c.meets_padding):
        return AsDotProducts(c)
    reads_integers = is_integer(c.dtype) or (is_integer(c.data_type) and not has_channels)
    return AsFilter(c) if reads_integers or len(roles.spatial) > MAX_SPATIAL else AsLayer(c, roles)
