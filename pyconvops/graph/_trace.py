"""From a function and its arguments to a graph, with the gradients that were asked for."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from .._arguments import show
from .._errors import ShapeError
from ..autograd import Variable, grad
from ..autograd._nodes import Node
from ..autograd._specs import Spec
from ..autograd._variable import as_node, as_variable, record
from ._graph import Graph


def placeholder(spec: Spec) -> Variable:
    """What the traced function gets in place of an array."""
    return Variable(record(Node(spec)))


def with_gradients(result: Any, xs: Sequence[Variable]) -> tuple[Variable, tuple[Variable, ...]]:
    if isinstance(result, (tuple, list)):
        raise ShapeError(
            f"grad needs fn to return one scalar, but it returned {len(result)} values"
        )
    loss = as_variable("the result of fn", result)
    if loss._spec.size != 1:
        raise ShapeError(f"grad needs fn to return a scalar, but its result has shape {loss.shape}")
    return loss, grad(loss, xs)


def trace_graph(inputs: Sequence[Variable], result: Any) -> tuple[Graph, Callable[..., Any]]:
    """The graph that computes `result`, and a function that nests its outputs in the same way."""
    outputs: list[Node] = []

    def flatten(value: Any) -> Callable[..., Any]:
        if isinstance(value, (tuple, list)):
            parts = [flatten(item) for item in value]
            make = getattr(value, "_make", tuple)
            return lambda arrays: make([part(arrays) for part in parts])
        if isinstance(value, dict):
            raise TypeError(f"fn must return one value or a tuple, got {show(value)}")
        index = len(outputs)
        outputs.append(as_node(as_variable("the result of fn", value)))
        return lambda arrays: arrays[index]

    nest = flatten(result)
    results = tuple(node.spec.compact() for node in outputs)
    graph = Graph(tuple(map(as_node, inputs)), tuple(outputs), results)
    if any(not (node.op or node.is_constant or node in graph.inputs) for node in graph.nodes):
        raise ValueError("fn uses a traced value that was kept from another call")
    # In the order in which they were made, a gradient is used soon after it is written.
    schedule = sorted(graph.nodes, key=attrgetter("serial"))
    return Graph(graph.inputs, graph.outputs, results, schedule), nest
