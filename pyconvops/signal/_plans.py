"""A part of the full convolution of two arrays, as a layer or as a filter."""

from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from .._arrays.devices import HOST
from .._base.dtypes import FLOAT64, DType, arithmetic_code, arithmetic_type, is_integer
from .._base.geometry import MAX_SPATIAL
from .._base.types import Array, Shape
from .._ops.filters import Extension, Span, as_weights, run_filter
from .._ops.layers.complex import ComplexKernel
from .._ops.layers.layer import Layer, Pass, Problem
from .._ops.op import Kernel


class Convolution(NamedTuple):
    """Outputs `first` to `first + shape` of the full convolution of data and weights."""

    data: Shape
    weights: Shape
    first: Shape
    shape: Shape
    dtype: DType
    extension: Extension = Extension.CONSTANT  # of the data
    takes_fill: bool = False
    is_direct: bool = False
    paired: Shape = ()  # along these axes, each slice of the data has weights of its own

    def swapped(self) -> "Convolution":
        return self._replace(data=self.weights, weights=self.data)

    @property
    def before(self) -> Shape:
        """How far before the data each window starts, at the first output."""
        return tuple(taps - 1 - i for taps, i in zip(self.weights, self.first, strict=True))


class Plan:
    """Between zeros the operands can change places, and the one with fewer taps is the filter."""

    def __init__(self, convolution: Convolution) -> None:
        self.convolution = convolution
        pairs = [pair for pair in zip(convolution.data, convolution.weights, strict=True)]
        a, b = (prod(pair[i] for pair in pairs if 1 not in pair) for i in (0, 1))
        sizes = (a, prod(convolution.data)), (b, prod(convolution.weights))
        self._commutes = convolution.extension is Extension.CONSTANT
        self._swaps = self._commutes and sizes[0] < sizes[1]
        self._given, self._swapped = _Runner(convolution), _Runner(convolution.swapped())

    def run(self, a: Array, b: Array, fill: complex = 0.0) -> Array:
        if not a.ndim:
            return a * b
        if not (a.size and b.size):
            return np.full(self.convolution.shape, fill * b.sum(), self.convolution.dtype)
        if fill or not self._commutes:
            return self._given.run(a, b, fill)
        runner, other = self._given, self._swapped
        if self._swaps:
            runner, other, a, b = other, runner, b, a
        is_finite = np.isfinite(b)
        if np.count_nonzero(is_finite) == b.size:
            return runner.run(a, b)
        # A NaN among the weights would meet the padding and reach every output. As data it does not.
        zero = b.dtype.type(0)
        y = runner.run(a, np.where(is_finite, b, zero))
        with np.errstate(invalid="ignore"):
            y += other.run(np.where(is_finite, zero, b), np.nan_to_num(a))
        return y


