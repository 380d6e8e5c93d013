"""What is known of an array without its values: shape, dtype, strides and device."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

from .._base.dtypes import DType, native
from .._base.types import Array, Shape
from .device import Device
from .devices import device_of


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
        has_dense_channels = len(self.shape) > 2 and self.strides[1] == self.dtype.itemsize
        return has_dense_channels and self.lies_in(True) and not self.lies_in(False)

    def prefers_channels_last(self, ndim: int | None = None) -> bool | None:
        """Whether the strides are nearer to channels-last than to C order; None if as near to both.

        With `ndim`, it is for the array as it is broadcast to so many axes.
        """
        return _prefers_channels_last((0,) * ((ndim or self.ndim) - self.ndim) + self.strides)

    def allocate(self) -> Array:
        """A new array, for a spec without gaps."""
        return self.allocator()()

    def allocator(self) -> Callable[[], Array]:
        """A function that does what `allocate` does, and has already looked at the strides."""
        for channels_last in (False, True):
            if self.lies_in(channels_last):
                return partial(self.device.empty, self.shape, self.dtype, channels_last)
        return self._allocate_transposed

    def _allocate_transposed(self) -> Array:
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


# Typed, since long and long long are equal dtypes.
@lru_cache(maxsize=1024, typed=True)
def _normalized(shape: Shape, dtype: DType, strides: Shape, device: Device) -> Spec:
    is_empty, axes = 0 in shape, zip(shape, strides, strict=True)
    strides = tuple([0 if is_empty or n == 1 else step for n, step in axes])
    return Spec(shape, native(dtype), strides, device)


@lru_cache(maxsize=1024, typed=True)
def _laid_out(shape: Shape, dtype: DType, axes: Shape, device: Device) -> Spec:
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in reversed(axes):
        strides[axis] = step
        step *= shape[axis]
    return _normalized(shape, dtype, tuple(strides), device)


@lru_cache(maxsize=1024)
def _prefers_channels_last(strides: Shape) -> bool | None:
    if not (any(strides[2:]) and strides[1]):
        return None
    steps = [abs(strides[axis]) for axis in _axis_order(len(strides), True) if strides[axis]]
    return steps == sorted(steps, reverse=True)


def spec_of(array: Array) -> Spec:
    return _normalized(array.shape, array.dtype, array.strides, device_of(array))


def all_channels_last(specs: Iterable[Spec], ndim: int) -> bool:
    """The order of a pointwise result. As in NumPy, C order wins where the operands disagree."""
    return {spec.prefers_channels_last(ndim) for spec in specs} - {None} == {True}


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
