"""The arguments of a compiled function: arrays are traced, and the others select a plan."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from .._arrays.devices import HOST, is_cupy
from .._arrays.operands import addressable
from .._arrays.specs import spec_of
from .._base.arguments import show
from .._base.dtypes import is_float
from .._base.types import Array
from .._functions.log_weights import LogWeights
from ..autograd import Variable
from ..autograd._recorded import value_of
from ._trees import children, is_branch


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


def describe(name: int | str, value: Any, arrays: list[Array]) -> Hashable:
    """All that a trace may depend on in an argument, whose arrays are appended to `arrays`."""
    if is_branch(value):
        return type(value), *[
            (static_key(name, key), describe(f"{name}[{key!r}]", child, arrays))
            for key, child in children(value)
        ]
    if is_array(value):
        arrays.append(array := argument_array(name, value))
        return spec_of(array)
    return static_key(name, value)


def key_of_plain_arrays(args: tuple[Any, ...]) -> Hashable | None:
    """Each position with its `describe`, if all are NumPy arrays that need no copy."""
    key = []
    for position, value in enumerate(args):
        if type(value) is not np.ndarray or not HOST.is_addressable(value):
            return None
        key.append((position, spec_of(value)))
    return tuple(key)


def static_key(name: int | str, value: Any) -> tuple[Any, Any]:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0, as fn can."""
    if type(value) in (str, int):
        return type(value), value
    if isinstance(value, (tuple, frozenset)):
        return type(value), tuple(static_key(name, item) for item in value)
    is_numpy_float = isinstance(value, np.generic) and is_float(value.dtype)  # bfloat16 too
    if is_numpy_float or isinstance(value, (float, complex, np.inexact)):
        return type(value), np.asarray(value).tobytes()
    if is_array(value):
        raise TypeError(f"argument {name} holds an array, but only lists, tuples and dicts may")
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"argument {name} must be an array or hashable, or a list, tuple or dict of those; "
            f"got {show(value)}"
        ) from None
    return type(value), value