class _Runner:
    """Layers are the faster on floats. Filters take integers, a fill and any number of axes."""

    def __init__(self, convolution: Convolution) -> None:
        self._convolution = convolution
        data, weights, paired = convolution.data, convolution.weights, convolution.paired
        # Weights that meet data of length 1 are a bank of filters, with a result for each.
        has_zeros = convolution.extension is Extension.CONSTANT
        axes = range(len(data))
        self._bank = tuple(a for a in axes if has_zeros and data[a] == 1 < weights[a])
        self._spatial = tuple(
            a for a in axes if a not in paired + self._bank and max(data[a], weights[a]) > 1
        )
        self._is_integer = is_integer(convolution.dtype)
        self._fits_layer = len(self._spatial) <= MAX_SPATIAL and not self._is_integer
        self._reversal = (slice(None, None, -1),) * len(data)

    def run(self, x: Array, w: Array, fill: complex = 0.0) -> Array:
        has_channels = self._convolution.paired or self._bank
        if self._fits_layer and not fill and (has_channels or x.dtype.kind in "fc"):
            return self._layer.run(x, w)
        return self._run_filters(x, w, fill)

    @cached_property
    def _layer(self) -> "_AsLayer":
        return _AsLayer(self._convolution, self._bank, self._spatial)

    @cached_property
    def _spans(self) -> list[Span]:
        c = self._convolution
        lengths = enumerate(zip(c.weights, c.before, strict=True))
        return [Span(a, k, before, c.extension) for a, (k, before) in lengths if a not in c.paired]

    def _run_filters(self, x: Array, w: Array, fill: complex) -> Array:
        shape, dtype, paired = (
            self._convolution.shape,
            self._convolution.dtype,
            self._convolution.paired,
        )
        # Filters read and write no 16-bit floats, and a count of bools may not wrap.
        is_written = dtype.kind in "iuc" or (dtype.kind == "f" and dtype.itemsize > 2)
        y = HOST.empty(shape, dtype if is_written else FLOAT64)
        if x.itemsize == 2 and not is_integer(x.dtype):
            x = x.astype(FLOAT64)
        for index in np.ndindex(*(shape[a] for a in paired)) if paired else [()]:
            at = dict(zip(paired, index, strict=True))
            part = (
                tuple(slice(at[a], at[a] + 1) if a in at else slice(None) for a in range(x.ndim))
                if at
                else ...
            )
            weights = as_weights(w[part]).ravel()[::-1]
            run_filter(y[part], x[part], [(self._spans, weights, False)], fill)
        return y.astype(dtype, copy=False)


class _AsLayer:
    """Paired axes become the groups of a layer, and the bank the output channels of each."""

    def __init__(self, c: Convolution, bank: Shape, spatial: Shape) -> None:
        axes = range(len(c.shape))
        self._shape, self._dtype = c.shape, c.dtype
        self._order = (*c.paired, *bank, *(a for a in axes if a not in c.paired + bank))
        self._keeps_order = self._order == tuple(axes)
        self._taps = tuple(
            slice(c.first[a], c.first[a] + c.shape[a]) if a in bank
            else slice(None, None, -1 if a in spatial else 1)
            for a in axes
        )  # fmt: skip

        def along_space(values: Shape) -> Shape:
            return tuple(values[a] for a in spatial)

        groups, channels = (prod(c.shape[a] for a in axes) for axes in (c.paired, c.paired + bank))
        arithmetic = arithmetic_type(c.dtype)
        after = tuple(c.first[a] + c.shape[a] - c.data[a] for a in spatial)
        problem = Problem(
            arithmetic=arithmetic_code(arithmetic),
            groups=groups,
            padding_mode=c.extension,
            direct=c.is_direct,
            before=along_space(c.before),
            after=after,
        )
        self._layer = layer = Layer(
            name="convolve",
            x_shape=(1, groups, *along_space(c.data)),
            w_shape=(channels, 1, *along_space(c.weights)),
            y_shape=(1, channels, *along_space(c.shape)),
            arithmetic=arithmetic,
            problem=problem,
        )
        self._kernel: Kernel = (
            ComplexKernel(layer, HOST, Pass.FORWARD, accumulate=False)
            if c.dtype.kind == "c"
            else layer.kernel(HOST, Pass.FORWARD)
        )

    def run(self, x: Array, w: Array) -> Array:
        layer, w = self._layer, w[self._taps]
        if x.dtype.kind not in "fc" or w.dtype.kind not in "fc":
            x, w = (v.astype(layer.arithmetic) if is_integer(v.dtype) else v for v in (x, w))
        y = HOST.empty(self._shape, self._dtype)
        if self._keeps_order:
            self._kernel(
                y.reshape(layer.y_shape), x.reshape(layer.x_shape), w.reshape(layer.w_shape)
            )
            return y
        x, w, ordered = (array.transpose(self._order) for array in (x, w, y))
        sums = ordered.reshape(layer.y_shape)  # a copy, if its channels cannot become one axis
        self._kernel(sums, x.reshape(layer.x_shape), w.reshape(layer.w_shape))
        if not np.may_share_memory(sums, y):
            ordered[...] = sums.reshape(ordered.shape)
        return y
