"""The one road from a public function to the kernels: check, plan, run.

The body of an array function only checks its options and says, as terms, which ops give its
results. It gets a `Node` for each operand. All else is here: reading the operands, `out` and
`accumulate`, Dask, and keeping the routine for the next call of the same kind.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

from .._arrays.devices import describe_gpu_array, is_dask
from .._arrays.operands import DtypeCheck, as_operands, real_dtype
from .._arrays.results import (
    are_apart,
    as_accumulate,
    as_outs,
    as_plain_array,
    check_disjoint,
    check_out,
    needs_stand_in,
    run_on_stand_ins,
)
from .._arrays.specs import spec_of
from .._base.calls import Given, joined, split
from .._base.types import Array
from .._cpu import describe_call
from .._ops.nodes import Node, operands_first, trace_terms
from .._ops.op import Call
from .._ops.running import Routine

_Function = TypeVar("_Function", bound=Callable[..., Any])
# For each function. When it has this many, it starts afresh.
_MAX_ROUTINES = 1024


def array_function(
    *operands: str,
    dtypes: DtypeCheck = real_dtype,
    lazy: Collection[str] = (),
    repeatable: bool = True,
) -> Callable[[_Function], _Function]:
    """Make a public function of one that returns a term, or a tuple of terms and Nones.

    Parameters
    ----------
    operands
        The parameters that take arrays. One whose default is None may be left out.
    dtypes
        The check of each operand's dtype.
    lazy
        The operands that may be Dask arrays.
    repeatable
        False if the ops keep an argument that the caller may change, such as a list of labels.
    """

    def decorate(body: _Function) -> _Function:
        routines: dict[bytes | None, _Prepared] = {}

        @functools.wraps(body)
        def function(*args: Any, **kwargs: Any) -> Any:
            key, arrays = describe_call(args, kwargs, describe_gpu_array)
            if prepared := routines.get(key):
                run, pick_results = prepared
                return pick_results(run(arrays))
            result, prepared = first_call.run(joined(args, kwargs))
            if prepared and key and repeatable:
                if len(routines) >= _MAX_ROUTINES:
                    routines.clear()
                routines[key] = prepared
            return result

        first_call = _FirstCall(function, body, operands, dtypes, lazy)
        # inspect.getfullargspec does not look through `wraps`.
        function.__signature__ = inspect.signature(body)  # type: ignore[attr-defined]
        return cast(_Function, function)

    return decorate


class _Prepared(NamedTuple):
    """What a call has come to. It holds no array, and serves every call with the same key."""

    run: Callable[[list[Array]], list[Array]]  # from the call's arrays, in the caller's order
    pick_results: Callable[[list[Array]], Any]


class _Traced(NamedTuple):
    """The results that a body has described."""

    nodes: list[Node | None]
    make_tuple: Callable[[Any], Any] | None  # if there are several

    def picker(self, slots: list[int | None]) -> Callable[[list[Array]], Any]:
        """From a routine's arrays to what the caller gets, if the results lie in these slots."""
        if (make_tuple := self.make_tuple) is None:
            return itemgetter(slots[0])
        return lambda arrays: make_tuple([None if slot is None else arrays[slot] for slot in slots])


