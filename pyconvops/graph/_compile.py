"""The compiled function: a plan for each kind of call."""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, SupportsIndex

import numpy as np

from .._arguments import as_int, show
from .._cpu import are_plain
from .._devices import is_cupy
from .._log_weights import LogWeights
from .._types import Array
from ..autograd import Variable
from ..autograd._specs import addressable, spec_of
from ..autograd._variable import is_traced, value_of
from ._passes import optimize
from ._plan import Plan
from ._trace import placeholder, trace_graph, with_gradients

MAX_PLANS = 32


@dataclass
class _Entry:
    plan: Plan
    nest: Callable[..., Any]
    last_used: int = 0


class Compiled:
    """What `compile` returns."""

    def __init__(self, fn: Callable[..., Any], grad: tuple[int, ...] | None) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._grad = fn, grad
        self._entries: dict[Hashable, _Entry] = {}
        self._clock = count()
        self._tracing = threading.RLock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(map(is_traced, (*args, *kwargs.values()))):
            return self._inline(args, kwargs)
        entry, arrays = self._find(args, kwargs)
        return entry.nest(entry.plan._run(arrays))

    def plan(self, *args: Any, **kwargs: Any) -> Plan:
        """The plan that a call with these arguments runs."""
        return self._find(args, kwargs)[0].plan

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._fn, self._grad)  # plans are made again where they are needed

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Entry, list[Array]]:
        given: dict[int | str, Any] = {**dict(enumerate(args)), **dict(sorted(kwargs.items()))}
        arrays = {name: _as_array(name, x) for name, x in given.items() if _is_array(x)}
        key = tuple(
            (name, spec_of(arrays[name]) if name in arrays else _static_key(name, value))
            for name, value in given.items()
        )
        entry = self._entries.get(key)
        if entry is None:
            with self._tracing:
                entry = self._entries.get(key) or self._add(key, given, arrays)
        entry.last_used = next(self._clock)
        return entry, list(arrays.values())

    def _add(self, key: Hashable, given: dict[Any, Any], arrays: dict[Any, Array]) -> _Entry:
        inputs = {name: placeholder(spec_of(array)) for name, array in arrays.items()}
        given = given | inputs
        args = [value for name, value in given.items() if isinstance(name, int)]
        kwargs = {name: value for name, value in given.items() if isinstance(name, str)}
        graph, nest = trace_graph(list(inputs.values()), self._inline(args, kwargs))
        entry = _Entry(Plan(optimize(graph)), nest, next(self._clock))
        if len(self._entries) >= MAX_PLANS:
            del self._entries[min(self._entries.items(), key=lambda item: item[1].last_used)[0]]
        self._entries[key] = entry
        return entry

    def _inline(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result as traced values, for this function's graph or for a caller's."""
        if self._grad is None:
            return self._fn(*args, **kwargs)
        args = list(args)
        for position in self._grad:
            if position >= len(args):
                raise ValueError(
                    f"grad names argument {position}, but the call has {len(args)} positional ones"
                )
            if not _is_array(args[position]):
                raise TypeError(
                    f"grad names argument {position}, which is not an array: {show(args[position])}"
                )
            args[position] = Variable(args[position])
        return with_gradients(self._fn(*args, **kwargs), [args[i] for i in self._grad])


def _is_array(value: Any) -> bool:
    if isinstance(value, (np.ndarray, Variable)) or is_cupy(value):
        return True
    is_convertible = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    return is_convertible and not isinstance(value, (np.generic, LogWeights, type))


def _as_array(name: int | str, value: Any) -> Array:
    return value if are_plain((value,), False) else addressable(value_of(f"argument {name}", value))


def _static_key(name: int | str, value: Any) -> tuple[Any, Any]:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0, as fn can."""
    if isinstance(value, tuple):
        return type(value), tuple(_static_key(name, item) for item in value)
    if isinstance(value, (float, complex, np.inexact)):
        return type(value), np.asarray(value).tobytes()
    if _is_array(value):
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


def compile(fn: Callable[..., Any], grad: Sequence[SupportsIndex] | None = None) -> Compiled:
    """Trace a function, and run it from a plan that is fused, laid out and packed.

    The function is traced once for each set of shapes, dtypes and memory orders of its array
    arguments, and for each value of its other arguments, which must be hashable. Arrays that it
    closes over are constants, and must not change afterwards.

    Parameters
    ----------
    fn : callable
        Written with the functions of `pyconvops.autograd`. It returns one value or a tuple.
    grad : tuple of int, optional
        The positions of the arguments whose gradients are wanted. `fn` must return a scalar.

    Returns
    -------
    callable
        It takes `fn`'s arguments and returns new arrays: `fn`'s result, or with `grad`, the pair
        ``(result, gradients)``. Its method ``plan(*args)`` shows what such a call runs.

    Examples
    --------
    >>> from pyconvops import autograd as ag, graph
    >>> step = graph.compile(lambda x, w: ag.conv(x, w).sum(), grad=(1,))
    >>> step(np.array([[[1.0, 2.0, 3.0]]]), np.ones((1, 1, 2)))
    (array(8.), (array([[[3., 5.]]]),))
    """
    if not callable(fn):
        raise TypeError(f"fn must be callable, got {show(fn)}")
    if grad is None:
        return Compiled(fn, None)
    if not isinstance(grad, (tuple, list, range)):
        raise TypeError(f"grad must be a tuple of argument positions, got {show(grad)}")
    positions = tuple(as_int("grad", position) for position in grad)
    if any(position < 0 for position in positions):
        raise ValueError(f"grad must hold argument positions from 0 up, got {positions}")
    return Compiled(fn, positions)
