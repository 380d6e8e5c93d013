"""Records of what arrays hold, to tell later whether they have changed."""

import numpy as np

from .._devices import is_cupy
from .._transfers import download
from .._types import Array
from ..autograd._nodes import compute
from ..autograd._ops import Broadcast
from ..autograd._specs import addressable, filled, spec_of

# Larger arrays are weights, and a second copy of those would cost too much memory.
MAX_SMALL_BYTES = 1 << 20


class Snapshot:
    """An object, and if it is an array, the bytes that it held when this was made."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._is_array = isinstance(array, np.ndarray) or is_cupy(array)
        if self._is_array:
            self._spec, self._bytes = spec_of(array), bytearray(_bytes_of(array))

    def matches(self, array: Array) -> bool:
        """Whether this is the same object, with the same values."""
        if array is not self.array or not self._is_array:
            return array is self.array
        return spec_of(array) == self._spec and self._bytes == _bytes_of(array)


def is_small(array: Array) -> bool:
    return bool(_without_repeats(array).nbytes <= MAX_SMALL_BYTES)


def private_copy(array: Array) -> Array:
    """A copy with its axes in the same order. What was broadcast still is."""
    distinct = _without_repeats(array)
    copy = filled(spec_of(distinct).compact(), distinct)
    return copy if copy.shape == array.shape else compute(Broadcast(array.shape), [copy])


def _without_repeats(array: Array) -> Array:
    """The array with length 1 along the axes on which it is broadcast."""
    return array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]


def _bytes_of(array: Array) -> memoryview:
    return memoryview(download(addressable(_without_repeats(array))).ravel("K").view(np.uint8))
