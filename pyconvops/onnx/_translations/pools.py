"""Pools, and MaxUnpool."""

from math import prod

import numpy as np

from ..._base.arguments import as_shape
from ..._base.dtypes import FLOAT64
from ..._base.geometry import Window, extent
from ..._base.types import Array, Shape
from ..._ops.pool_windows import MAX_AXES
from ..._ops.pooling import AvgPool, MaxPool, MaxPoolSelect, Pooling
from ...autograd import Variable
from ...autograd._variable import evaluate
from .eight_bits import on_eight_bits
from .elementwise import ufunc
from .indexing import InNumPy
from .operands import Ints, Table, cast, ints, require, require_floats
from .reductions import largest, norm
from .windows import explicit_padding, padding_of


def _pooling(
    x: Variable,
    taps: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil_mode: int,
    count_padding: int = 0,
) -> Pooling:
    require(len(taps) <= MAX_AXES)
    padding = padding_of(x.shape[2:], taps, strides, dilations, pads, auto_pad)
    strides, dilations = (tuple(steps or (1,) * len(taps)) for steps in (strides, dilations))
    # ONNX Runtime lays one window on data that is too short for it by less than a stride.
    axes = zip(x.shape[2:], map(extent, taps, dilations), strides, padding, strict=True)
    lacking = [(span - n - sum(sides), stride) for n, span, stride, sides in axes]
    longer = [
        (before, after + (lack if 0 < lack < stride else 0))
        for (before, after), (lack, stride) in zip(padding, lacking, strict=True)
    ]
    options = strides, longer, dilations, bool(ceil_mode), bool(count_padding)
    pooling = Pooling.of(x.shape, tuple(taps), *options)
    return pooling._replace(window=pooling.window._replace(after=tuple(b for _, b in padding)))


def _max_pool(
    x: Variable,
    *,
    kernel_shape: Ints,
    num_outputs: int,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Variable]:
    pooling = _pooling(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    maxima = on_eight_bits(lambda values: evaluate(MaxPool(pooling)(values)))(x)
    if num_outputs == 1:
        return [maxima]
    numbered = evaluate(InNumPy("positions", _positions, (storage_order,), x.shape, FLOAT64)(x))
    indices = evaluate(MaxPoolSelect(pooling)(numbered, cast(x, FLOAT64)))
    return [maxima, cast(indices, np.dtype(np.int64))]


def _positions(x: Array, is_column_major: int) -> Array:
    """Planes are numbered in C order either way."""
    if not is_column_major:
        return np.arange(x.size).reshape(x.shape)
    axes = 0, 1, *range(x.ndim - 1, 1, -1)
    return _positions(x.transpose(axes), False).transpose(axes)


def _max_unpool(
    x: Variable,
    indices: Variable,
    output_shape: Variable | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Variable:
    """As in ONNX Runtime and PyTorch, the indices count in the output that is asked for."""
    padding = explicit_padding(x.ndim - 2, pads, "NOTSET")
    axes = zip(x.shape[2:], kernel_shape, strides or [1] * len(padding), padding, strict=True)
    natural = [*x.shape[:2], *((n - 1) * s + k - sum(sides) for n, k, s, sides in axes)]
    shape = as_shape("output_shape", natural if output_shape is None else ints(output_shape))
    return evaluate(InNumPy("max_unpool", _spread, (shape,), shape, x.dtype)(x, indices))


def _spread(x: Array, indices: Array, shape: Shape) -> Array:
    y = np.zeros(shape, x.dtype)
    y.put(indices, x)
    return y


def _average_pool(
    x: Variable,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Variable:
    require_floats(x)
    pooling = _pooling(
        x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode, count_include_pad
    )
    return evaluate(AvgPool(pooling)(x))


def _lp_pool(
    x: Variable,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Variable:
    """Each mean must be over all the taps, so the windows that `ceil_mode` adds get padding."""
    require_floats(x)
    window = _pooling(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode).window
    pooling = Pooling(x.shape[:2], window._replace(after=_reach_beyond(window)), True)
    means = evaluate(AvgPool(pooling)(ufunc("absolute", x) ** p))
    return (means * prod(kernel_shape)) ** (1 / p)


def _reach_beyond(window: Window) -> Shape:
    """How far the last window along each axis reaches past the data."""
    axes = zip(*window, strict=True)
    return tuple(
        max((m - 1) * s + extent(k, d) - n - before, 0) for n, m, k, s, d, before, _ in axes
    )


def _pixels(x: Variable) -> Shape:
    require_floats(x)
    return tuple(range(2, x.ndim))


TABLE: Table = {
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
    "AveragePool": _average_pool,
    "LpPool": _lp_pool,
    "GlobalMaxPool": lambda x: largest(x, _pixels(x)),
    "GlobalAveragePool": lambda x: x.mean(_pixels(x), keepdims=True),
    "GlobalLpPool": lambda x, *, p=2: norm(x, _pixels(x), p),
}