class _FirstCall:
    """The road of a call for which a function has no routine."""

    def __init__(
        self,
        function: Callable[..., Any],
        body: Callable[..., Any],
        operands: Sequence[str],
        dtypes: DtypeCheck,
        lazy: Collection[str],
    ) -> None:
        self._function, self._body, self._dtypes, self._lazy = function, body, dtypes, lazy
        code = body.__code__
        self._positional = code.co_varnames[: code.co_argcount]
        assert not {"out", "accumulate"} & set(self._positional), "these must be keyword-only"
        self._operands = operands
        self._required = self._positional[: code.co_argcount - len(body.__defaults__ or ())]

    def run(self, given: Given) -> tuple[Any, _Prepared | None]:
        """The result, and what the next such call can run, if it needs no more than that."""
        places = self._places(given)
        values = {name: given[place] for name, place in places.items()}
        if any(is_dask(values[name]) for name in self._lazy):
            return self._run_lazily(given, places, values), None
        arrays = as_operands(values, self._dtypes)
        if any(arrays[name] is not value for name, value in values.items()):
            return _call(self._function, given | {places[n]: x for n, x in arrays.items()}), None

        inputs = {places[name]: Node(spec_of(array)) for name, array in arrays.items()}
        traced = self._trace(given | inputs)
        accumulate = as_accumulate(given.get("accumulate", False), given.get("out"))
        outs = _checked_outs(given.get("out"), traced)
        return _prepare_and_run(given, inputs, traced, outs, accumulate)

    def _places(self, given: Given) -> dict[str, int | str]:
        """Where each operand is among the arguments, unless it is optional and None."""
        places: dict[str, int | str] = {name: name for name in given if isinstance(name, str)}
        places |= {name: i for i, name in enumerate(self._positional) if i in given}
        if any(name not in places for name in self._required):
            _call(self._body, given)  # for Python's own TypeError
        return {
            name: places[name]
            for name in self._operands
            if name in self._required or given.get(places.get(name, name)) is not None
        }

    def _trace(self, given: Given) -> _Traced:
        result = _call(self._body, given)
        if isinstance(result, Call):
            if result.op.follows_operands and result.channels_last is None:
                # Unlike autograd's, an array function's order is that of its first operand alone.
                first = given[0] if 0 in given else given[self._positional[0]]
                result = result.in_order(first.spec.is_channels_last)
            traced = _Traced(list(trace_terms([result])), None)
        else:
            assert isinstance(result, tuple), "a body must return a term, and not its operand"
            traced = _Traced(list(trace_terms(result)), getattr(result, "_make", tuple))
        assert all(x.is_written for x in traced.nodes if x), "a result may not be a view"
        return traced

    def _run_lazily(
        self, given: Given, places: dict[str, int | str], values: dict[str, Any]
    ) -> Any:
        from .. import _dask  # which imports Dask

        arrays = _dask.as_lazy_operands(values, self._dtypes)
        inputs = {name: Node(_dask.spec_of(array)) for name, array in arrays.items()}
        (result,) = self._trace(given | {places[name]: x for name, x in inputs.items()}).nodes
        as_accumulate(given.get("accumulate", False), given.get("out"))
        if given.get("out") is not None:
            raise TypeError(
                "out cannot be used with a Dask array; store the result with its .store()"
            )
        assert result is not None
        return _dask.lazy_array_of(result, {inputs[name]: array for name, array in arrays.items()})


def _call(function: Callable[..., Any], given: Given) -> Any:
    args, kwargs = split(given)
    return function(*args, **kwargs)


def _checked_outs(out: Any, traced: _Traced) -> Sequence[Array]:
    """An array or None for each result."""
    several = traced.make_tuple is not None
    outs = as_outs(out, len(traced.nodes)) if several else (out,)
    for i, (node, array) in enumerate(zip(traced.nodes, outs, strict=True)):
        if node is not None and array is not None:
            check_out(f"out[{i}]" if several else "out", array, node.spec)
    if several:
        check_disjoint(outs)
    return outs


def _prepare_and_run(
    given: Given,
    inputs: dict[int | str, Node],
    traced: _Traced,
    outs: Sequence[Array],
    accumulate: bool,
) -> tuple[Any, _Prepared | None]:
    results = zip(traced.nodes, outs, strict=True)
    written = {node: out for node, out in results if node is not None and out is not None}
    supplied: dict[Node, Array] = {}  # in the order in which `describe_call` lists arrays
    for place, value in given.items():
        if place in inputs:
            supplied[inputs[place]] = value
        elif place == "out":
            supplied |= {node: as_plain_array(out) for node, out in written.items()}
    nodes = operands_first(filter(None, traced.nodes))
    routine = Routine(nodes, list(supplied), accumulating=written if accumulate else ())

    run: Callable[[list[Array]], list[Array]] = routine.run
    operands = [given[place] for place in inputs]
    if unfit := [node for node, out in written.items() if needs_stand_in(out, operands)]:
        stand_ins = {routine.slots[node]: node.spec for node in unfit}
        run = functools.partial(run_on_stand_ins, run, stand_ins, accumulate)
    slots = [None if node is None else routine.slots[node] for node in traced.nodes]
    prepared = _Prepared(run, traced.picker(slots))

    arrays = run(list(supplied.values()))
    for node, out in written.items():
        arrays[routine.slots[node]] = out  # which may be of a subclass
    # A key holds no array's values, so it cannot stand for an option that is an array. And to a
    # key, outs that interleave look the same as outs that overlap.
    is_repeatable = are_apart(outs) and not _has_array_option(given, inputs)
    return prepared.pick_results(arrays), prepared if is_repeatable else None


def _has_array_option(given: Given, inputs: Collection[int | str]) -> bool:
    options = [value for place, value in given.items() if place not in inputs and place != "out"]
    return bool(options and describe_call(tuple(options), {}, describe_gpu_array)[1])
