"""What is known of an array without its values: shape, dtype, strides and device."""

from collections.abc import Iterable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from .._devices import Device, device_of
from .._dtypes import FLOAT64, DType, is_integer, native
from .._operands import converted
from .._types import Array, Shape


class Spec(NamedTuple):
    """Strides are in bytes. One that is never taken is 0, so equal layouts compare equal."""

    shape: Shape
    dtype: DType
    strides: Shape
    device: Device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def dense(
        self, shape: Shape | None = None, dtype: DType | None = None, channels_last: bool = False
    ) -> "Spec":
        """A new array on the same device, with this shape and dtype unless others are given."""
        shape = self.shape if shape is None else shape
        dtype = self.dtype if dtype is None else dtype
        return _laid_out(shape, dtype, _axis_order(len(shape), channels_last), self.device)

    def view(self, shape: Iterable[int], strides: Iterable[int]) -> "Spec":
        return _normalized(tuple(shape), self.dtype, tuple(strides), self.device)

    def compact(self) -> "Spec":
        """A new array whose axes lie in the same order as these, without gaps."""
        return _laid_out(self.shape, self.dtype, self._axes_by_stride(), self.device)

    def lies_in(self, channels_last: bool) -> bool:
        """Whether it is dense in this order. With one channel or one pixel, it is in both."""
        return self == self.dense(channels_last=channels_last)

    @property
    def is_dense(self) -> bool:
        return self.lies_in(False) or self.lies_in(True)

    @property
    def is_channels_last(self) -> bool:
        return self.lies_in(True) and not self.lies_in(False)

    def leaning(self, ndim: int | None = None) -> bool | None:
        """Whether channels-last is the nearer order, once broadcast; None if both are as near."""
        return _leaning((0,) * ((ndim or self.ndim) - self.ndim) + self.strides)

    def allocate(self) -> Array:
        """A new array, for a spec without gaps."""
        if self.lies_in(False):
            return self.device.empty(self.shape, self.dtype)
        if self.lies_in(True):
            return self.device.empty(self.shape, self.dtype, True)
        axes = self._axes_by_stride()
        block = self.device.empty(tuple(self.shape[axis] for axis in axes), self.dtype)
        return block.transpose([axes.index(axis) for axis in range(self.ndim)])

    def _axes_by_stride(self) -> Shape:
        if any(n > 1 and step == 0 for n, step in zip(self.shape, self.strides, strict=True)):
            return _axis_order(self.ndim, False)
        return tuple(sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis])))


def _axis_order(ndim: int, channels_last: bool) -> Shape:
    """The axes from the outermost to the innermost."""
    return (0, *range(2, ndim), 1) if channels_last and ndim > 2 else tuple(range(ndim))


@lru_cache(maxsize=1024)
def _normalized(shape: Shape, dtype: DType, strides: Shape, device: Device) -> Spec:
    pairs = zip(shape, strides, strict=True)
    strides = tuple(step if n > 1 and 0 not in shape else 0 for n, step in pairs)
    return Spec(shape, native(dtype), strides, device)


@lru_cache(maxsize=1024)
def _laid_out(shape: Shape, dtype: DType, axes: Shape, device: Device) -> Spec:
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(axes):
        strides[axis] = step
        step *= shape[axis]
    return _normalized(shape, dtype, tuple(strides), device)


@lru_cache(maxsize=1024)
def _leaning(strides: Shape) -> bool | None:
    if not (any(strides[2:]) and strides[1]):
        return None
    steps = [abs(strides[axis]) for axis in _axis_order(len(strides), True) if strides[axis]]
    return steps == sorted(steps, reverse=True)


def spec_of(array: Array) -> Spec:
    return _normalized(array.shape, array.dtype, array.strides, device_of(array))


def all_channels_last(specs: Iterable[Spec], ndim: int) -> bool:
    """The order of a pointwise result. As in NumPy, C order wins where the operands disagree."""
    return {spec.leaning(ndim) for spec in specs} - {None} == {True}


def gradient_type(dtype: DType) -> DType:
    return FLOAT64 if is_integer(dtype) else native(dtype)


def addressable(array: Array) -> Array:
    """The array, or a copy if it is unaligned or byte-swapped."""
    device = device_of(array)
    return array if device.is_addressable(array) else converted(device, array, native(array.dtype))


def byte_range(array: Array) -> tuple[int, int]:
    """The lowest address of the array, and the one after its highest."""
    low = high = device_of(array).address(array)
    for length, step in zip(array.shape, array.strides, strict=True):
        if step < 0:
            low += (length - 1) * step
        else:
            high += (length - 1) * step
    return low, high + array.itemsize


def filled(spec: Spec, value: Any) -> Array:
    array = spec.allocate()
    spec.device.copy(value, array)
    return array
