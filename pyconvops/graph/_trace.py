"""From a function and its arguments to a graph, with the gradients that were asked for."""

from collections.abc import Callable, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeAlias

from .._arrays.specs import Spec
from .._base.arguments import show
from .._base.errors import ShapeError
from .._ops.nodes import Node, needed_for
from ..autograd import Variable, grad
from ..autograd._recorded import Recorded, as_node, as_recorded, value_of
from ._graph import Graph
from ._snapshots import Snapshot, Watched
from ._tracer import Closure, Tracer
from ._trees import leaves, map_leaves

# From a flat list of results to what the function's caller gets.
Nest: TypeAlias = Callable[[Sequence[Any]], Any]


class Trace(NamedTuple):
    graph: Graph
    nest: Nest
    closure: Closure
    watched: Watched
    snapshots: dict[Node, Snapshot | None]  # of the constants that ops were given


def placeholder(spec: Spec) -> Variable:
    """What the traced function gets in place of an array."""
    return Variable(Recorded._of(Node(spec)))


def with_gradients(
    result: Any, trees: Sequence[Any], has_aux: bool = False, create_graph: bool = False
) -> tuple[Any, tuple[Any, ...]]:
    """The result, and the gradient of each tree of Variables. Any other leaf gets None."""
    if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
        got = "one value" if isinstance(result, Variable) else show(result)
        raise TypeError(f"has_aux=True needs fn to return (loss, extra), got {got}")
    loss = result[0] if has_aux else result
    if isinstance(loss, (tuple, list, dict)):
        raise ShapeError(
            f"grad needs fn to return one scalar, but it returned {len(loss)} values; for a pair "
            "of a loss and something else, set has_aux=True"
        )
    if not isinstance(loss, Variable):
        loss = Variable._of(value_of("the result of fn", loss))
    if loss._spec.size != 1:
        raise ShapeError(f"grad needs fn to return a scalar, but its result has shape {loss.shape}")
    xs = [leaf for leaf in leaves(tuple(trees)) if isinstance(leaf, Variable)]
    found = iter(grad(loss, xs, create_graph=create_graph))
    gradients = map_leaves(lambda x: next(found) if isinstance(x, Variable) else None, tuple(trees))
    return ((loss, result[1]) if has_aux else loss), gradients


def flatten(result: Any, variables: list[Recorded]) -> Nest:
    """Append the values in `result` to `variables`. Inside a container, None stays None."""

    def position_of(leaf: Any) -> int | None:
        if leaf is None and leaf is not result:
            return None
        variables.append(as_recorded("the result of fn", leaf))
        return len(variables) - 1

    positions = map_leaves(position_of, result)
    if isinstance(positions, int):
        return itemgetter(positions)
    return lambda values: map_leaves(lambda i: None if i is None else values[i], positions)


def trace_graph(
    arguments: Sequence[Variable], result: Any, tracer: Tracer | None = None
) -> tuple[Graph, Nest]:
    """The graph that computes `result`. Its inputs are the arguments, and then the tracer's."""
    variables: list[Recorded] = []
    nest = flatten(result, variables)
    outputs = tuple(map(as_node, variables))
    inputs = (*map(as_node, arguments), *(tracer.inputs if tracer else ()))
    # In the order in which they were made, a gradient is used soon after it is written.
    nodes = sorted(needed_for(outputs), key=attrgetter("serial"))
    if {node for node in nodes if not (node.op or node.is_constant)} - set(inputs):
        raise ValueError("fn uses a traced value that was kept from another call")
    results = tuple(node.spec.compact() for node in outputs)
    return Graph.of_nodes(inputs, outputs, results, nodes), nest


def trace_function(fn: Callable[..., Any], specs: Sequence[Spec], earlier: Watched) -> Trace:
    """Trace a function that takes a Variable for each spec.

    Variables that a first call sets up are closed over from then on, which takes a second trace.
    """
    for is_first in (True, False):
        tracer, graph, nest = _trace_once(fn, specs, earlier)
        has_initialized = is_first and tracer.initialize_parameters(graph)
        tracer.check_unchanged()
        closure = tracer.closure()
        if not (tracer.release_kept() or has_initialized):
            break
    return Trace(graph, nest, closure, tracer.watched, tracer.snapshots)


def _trace_once(
    fn: Callable[..., Any], specs: Sequence[Spec], earlier: Watched
) -> tuple[Tracer, Graph, Nest]:
    tracer = Tracer(earlier)
    with tracer.tracing():
        arguments = [placeholder(spec) for spec in specs]
        # The function gets Variables of its own, since it may assign to their data.
        graph, nest = trace_graph(arguments, fn(*map(Variable, arguments)), tracer)
    return tracer, graph, nest
