"""From whatever the caller passed to a signal that the kernels can read."""

from typing import Any

import numpy as np

from .._arrays.operands import addressable, as_host_array, real_or_complex_dtype
from .._base.types import Array

_USUAL_TYPES = {np.dtype(code) for code in "?bBhHiIlLefdFD"}


def as_signal(name: str, value: Any) -> Array:
    if type(value) is np.ndarray and value.dtype in _USUAL_TYPES and value.flags.aligned:
        return value
    array = as_host_array(name, value)
    real_or_complex_dtype(name, array.dtype)
    return addressable(array)
