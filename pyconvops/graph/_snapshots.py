"""Records of what arrays hold, to tell later whether they have changed."""

import numpy as np

from .._arrays.devices import is_cupy
from .._arrays.operands import addressable
from .._arrays.specs import spec_of
from .._arrays.transfers import download
from .._base.types import Array

# Larger arrays are weights, and a second copy of those would cost too much memory.
MAX_SMALL_BYTES = 1 << 20


class Snapshot:
    """An object, and if it is an array, the bytes that it held when this was made."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.is_array = isinstance(array, np.ndarray) or is_cupy(array)
        if self.is_array:
            self._spec, self._bytes = spec_of(array), bytearray(bytes_of(array).data)

    def matches(self, array: Array) -> bool:
        """Whether this is the same object, with the same values."""
        if array is not self.array or not self.is_array:
            return array is self.array
        return spec_of(array) == self._spec and self._bytes == bytes_of(array).data


def is_small(array: Array) -> bool:
    return bool(without_repeats(array).nbytes <= MAX_SMALL_BYTES)


def without_repeats(array: Array) -> Array:
    """The array with length 1 along the axes on which it is broadcast."""
    return array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]


def bytes_of(array: Array) -> Array:
    """The distinct elements in the order of their memory, as bytes on the host."""
    return download(addressable(without_repeats(array))).ravel("K").view(np.uint8)
