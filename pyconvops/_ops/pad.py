"""Padding, and its gradient. The data moves through the threaded copy, and the borders after it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.arguments import as_choice, as_shape, check_shape, show
from .._base.dtypes import arithmetic_type, is_float
from .._base.errors import ShapeError
from .._base.geometry import missing_axes_hint, resolve_padding
from .._base.layout import is_channels_last
from .._base.types import Array, Shape
from .copies import copy
from .layers.conv import PADDING_MODES
from .op import ImageOp, Term
from .shapes import Slice

_Index = tuple[slice, ...]


@dataclass(frozen=True)
class Pad(ImageOp):
    x_shape: Shape
    before: Shape
    after: Shape
    mode: str

    name = "pad"
    holds_sizes = True

    @classmethod
    def of(cls, shape: Shape, padding: Any, mode: Any) -> "Pad":
        if len(shape) < 3:
            hint = missing_axes_hint("x", 3 - len(shape))
            raise ShapeError(f"x has shape {shape}, but must be (N, C, *spatial).{hint}")
        if isinstance(padding, str):
            raise TypeError(
                f"padding must hold integers, as there is no filter; got {show(padding)}"
            )
        if as_choice("mode", mode, PADDING_MODES) != "zeros" and 0 in shape[2:]:
            raise ShapeError(f"mode={mode!r} cannot extend x of empty shape {shape}")
        return cls(shape, *resolve_padding(padding, shape[2:], shape[2:], ()), mode)

    @property
    def y_shape(self) -> Shape:
        lengths = map(sum, zip(self.before, self.x_shape[2:], self.after, strict=True))
        return as_shape("the padded shape", (*self.x_shape[:2], *lengths))

    @property
    def interior(self) -> _Index:
        spans = zip(self.before, self.x_shape[2:], strict=True)
        return (slice(None), slice(None), *(slice(start, start + n) for start, n in spans))

    def borders(self) -> Iterator[tuple[int, _Index, _Index]]:
        """Each piece of padding, with its axis and the part that it copies, which comes earlier."""
        interior = self.interior
        for axis, sides in enumerate(zip(self.before, self.after, strict=True), 2):
            for target, source in _pieces(self.mode, self.x_shape[axis], *sides):
                outer, inner = (slice(None),) * axis, interior[axis + 1 :]
                yield axis, (*outer, target, *inner), (*outer, source, *inner)

    def result(self, x: Spec) -> Spec:
        check_shape("x", x.shape, self.x_shape)
        return x.dense(self.y_shape, channels_last=bool(x.prefers_channels_last()))

    def run(self, device: Device, y: Array, x: Array) -> None:
        copy(device, x, y[self.interior])
        for _, target, source in self.borders():
            y[target] = 0 if self.mode == "zeros" else y[source]

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        if self.mode == "zeros":
            return Slice.of(gy.shape, self.interior)(gy)
        return PadBackward(self)(gy)


@dataclass(frozen=True)
class PadBackward(ImageOp):
    pad: Pad

    name = "pad_backward"

    def result(self, gy: Spec) -> Spec:
        return gy.dense(self.pad.x_shape, channels_last=bool(gy.prefers_channels_last()))

    def run(self, device: Device, gx: Array, gy: Array) -> None:
        dtype = arithmetic_type(gy.dtype) if is_float(gy.dtype) else gy.dtype
        sums = device.empty(gy.shape, dtype, is_channels_last(gy))
        copy(device, gy, sums)
        for axis, target, source in reversed(list(self.pad.borders())):
            terms, totals = sums[target], sums[source]
            totals += terms if terms.shape == totals.shape else terms.sum(axis, keepdims=True)
        copy(device, sums[self.pad.interior], gx)

    def gradient(self, index: int, ggx: Term, gx: Term, gy: Term) -> Term:
        return self.pad(ggx)


def _pieces(mode: str, length: int, before: int, after: int) -> Iterator[tuple[slice, slice]]:
    """The targets and sources of the copies that pad one axis. A source of length 1 is repeated."""
    last = before + length + after - 1
    for target, source in _pieces_after(mode, length, after):
        yield _as_slice(target, before, 1), _as_slice(source, before, 1)
    for target, source in _pieces_after(mode, length, before):
        yield _as_slice(target, last - after, -1), _as_slice(source, last - after, -1)


def _pieces_after(mode: str, length: int, padding: int) -> Iterator[tuple[range, range]]:
    """For the padding that follows the data, which starts at position 0."""
    filled, end = length, length + padding
    if padding == 0:
        return
    if mode in ("zeros", "replicate") or length == 1:
        yield range(length, end), range(length - 1, length)
        return
    period = length
    if mode != "circular":
        mirrored = range(length - 1 - (mode == "reflect"), -1, -1)
        period = 2 * len(mirrored)
        filled += min(padding, len(mirrored))
        yield range(length, filled), mirrored[:padding]
    while filled < end:  # whole periods, as many as there are by now
        shift = filled // period * period
        count = min(shift, end - filled)
        yield range(filled, filled + count), range(filled - shift, filled - shift + count)
        filled += count


def _as_slice(positions: range, origin: int, direction: int) -> slice:
    start, stop = (origin + direction * end for end in (positions.start, positions.stop))
    return slice(start, stop if stop >= 0 else None, direction * positions.step)
