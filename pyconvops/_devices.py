"""Where arrays live, and whose kernels run on them."""

import functools
import importlib
import importlib.util
import sys
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import _cpu
from ._dtypes import DType
from ._types import Array, Shape


class Device(ABC):
    """The host, or one GPU. There is one object for each, so `is` compares them."""

    name: str
    xp: Any  # numpy or cupy
    kernels: Any  # _cpu, or something with the same functions

    def current(self) -> AbstractContextManager[Any]:
        """Within this, the functions of `xp` run on this device, and on its current stream.

        CuPy computes on the current GPU, wherever its operands are. The methods below enter the
        device themselves, as the kernels do.
        """
        return nullcontext()

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType, channels_last: bool = False) -> Array:
        """A new array, in C order or channels-last."""

    @abstractmethod
    def address(self, array: Array) -> int:
        """Where the first element is."""

    def copy(self, source: Array, target: Array) -> None:
        """Assign, converting the dtype. The two arrays do not overlap."""
        target[...] = source

    def negate(self, array: Array) -> None:
        """Flip every sign, in place."""
        with self.current():
            # NumPy 2.4's `negative` reads the wrong elements at some strides.
            self.xp.multiply(array, -1, out=array)

    def reshape(self, array: Array, shape: Shape) -> Array:
        """A view if the strides allow one, and otherwise a copy on this device."""
        return array.reshape(shape)

    def is_writable(self, array: Array) -> bool:
        return True

    def footprint(self, array: Array) -> Array:
        """A NumPy array at the same addresses, for overlap tests. It must never be read."""
        interface = {
            "version": 3,
            "data": (self.address(array) or 1, True),  # NumPy refuses null, even when empty
            "shape": array.shape,
            "strides": array.strides,
            "typestr": f"|V{array.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    @abstractmethod
    def is_addressable(self, array: Array) -> bool:
        """Whether the kernels can use the array where it lies: aligned, in native byte order."""


class _Host(Device):
    name = "the host"
    xp = np
    kernels = _cpu
    empty = staticmethod(_cpu.empty)  # type: ignore[assignment]

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)

    def footprint(self, array: Array) -> Array:
        return array

    def is_addressable(self, array: Array) -> bool:
        return bool(array.flags.aligned and array.dtype.isnative)


HOST: Device = _Host()
# In place of a device, for Dask arrays: nothing runs yet.
DASK: Any = object()


def _is_instance(value: Any, module: str, name: str) -> bool:
    """isinstance without an import: whoever holds such a value has imported its module."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_cupy(value: Any) -> bool:
    return _is_instance(value, "cupy", "ndarray")


def is_cupy_device(value: Any) -> bool:
    return _is_instance(value, "cupy.cuda", "Device")


def is_dask(value: Any) -> bool:
    return _is_instance(value, "dask.array", "Array")


def is_masked(value: Any) -> bool:
    return _is_instance(value, "numpy.ma", "MaskedArray")


def has_cuda() -> bool:
    """Whether the CUDA kernels were built. This loads neither them nor the driver."""
    name = f"{__package__}._cuda"
    return name in sys.modules or importlib.util.find_spec(name) is not None


@functools.cache
def cuda_device(index: int) -> Device:
    if not has_cuda():
        raise RuntimeError(
            "CuPy arrays need pyconvops's CUDA kernels, and this installation has none. Put nvcc "
            "12 or later on PATH and build it again, from a checkout: "
            "PYCONVOPS_CUDA=1 pip install --force-reinstall --no-deps ."
        )
    device: Device = importlib.import_module("._cuda_device", __package__).get_device(index)
    return device


def device_of(value: Any) -> Device:
    """The device of an array, or of anything else that can become one."""
    return cuda_device(value.device.id) if is_cupy(value) else HOST
