"""Pools. A max pool that also gives its indices is left to the reference evaluator."""

from math import prod

from ..._base.geometry import Window, extent
from ..._base.types import Shape
from ..._ops.pool_windows import MAX_AXES
from ..._ops.pooling import AvgPool, MaxPool, Pooling
from ...autograd import Variable
from ...autograd._variable import evaluate
from .eight_bits import on_eight_bits
from .elementwise import ufunc
from .operands import Ints, Table, require, require_floats
from .reductions import largest, norm
from .windows import padding_of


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
    options = tuple(strides) or 1, padding, tuple(dilations) or 1
    return Pooling.of(x.shape, tuple(taps), *options, bool(ceil_mode), bool(count_padding))


@on_eight_bits
def _max_pool(
    x: Variable,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,  # of the indices
    strides: Ints = (),
) -> Variable:
    pooling = _pooling(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return evaluate(MaxPool(pooling)(x))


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
    "AveragePool": _average_pool,
    "LpPool": _lp_pool,
    "GlobalMaxPool": lambda x: largest(x, _pixels(x)),
    "GlobalAveragePool": lambda x: x.mean(_pixels(x), keepdims=True),
    "GlobalLpPool": lambda x, *, p=2: norm(x, _pixels(x), p),
}
