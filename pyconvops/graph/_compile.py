"""Compiled functions and methods."""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, SupportsIndex

from .._arrays.specs import filled, spec_of
from .._base.arguments import as_bool, as_int, show
from .._base.calls import Given, joined, split
from .._base.types import Array
from ..autograd import Variable
from ..autograd._recorded import Recorded, is_traced, this_thread
from ._arguments import as_inner_argument, describe, is_array, key_of_plain_arrays
from ._plan import Plan
from ._programs import Program, Programs
from ._snapshots import Watched
from ._trace import Trace, flatten, trace_function, with_gradients
from ._trees import leaves, map_leaves

MAX_PLANS = 32
# Of instances that cannot be referred to weakly, and which their plans therefore keep alive.
_MAX_HELD_INSTANCES = 32


class _Runner:
    """What functions and bound methods have in common: a call finds its plan and runs it."""

    _fn: Callable[..., Any]
    _grad: tuple[int, ...] | None
    _has_aux: bool
    _programs: Programs
    _leading: tuple[Any, ...] = ()  # the arguments that `fn` gets before those of the call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Each line of Python is slow after a network has flushed the caches, so the usual call, of
        # plain arrays that have a plan, skips the general checks.
        key = None if kwargs or this_thread.tracer else key_of_plain_arrays(args)
        if key is not None and (found := self._programs.find(key)):
            return self._programs.run(found[0], [*args, *found[1]])
        given = joined(args, kwargs)
        if this_thread.tracer or any(map(is_traced, leaves(given))):
            return self._inline(given)
        program, arrays = self._find(given)
        return self._programs.run(program, arrays)

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        """The plan that a call with these arguments runs."""
        return self._find(joined(args, kwargs))[0].plan

    def _find(self, given: Given) -> tuple[Program, list[Array]]:
        arrays: list[Array] = []
        key = tuple([(name, describe(name, value, arrays)) for name, value in given.items()])
        program, closed_over = self._programs.find(key) or self._programs.add(
            key, functools.partial(self._trace, given, arrays)
        )
        return program, arrays + closed_over

    def _trace(self, given: Given, arrays: list[Array], earlier: Watched) -> Trace:
        def on_placeholders(*placeholders: Variable) -> Any:
            unused = iter(placeholders)
            return self._evaluate(map_leaves(lambda x: next(unused) if is_array(x) else x, given))

        return trace_function(on_placeholders, list(map(spec_of, arrays)), earlier)

    def _inline(self, given: Given) -> Any:
        """Run as a part of the caller's trace, which may differentiate the results."""
        inner = {
            name: map_leaves(functools.partial(as_inner_argument, name), value)
            for name, value in given.items()
        }
        result = self._evaluate(inner, is_nested=True)
        tracer = this_thread.tracer
        passed = [value for value in leaves(given) if isinstance(value, Variable)]
        if tracer is None or tracer.depends_on_arguments(passed):
            return result
        results: list[Recorded] = []
        nest = flatten(result, results)
        if tracer.depends_on_arguments(results):
            return result
        # What the caller's arguments have no part in comes as new arrays, as from any other call.
        return nest([filled(x._spec.compact(), tracer.data_of(x)) for x in results])

    def _evaluate(self, given: Given, is_nested: bool = False) -> Any:
        """Call `fn`, whose arrays have become Variables, and add the gradients."""
        args, kwargs = split(given)
        args = [*self._leading, *args]
        if self._grad is None:
            return self._fn(*args, **kwargs)
        for position in self._grad:
            if position >= len(args):
                raise ValueError(
                    f"grad names argument {position}, but the call has {len(args)} positional ones"
                )
            if not any(isinstance(leaf, Variable) for leaf in leaves(args[position])):
                raise TypeError(
                    f"grad names argument {position}, which is not an array: {show(args[position])}"
                )
            if is_nested:  # the caller may also use the argument elsewhere, but not this view of it
                args[position] = map_leaves(_own_view, args[position])
        # `fn` may change the containers that it gets.
        trees = [map_leaves(lambda leaf: leaf, args[position]) for position in self._grad]
        return with_gradients(
            self._fn(*args, **kwargs), trees, self._has_aux, create_graph=is_nested
        )


def _own_view(leaf: Any) -> Any:
    return leaf[...] if isinstance(leaf, Variable) else leaf


