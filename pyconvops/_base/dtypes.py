"""Which dtypes are taken, which does the arithmetic, and which a result has."""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
FLOAT_NAMES = "float16, bfloat16, float32 or float64"

# Types are not told by `dtype.char`, since other packages reuse NumPy's letters for their own.
_FLOATS = (np.float32, np.float64, np.float16)
_COMPLEXES = (np.complex64, np.complex128)
_DOUBLES = (np.float64, np.complex128)
_INT32_CODE = 6  # in DType of csrc/core/array.h


def is_float(dtype: DType) -> bool:
    # bfloat16 is known by name, so that ml_dtypes need not be installed.
    return dtype.type in _FLOATS or dtype.type.__name__ == "bfloat16"


def is_integer(dtype: DType) -> bool:
    """Whether `dtype` is an integer type or bool."""
    return dtype.kind in "iub"


def is_eight_bit(dtype: DType) -> bool:
    """Whether `dtype` is int8 or uint8."""
    return dtype.type in (np.int8, np.uint8)


def is_complex(dtype: DType) -> bool:
    return dtype.type in _COMPLEXES


def is_double(dtype: DType) -> bool:
    """Whether `dtype` is float64 or complex128."""
    return dtype.type in _DOUBLES


@lru_cache(maxsize=256)
def arithmetic_type(*dtypes: DType) -> DType:
    """float32 or float64, for data and weights of these dtypes. Integers count as this type."""
    if all(map(is_integer, dtypes)) or any(map(is_double, dtypes)):
        return FLOAT64
    return FLOAT32


def arithmetic_code(arithmetic: DType) -> int:
    """The arithmetic type as the kernels take it."""
    return _INT32_CODE if arithmetic.kind == "i" else int(arithmetic.itemsize == 8)


def result_type(dtype: DType, arithmetic: DType, complex_result: bool = False) -> DType:
    """The dtype of a result that follows an operand of `dtype`."""
    dtype = arithmetic if is_integer(dtype) else native(dtype)
    if complex_result:
        return np.dtype(np.complex128 if is_double(dtype) else np.complex64)
    return dtype


def gradient_type(dtype: DType) -> DType:
    return FLOAT64 if is_integer(dtype) else native(dtype)


def as_dtype(name: str, value: Any) -> DType:
    try:
        return native(np.dtype(value))
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a dtype, got {value!r}") from None


def as_result_type(name: str, value: Any) -> DType:
    """A float or complex dtype that the caller has asked for."""
    dtype = as_dtype(name, value)
    if not (is_float(dtype) or is_complex(dtype)):
        raise TypeError(f"{name} must be {FLOAT_NAMES}, or complex; got {dtype}")
    return dtype


def native(dtype: DType) -> DType:
    """In native byte order, and without the metadata that h5py, for one, attaches."""
    if dtype.metadata is not None:
        return np.dtype(dtype.type)
    return dtype if dtype.isnative else dtype.newbyteorder("=")
