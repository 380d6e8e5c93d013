"""From whatever the caller passed to arrays that the kernels can read."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._base.arguments import show
from .._base.dtypes import FLOAT_NAMES, DType, is_complex, is_float, is_integer, native
from .._base.layout import is_channels_last
from .._base.types import Array
from .device import Device
from .devices import device_of, is_cupy, is_dask, is_masked

_DLPACK_CPU = 1

# It is given an operand's name and dtype, and raises unless a function takes that dtype.
DtypeCheck: TypeAlias = Callable[[str, DType], None]


def as_operands(values: dict[str, Any], check_dtype: DtypeCheck) -> dict[str, Array]:
    """The values as arrays of one device, aligned and in native byte order."""
    arrays = {name: as_array(name, value) for name, value in values.items()}
    common_device(arrays)
    for name, array in arrays.items():
        check_dtype(name, array.dtype)
    return {name: addressable(array) for name, array in arrays.items()}


def as_array(name: str, value: Any) -> Array:
    """A NumPy or CuPy array of any dtype, without a copy where there can be none."""
    if type(value) is np.ndarray or is_cupy(value):
        return value
    if value is None:
        raise TypeError(f"{name} must be an array, got None")
    if is_masked(value):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; use {name}.filled")
    if is_dask(value):
        raise TypeError(
            f"{name} is a Dask array, which is not taken here; load it with {name}.compute()"
        )
    only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    if only_dlpack and value.__dlpack_device__()[0] != _DLPACK_CPU:
        raise TypeError(f"{name} is not in host memory; wrap it with cupy.from_dlpack({name})")
    try:
        return np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (MemoryError, OSError):
        raise  # the machine has failed, and not the argument
    except Exception as error:  # each library refuses with exceptions of its own choice
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name} cannot be read as an array ({error}); got {show(value)}") from error


def as_host_array(name: str, value: Any) -> Array:
    """As SciPy reads an operand, which drops the mask of a masked array."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if is_cupy(value):
        raise TypeError(f"{name} is a CuPy array; use cupyx.scipy for it, or move it with .get()")
    return as_array(name, value)


def common_device(arrays: dict[str, Array]) -> Device:
    (first, device), *others = ((name, device_of(array)) for name, array in arrays.items())
    for name, other in others:
        if other is not device:
            raise TypeError(
                f"{first} is on {device.name} but {name} is on {other.name}; move one of them"
            )
    return device


def real_dtype(name: str, dtype: DType) -> None:
    if not (is_float(dtype) or is_integer(dtype)):
        raise TypeError(f"{name} has dtype {dtype}, but must be bool, an integer, {FLOAT_NAMES}")


def real_or_complex_dtype(name: str, dtype: DType) -> None:
    if not (is_float(dtype) or is_integer(dtype) or is_complex(dtype)):
        raise TypeError(
            f"{name} has dtype {dtype}, but must be bool, an integer, complex64, complex128, "
            f"{FLOAT_NAMES}"
        )


def numeric_dtype(name: str, dtype: DType) -> None:
    """For functions that only move values, and so take long doubles too."""
    if dtype.kind not in "biufc" and not is_float(dtype):
        raise TypeError(f"{name} has dtype {dtype}, but must hold numbers")


def addressable(array: Array) -> Array:
    """The array, or a copy if it is unaligned or byte-swapped."""
    device = device_of(array)
    if device.is_addressable(array):
        return array
    # Results are channels-last just if an operand is, so the copy must be too.
    copy = device.empty(array.shape, native(array.dtype), is_channels_last(array))
    device.copy(array, copy)
    return copy