class Compiled(_Runner):
    """What `compile` returns."""

    def __init__(
        self, fn: Callable[..., Any], grad: tuple[int, ...] | None, has_aux: bool = False
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._grad, self._programs = fn, grad, Programs(MAX_PLANS)
        self._has_aux, self._is_method = has_aux, _is_method(fn)
        self._by_instance: dict[int, tuple[weakref.ref[Any], Programs]] = {}
        self._by_held_instance = functools.lru_cache(_MAX_HELD_INSTANCES)(
            lambda method: Programs(MAX_PLANS)
        )

        # A decorator has taken the name under which pickle would look for fn. This function has a
        # name that leads to it, and can also be pickled by value, as cloudpickle does in __main__.
        def get_fn() -> Callable[..., Any]:
            return fn

        get_fn.__module__ = self.__module__
        get_fn.__qualname__ = f"{getattr(fn, '__qualname__', '')}._get_fn"
        self._get_fn = get_fn

    def __get__(self, instance: Any, owner: type | None = None) -> _Runner:
        if instance is None or not self._is_method:
            return self
        return CompiledMethod(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """Plans are left out, and made again where they are needed."""
        if _named_like(self._fn) is self:
            return _restore_decorated, (self._get_fn, self._grad, self._has_aux)
        return Compiled, (self._fn, self._grad, self._has_aux)

    def _programs_of(self, instance: Any) -> Programs:
        """Each instance has its own, which go when it does. A copy of it starts with none."""
        known, key = self._by_instance, id(instance)
        if key not in known:
            try:
                reference = weakref.ref(instance, lambda _: known.pop(key, None))
            except TypeError:
                # A bound method is hashable by its instance's identity.
                return self._by_held_instance(MethodType(self._fn, instance))
            known.setdefault(key, (reference, Programs(MAX_PLANS)))
        return known[key][1]


class CompiledMethod(_Runner):
    """A compiled function that is bound to an instance, which `fn` treats as closed over."""

    def __init__(self, function: Compiled, instance: Any) -> None:
        self.__func__, self.__self__, self._leading = function, instance, (instance,)
        self._fn, self._grad, self._has_aux = function._fn, function._grad, function._has_aux
        self._programs = function._programs_of(instance)
        self.__wrapped__ = MethodType(self._fn, instance)
        self.__name__, self.__qualname__ = self._fn.__name__, self._fn.__qualname__
        self.__doc__ = self._fn.__doc__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CompiledMethod):
            return NotImplemented
        return self.__func__ is other.__func__ and self.__self__ is other.__self__

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __reduce__(self) -> tuple[Any, ...]:
        if self == getattr(self.__self__, self.__name__, None):
            return getattr, (self.__self__, self.__name__)
        return CompiledMethod, (self.__func__, self.__self__)


def _is_method(fn: Callable[..., Any]) -> bool:
    """Whether `fn` takes `self` or `cls`. Any other stays unbound as a class's attribute."""
    if isinstance(fn, Compiled):
        return fn._is_method
    parameters = inspect.signature(fn).parameters if inspect.isfunction(fn) else ()
    return next(iter(parameters), None) in ("self", "cls")


def _named_like(fn: Callable[..., Any]) -> Any:
    """What the function's name leads to, or None."""
    found = sys.modules.get(getattr(fn, "__module__", ""))
    for name in getattr(fn, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found


def _restore_decorated(
    get_fn: Callable[[], Any], grad: tuple[int, ...] | None, has_aux: bool = False
) -> Compiled:
    named = _named_like(fn := get_fn())
    if isinstance(named, Compiled) and named._fn is fn:
        return named
    return Compiled(fn, grad, has_aux)


def compile(
    fn: Callable[..., Any], grad: Sequence[SupportsIndex] | None = None, *, has_aux: bool = False
) -> Compiled:
    """Trace a function, and run it from a plan that is fused, laid out and packed.

    The function is traced once for each set of shapes, dtypes and memory orders of its array
    arguments, and for each value of its other arguments, which must be hashable. Arrays that it
    closes over are constants, and must not change afterwards. Variables that it closes over are
    read at every call. As a decorator, this also takes a method.

    Parameters
    ----------
    fn : callable
        Written with the functions of `pyconvops.autograd`. Its arguments and its result may be
        lists, tuples and dicts of arrays, nested too.
    grad : tuple of int, optional
        The positions of the arguments whose gradients are wanted, among which a method's `self`
        is 0. `fn` must return a scalar. Each gradient has the structure of its argument.
    has_aux : bool
        With `grad`: `fn` returns ``(loss, extra)``, and the call ``((loss, extra), gradients)``.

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
    has_aux = as_bool("has_aux", has_aux)
    if grad is None:
        if has_aux:
            raise ValueError("has_aux=True needs grad; without it, fn may return anything")
        return Compiled(fn, None)
    if not isinstance(grad, (tuple, list, range)):
        raise TypeError(f"grad must be a tuple of argument positions, got {show(grad)}")
    positions = tuple(as_int("grad", position) for position in grad)
    if any(position < 0 for position in positions):
        raise ValueError(f"grad must hold argument positions from 0 up, got {positions}")
    return Compiled(fn, positions, has_aux)
