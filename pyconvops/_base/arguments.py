"""Checks of the arguments that are not arrays. Each error names the argument and its value."""

import operator
import reprlib
import sys
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from .._cpu import fingerprint
from .errors import ShapeError
from .types import Shape

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MAX_CACHED = 512

show = reprlib.repr


def cached(resolve: _Function) -> _Function:
    """Remember the recent results of a function of positional shapes, dtypes and options.

    Unlike `functools.lru_cache` it takes lists, and tells ``(1, 1)`` from ``(1.0, True)``, so that
    a valid call never lets an invalid one through.
    """
    results: dict[bytes | None, Any] = {}

    @wraps(resolve)
    def lookup(*arguments: Any) -> Any:
        key = fingerprint(arguments)
        result = results.get(key)
        if result is None:
            result = resolve(*arguments)
            if key is not None:
                if len(results) >= _MAX_CACHED:
                    results.clear()
                results[key] = result
        return result

    return cast(_Function, lookup)


def is_sequence(value: Any) -> bool:
    if type(value) in (tuple, int):  # the usual cases, for which the test of an ABC is slow
        return type(value) is tuple
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes, bytearray))


def as_int(name: str, value: Any, minimum: int | None = None) -> int:
    """An int but not a bool. One below `minimum` is a ShapeError."""
    try:
        if isinstance(value, (bool, np.bool_)):
            raise TypeError
        number = int(operator.index(value))
    except TypeError:
        raise TypeError(f"{name} takes integers, got {show(value)}") from None
    if minimum is not None and number < minimum:
        raise ShapeError(f"{name} must be at least {minimum}, got {number}")
    return number


def normalize_axis(axis: int, ndim: int, name: str | None = None) -> int:
    """The axis, counted from the front. One out of range is NumPy's AxisError."""
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim, name)
    return axis % ndim


def as_number(name: str, value: Any) -> complex:
    """A float, or a complex number if the value is of a complex type."""
    if type(value) in (int, float):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be a number, got {show(value)}")
    return complex(array.item()) if array.dtype.kind == "c" else float(array.item())


def as_real(name: str, value: Any) -> float:
    if isinstance(number := as_number(name, value), float):
        return number
    raise TypeError(f"{name} must be a real number, got {show(value)}")


def as_bool(name: str, value: Any) -> bool:
    if value is False or value is True:
        return value
    if isinstance(value, (np.bool_, int, np.integer)) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, got {show(value)}")


def as_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}; got {show(value)}")


def as_shape(name: str, value: Any) -> Shape:
    if not is_sequence(value):
        raise TypeError(f"{name} must be a sequence of integers, got {show(value)}")
    shape = tuple(as_int(name, length) for length in value)
    if not all(0 <= length <= sys.maxsize for length in shape):
        raise ShapeError(f"{name} must hold lengths from 0 to {sys.maxsize}, got {shape}")
    return shape


def check_shape(name: str, shape: Shape, expected: Shape) -> None:
    if shape != expected:
        raise ShapeError(f"{name} has shape {shape}, but must have shape {expected}")
