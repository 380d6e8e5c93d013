"""Moving small or packed data between the host and a GPU. Operands are never moved."""

import numpy as np

from ._devices import HOST, Device, is_cupy
from ._types import Array


def download(array: Array) -> Array:
    """The array on the host. For one on a GPU this waits for the current stream."""
    return array.get() if is_cupy(array) else array


def upload(device: Device, array: Array) -> Array:
    """A host array on `device`, in C order."""
    array = np.ascontiguousarray(array)
    if device is HOST:
        return array
    with device.empty((0,), array.dtype).device:
        return device.xp.asarray(array)
