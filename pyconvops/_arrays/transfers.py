"""Moving small or packed data between the host and a GPU. Operands are never moved."""

import numpy as np

from .._base.types import Array
from .device import Device
from .devices import HOST, device_of


def download(array: Array) -> Array:
    """The array on the host. For one on a GPU this waits for that GPU's current stream."""
    device = device_of(array)
    if device is HOST:
        return array
    with device.current():
        return array.get()


def upload(device: Device, array: Array) -> Array:
    """A host array on `device`, in C order."""
    with device.current():
        return device.xp.asarray(np.ascontiguousarray(array))
