"""The padding of a convolution or a pool."""

from ..._base.geometry import extent, resolve_padding
from ..._base.types import Shape
from .operands import Ints, require

Pairs = list[tuple[int, int]]


def padding_of(
    lengths: Shape, taps: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> Pairs:
    """The padding before and after each axis."""
    if not auto_pad.startswith("SAME"):
        return explicit_padding(len(lengths), pads, auto_pad)
    ones = (1,) * len(lengths)
    extents = tuple(map(extent, taps, dilations or ones))
    smaller, larger = resolve_padding("same", lengths, extents, tuple(strides or ones))
    return [halves(a + b, auto_pad) for a, b in zip(smaller, larger, strict=True)]


def explicit_padding(axes: int, pads: Ints, auto_pad: str) -> Pairs:
    if auto_pad not in ("NOTSET", "VALID", ""):
        raise ValueError(f"auto_pad is {auto_pad!r}")
    if auto_pad == "VALID" or not pads:
        return [(0, 0)] * axes
    require(min(pads) >= 0)
    return list(zip(pads[:axes], pads[axes:], strict=True))


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    """An odd one out comes first, except under SAME_UPPER."""
    smaller, larger = total // 2, total - total // 2
    return (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)
