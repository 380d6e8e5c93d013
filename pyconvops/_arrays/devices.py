"""Which device an array is on, and what kind of array it is."""

import functools
import importlib.util
import sys
from typing import Any

import numpy as np

from .. import _cpu
from .._base.dtypes import DType
from .._base.types import Array, Shape
from .device import Device


class _Host(Device):
    name = "the host"
    xp = np
    kernels = _cpu
    empty = staticmethod(_cpu.empty)  # type: ignore[assignment]

    def address(self, array: Array) -> int:
        return _cpu.address(array)

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)

    def footprint(self, array: Array) -> Array:
        return array

    def is_addressable(self, array: Array) -> bool:
        return bool(array.flags.aligned and array.dtype.isnative)


HOST: Device = _Host()


def _is_instance(value: Any, module: str, name: str) -> bool:
    """isinstance without an import: whoever holds such a value has imported its module."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_cupy(value: Any) -> bool:
    return _is_instance(value, "cupy", "ndarray")


def describe_gpu_array(value: Any) -> tuple[int, int, DType, Shape, Shape] | None:
    """What the key of a call holds for a CuPy array: see csrc/bindings/call_key.h."""
    if not is_cupy(value):
        return None
    return value.device.id, value.data.ptr, value.dtype, value.shape, value.strides


def is_cupy_device(value: Any) -> bool:
    return _is_instance(value, "cupy.cuda", "Device")


def is_dask(value: Any) -> bool:
    return _is_instance(value, "dask.array", "Array")


def is_masked(value: Any) -> bool:
    return _is_instance(value, "numpy.ma", "MaskedArray")


def has_cuda() -> bool:
    """Whether the CUDA kernels were built. This loads neither them nor the driver."""
    name = "pyconvops._cuda"
    return name in sys.modules or importlib.util.find_spec(name) is not None


@functools.cache
def cuda_device(index: int) -> Device:
    if not has_cuda():
        raise RuntimeError(
            "CuPy arrays need pyconvops's CUDA kernels, and this installation has none. Put nvcc "
            "12 or later on PATH and build it again, from a checkout: "
            "PYCONVOPS_CUDA=1 pip install --force-reinstall --no-deps ."
        )
    from .gpu import get_device  # which imports CuPy

    return get_device(index)


def device_of(value: Any) -> Device:
    """The device of an array, or of anything else that can become one."""
    return HOST if type(value) is np.ndarray or not is_cupy(value) else cuda_device(value.device.id)
