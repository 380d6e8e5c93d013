"""From whatever the caller passed to arrays that the kernels can read."""

from typing import Any

import numpy as np

from ._arguments import show
from ._cpu import are_plain
from ._devices import DASK, HOST, Device, cuda_device, device_of, is_cupy, is_dask, is_masked
from ._dtypes import FLOAT_NAMES, DType, is_complex, is_float, is_integer, native
from ._layout import is_channels_last
from ._types import Array

_DLPACK_CPU = 1


def gather(names: str, *values: Any, allow_complex: bool = False) -> tuple[Device, Any]:
    """The operands' device, and the operands as aligned, native arrays of numbers.

    `names` is like ``"x* w b?"``. The question mark lets the last operand be None. A star lets an
    operand be a Dask array, and then all become such, on the device `DASK`. Integers stay integers:
    see `as_float`.
    """
    optional = names[-1] == "?" and values[-1] is None
    if are_plain(values, optional):
        return HOST, values
    if is_cupy(values[0]):
        gpu = cuda_device(values[0].device.id)
        if gpu.kernels.are_plain(values, optional):
            return gpu, values
    marked = list(zip(names.split(), values[:-1] if optional else values, strict=False))
    given = {name.rstrip("*?"): value for name, value in marked}
    if any(name[-1] == "*" and is_dask(value) for name, value in marked):
        from ._dask import as_lazy_operands

        device, operands = DASK, as_lazy_operands(given, allow_complex)
    else:
        device, operands = _as_operands(given, allow_complex)
    return device, [*operands, None] if optional else operands


def _as_operands(values: dict[str, Any], allow_complex: bool) -> tuple[Device, list[Array]]:
    arrays = {name: as_array(name, value) for name, value in values.items()}
    device = common_device(arrays)
    for name, array in arrays.items():
        check_dtype(name, array.dtype, allow_complex)
    return device, [
        array if device.is_addressable(array) else converted(device, array, native(array.dtype))
        for array in arrays.values()
    ]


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


def common_device(arrays: dict[str, Array]) -> Device:
    (first, device), *others = ((name, device_of(array)) for name, array in arrays.items())
    for name, other in others:
        if other is not device:
            raise TypeError(
                f"{first} is on {device.name} but {name} is on {other.name}; move one of them"
            )
    return device


def check_dtype(name: str, dtype: DType, allow_complex: bool = False) -> None:
    if not (is_float(dtype) or is_integer(dtype) or (allow_complex and is_complex(dtype))):
        others = ", complex64, complex128" if allow_complex else ""
        raise TypeError(
            f"{name} has dtype {dtype}, but must be bool, an integer{others}, {FLOAT_NAMES}"
        )


def converted(device: Device, array: Array, dtype: DType) -> Array:
    """A copy that is channels-last just if the array is, since results follow that."""
    copy = device.empty(array.shape, dtype, is_channels_last(array))
    device.copy(array, copy)
    return copy


def as_float(device: Device, array: Array, arithmetic: DType) -> Array:
    """Integers and bools in the arithmetic type. Others, None and Dask arrays pass through."""
    if array is None or device is DASK or not is_integer(array.dtype):
        return array
    return converted(device, array, arithmetic)
