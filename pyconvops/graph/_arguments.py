"""The arguments of a compiled function: arrays are traced, and the others select a plan."""

from typing import Any

import numpy as np

from .._arrays.devices import is_cupy
from .._arrays.operands import addressable
from .._base.arguments import show
from .._base.dtypes import is_float
from .._base.types import Array
from .._functions.log_weights import LogWeights
from ..autograd import Variable
from ..autograd._recorded import value_of


def is_array(value: Any) -> bool:
    if isinstance(value, (np.ndarray, Variable)) or is_cupy(value):
        return True
    is_convertible = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    return is_convertible and not isinstance(value, (np.generic, LogWeights, type))


def argument_array(name: int | str, value: Any) -> Array:
    is_variable = isinstance(value, Variable)
    return addressable(value.data if is_variable else value_of(f"argument {name}", value))


def as_inner_argument(name: int | str, value: Any) -> Any:
    """What a compiled function gets for an argument when it is called during a trace.

    It may differentiate by any array. The caller's gradients flow through those that are tracked.
    """
    if isinstance(value, Variable):
        return value if value._tracked else Variable(value)
    return Variable(argument_array(name, value)) if is_array(value) else value


def static_key(name: int | str, value: Any) -> tuple[Any, Any]:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0, as fn can."""
    if isinstance(value, (tuple, frozenset)):
        return type(value), tuple(static_key(name, item) for item in value)
    is_numpy_float = isinstance(value, np.generic) and is_float(value.dtype)  # bfloat16 too
    if is_numpy_float or isinstance(value, (float, complex, np.inexact)):
        return type(value), np.asarray(value).tobytes()
    if is_array(value):
        raise TypeError(
            f"argument {name} holds an array; pass each array as an argument of its own"
        )
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"argument {name} must be an array or hashable, got {show(value)}"
        ) from None
    return type(value), value
