"""From a function and its arguments to a graph, with the gradients that were asked for."""

from collections.abc import Callable, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeAlias

from .._arrays.specs import Spec
from .._base.arguments import show
from .._base.errors import ShapeError
from .._ops.nodes import Node
from ..autograd import Variable, grad
from ..autograd._recorded import Recorded, as_node, as_recorded, value_of
from ._constants import with_private_constants
from ._graph import Graph
from ._tracer import Closure, Tracer

# From a flat list of results to what the function's caller gets.
Nest: TypeAlias = Callable[[Sequence[Any]], Any]


class Trace(NamedTuple):
    graph: Graph
    nest: Nest
    closure: Closure


def placeholder(spec: Spec) -> Variable:
    """What the traced function gets in place of an array."""
    return Variable(Recorded._of(Node(spec)))


def with_gradients(
    result: Any, xs: Sequence[Variable], create_graph: bool = False
) -> tuple[Variable, tuple[Variable, ...]]:
    if isinstance(result, (tuple, list)):
        raise ShapeError(
            f"grad needs fn to return one scalar, but it returned {len(result)} values"
        )
    loss = result
    if not isinstance(loss, Variable):
        loss = Variable._of(value_of("the result of fn", result))
    if loss._spec.size != 1:
        raise ShapeError(f"grad needs fn to return a scalar, but its result has shape {loss.shape}")
    return loss, grad(loss, xs, create_graph=create_graph)


def flatten(result: Any, variables: list[Recorded]) -> Nest:
    """Append the values in `result` to `variables`."""
    if isinstance(result, (tuple, list)):
        parts = [flatten(item, variables) for item in result]
        make = getattr(result, "_make", tuple)
        return lambda values: make([part(values) for part in parts])
    if isinstance(result, dict):
        raise TypeError(f"fn must return one value or a tuple, got {show(result)}")
    variables.append(as_recorded("the result of fn", result))
    return itemgetter(len(variables) - 1)


def trace_graph(
    arguments: Sequence[Variable], result: Any, tracer: Tracer | None = None
) -> tuple[Graph, Nest]:
    """The graph that computes `result`. Its inputs are the arguments, and then the tracer's."""
    variables: list[Recorded] = []
    nest = flatten(result, variables)
    outputs = tuple(map(as_node, variables))
    inputs = (*map(as_node, arguments), *(tracer.inputs if tracer else ()))
    graph = Graph(inputs, outputs, tuple(node.spec.compact() for node in outputs))
    if {node for node in graph.nodes if not (node.op or node.is_constant)} - set(inputs):
        raise ValueError("fn uses a traced value that was kept from another call")
    # In the order in which they were made, a gradient is used soon after it is written.
    schedule = sorted(graph.nodes, key=attrgetter("serial"))
    return Graph(inputs, outputs, graph.results, schedule), nest


def trace_function(fn: Callable[..., Any], specs: Sequence[Spec]) -> Trace:
    """Trace a function that takes a Variable for each spec.

    Variables that a first call sets up are closed over from then on, which takes a second trace.
    """
    for is_first in (True, False):
        tracer, graph, nest = _trace_once(fn, specs)
        has_initialized = is_first and tracer.initialize_parameters(graph)
        tracer.check_unchanged()
        closure = tracer.closure()
        if not (tracer.release_kept() or has_initialized):
            break
    return Trace(with_private_constants(graph, closure.seen_arrays), nest, closure)


def _trace_once(fn: Callable[..., Any], specs: Sequence[Spec]) -> tuple[Tracer, Graph, Nest]:
    tracer = Tracer()
    with tracer.tracing():
        arguments = [placeholder(spec) for spec in specs]
        # The function gets Variables of its own, since it may assign to their data.
        graph, nest = trace_graph(arguments, fn(*map(Variable, arguments)), tracer)
    return tracer, graph, nest
