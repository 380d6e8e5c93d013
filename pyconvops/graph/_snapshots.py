"""Records of what arrays hold, to tell later whether they have changed."""

from collections.abc import Hashable
from typing import TypeAlias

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
            data = bytes_of(array)
            self._spec, self._bytes = spec_of(array), bytearray(data.data)
            # Making the view takes longer than comparing a small array, so it is kept.
            is_view = isinstance(array, np.ndarray) and np.may_share_memory(array, data)
            self._view = data if is_view else None

    def has_bytes_of(self, other: "Snapshot") -> bool:
        return other is self or self._bytes == other._bytes

    def matches(self, array: Array) -> bool:
        """Whether this is the same object, with the same values."""
        if array is not self.array or not self.is_array:
            return array is self.array
        if spec_of(array) != self._spec:
            return False
        return bool(self._bytes == (bytes_of(array) if self._view is None else self._view).data)


# Those of the small arrays that a trace has read, by `place_of`.
Watched: TypeAlias = dict[Hashable, Snapshot]


def place_of(array: Array) -> Hashable:
    """The same for all views of the same elements, for as long as one of them is held."""
    spec = spec_of(array)
    return spec, spec.device.address(array)


def is_small(array: Array) -> bool:
    return bool(array.nbytes <= MAX_SMALL_BYTES or without_repeats(array).nbytes <= MAX_SMALL_BYTES)


def without_repeats(array: Array) -> Array:
    """The array with length 1 along the axes on which it is broadcast."""
    if all(array.strides):
        return array
    return array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]


def bytes_of(array: Array) -> Array:
    """The distinct elements in the order of their memory, as bytes on the host."""
    return download(addressable(without_repeats(array))).ravel("K").view(np.uint8)
