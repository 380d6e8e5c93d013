"""If and Loop, whose bodies are compiled like any other graph.

The reference evaluator would run their convolutions in Python, and its Loop has wrong shapes.
"""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, helper

from ._protos import captured

# It takes a graph's inputs and the values from outside by name, and gives its outputs.
Body: TypeAlias = Callable[[Mapping[str, Any]], list[Any]]
Compiler: TypeAlias = Callable[[GraphProto], Body]


class If:
    def __init__(self, node: NodeProto, compiled: Compiler) -> None:
        self._branches = {x.name: compiled(x.g) for x in node.attribute}
        self._captured = captured(node)

    def __call__(self, condition: Any, *outer: Any) -> list[Any]:
        branch = self._branches["then_branch" if condition.item() else "else_branch"]
        return branch(dict(zip(self._captured, outer, strict=True)))


class Loop:
    def __init__(self, node: NodeProto, compiled: Compiler) -> None:
        self._graph = helper.get_node_attr_value(node, "body")
        self._body, self._captured = compiled(self._graph), captured(node)
        self._inputs = [x.name for x in self._graph.input]

    def __call__(self, trips: Any, condition: Any, *others: Any) -> list[Any]:
        carried = len(others) - len(self._captured)
        state, outer = others[:carried], dict(zip(self._captured, others[carried:], strict=True))
        scanned = self._graph.output[1 + carried :]
        scans: list[list[Any]] = [[] for _ in scanned]
        condition = np.array(True) if condition is None else condition
        for trip in count() if trips is None else range(trips.item()):
            if not condition.item():
                break
            given = zip(self._inputs, (np.array(trip, np.int64), condition, *state), strict=True)
            condition, *results = self._body(outer | dict(given))
            state = tuple(results[:carried])
            for scan, result in zip(scans, results[carried:], strict=True):
                scan.append(result)
        return [*state, *map(_stacked, scans, scanned)]


def _stacked(results: list[Any], declared: Any) -> Any:
    if results:
        return np.stack(results)
    tensor = declared.type.tensor_type
    shape = 0, *(length.dim_value for length in tensor.shape.dim)
    return np.empty(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))


CONTROL_FLOW: dict[str, type[If | Loop]] = {"If": If, "Loop": Loop}
