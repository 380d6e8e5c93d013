"""A GPU, through CuPy. This is imported when the first CuPy array arrives."""

import functools
import importlib
import math
import sys
from contextlib import AbstractContextManager
from typing import Any

import cupy

from .._base.dtypes import DType
from .._base.types import Array, Shape
from .device import Device


@functools.lru_cache(maxsize=1024)
def _layout(shape: Shape, itemsize: int, channels_last: bool) -> tuple[int, Shape | None]:
    """The bytes of a dense array, and its strides unless it is in C order."""
    size = math.prod(shape) * itemsize
    if math.prod(filter(None, shape)) * itemsize > sys.maxsize // 2:
        raise MemoryError(f"cannot allocate an array of shape {shape}")
    if not channels_last or len(shape) < 3 or size == 0:
        return size, None
    spatial = (math.prod(shape[axis + 1 :]) * shape[1] * itemsize for axis in range(2, len(shape)))
    return size, (size // shape[0], itemsize, *spatial)


def _as_bytes(array: Array) -> Array:
    return cupy.ndarray((*array.shape, array.itemsize), "u1", array.data, (*array.strides, 1))


class _Gpu(Device):
    xp = cupy
    kernels = importlib.import_module("pyconvops._cuda")

    def __init__(self, index: int) -> None:
        self.index = index
        self.name = f"GPU {index}"

    def current(self) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(self.index)  # type: ignore[no-any-return]

    def empty(self, shape: Shape, dtype: DType, channels_last: bool = False) -> Array:
        if cupy.cuda.get_device_id() != self.index:
            with self.current():
                return self.empty(shape, dtype, channels_last)
        size, strides = _layout(shape, dtype.itemsize, channels_last)
        return cupy.ndarray(shape, dtype, cupy.cuda.alloc(size), strides)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def is_addressable(self, array: Array) -> bool:
        """CuPy's own kernels read a complex number in one access, so it is aligned as a whole."""
        steps = [step for step, n in zip(array.strides, array.shape, strict=True) if n > 1]
        return all(i % array.itemsize == 0 for i in (array.data.ptr, *steps))

    def copy(self, source: Array, target: Array) -> None:
        """An unaligned array moves as bytes: a misaligned access would end the CUDA context."""
        with self.current():
            if isinstance(source, cupy.ndarray) and not self.is_addressable(source):
                source, unaligned = self.empty(source.shape, source.dtype), source
                _as_bytes(source)[...] = _as_bytes(unaligned)
            if self.is_addressable(target):
                target[...] = source
            else:
                aligned = self.empty(target.shape, target.dtype)
                aligned[...] = source
                _as_bytes(target)[...] = _as_bytes(aligned)

    def reshape(self, array: Array, shape: Shape) -> Array:
        with self.current():
            return array.reshape(shape)


# Two threads may ask at once, and must get the same object.
_GPUS: dict[int, Device] = {}


def get_device(index: int) -> Device:
    return _GPUS.get(index) or _GPUS.setdefault(index, _Gpu(index))
