"""A node of the model, and its ways to run: translated onto our ops, or else interpreted."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from .._base.errors import ShapeError
from .._ops.nodes import Node
from ..autograd import Variable
from ._in_numpy import IN_NUMPY
from ._protos import captured
from ._reference import Reference
from ._tensors import as_array
from ._translations import TRANSLATIONS
from ._translations.operands import (
    Table,
    UnsupportedError,
    is_plain,
    materialized,
    require,
    variable,
)

# These give other results in each call, or may hold an op that does.
_UNREPEATABLE = {
    *("Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"),
    *("RandomUniformLike", "If", "Loop", "Scan", "SequenceMap"),
}
# While a stage is traced, this stands for a value that only the call knows, and that is no tensor
# for our ops: a sequence, say, or strings.
OPAQUE = object()


class Operation:
    def __init__(
        self,
        node: NodeProto,
        opsets: dict[str, int],
        interpreter: Callable[..., list[Any]] | None = None,
    ) -> None:
        """`interpreter` takes the reference evaluator's place."""
        self._node, self._opsets = node, opsets
        self.kind = node.op_type
        self.inputs, self.outputs = (*node.input, *captured(node)), tuple(node.output)
        self._translation = _bound(TRANSLATIONS, node)
        self._interpreter = interpreter or _bound(IN_NUMPY, node)

    def __str__(self) -> str:
        return f"the {self.kind} node {self._node.name or next(iter(self.outputs), '')!r}"

    @property
    def identity(self) -> Hashable:
        """Equal for operations that give the same results on the same inputs."""
        if self.kind in _UNREPEATABLE:
            return self
        attributes = tuple(x.SerializeToString() for x in self._node.attribute)
        return self._node.domain, self.kind, attributes, tuple(map(bool, self.outputs))

    def check(self) -> None:
        """Raise NotImplementedError if there is no way to run it."""
        if not (self._translation or self._interpreter):
            _ = self._reference

    def trace(self, values: Sequence[Any]) -> list[Any]:
        """Its results: nodes, or arrays if the values allow. UnsupportedError leaves it to a call.

        Each value is a node, OPAQUE, or else what the input is known to hold.
        """
        if (results := self.translate(values)) is not None:
            return results
        is_known = not any(x is OPAQUE or isinstance(x, Node) for x in values)
        require(is_known and self.kind not in _UNREPEATABLE)
        return self.interpret(values)

    def run(self, values: Sequence[Any]) -> list[Any]:
        """Run it by itself, at once."""
        results = self.translate(values)
        return self.interpret(values) if results is None else list(map(materialized, results))

    def translate(self, values: Sequence[Any]) -> list[Any] | None:
        given = (x for x, name in zip(values, self.inputs, strict=True) if name)
        if self._translation is None or not all(map(is_plain, given)):
            return None
        try:
            with self._named_in_errors():
                results = self._translation(*(None if x is None else variable(x) for x in values))
        except UnsupportedError:
            return None
        results = list(results) if isinstance(results, (list, tuple)) else [results]
        if any(self.outputs[len(results) :]):
            return None
        return [x._value if isinstance(x, Variable) else x for x in results]

    def interpret(self, values: Sequence[Any]) -> list[Any]:
        with self._named_in_errors():
            return (self._interpreter or self._reference)(*map(materialized, values))

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self._node, self._opsets)

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except NotImplementedError as error:
            raise NotImplementedError(f"{self} cannot run: {error}") from error
        except _FAILURES as error:
            kind = ShapeError if isinstance(error, ShapeError) else ValueError
            raise kind(f"{self} cannot run: {error}") from error


# What NumPy and the reference evaluator raise for operands or attributes that make no sense.
_FAILURES = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError),
    ValueError,
)


def _bound(table: Table, node: NodeProto) -> Callable[..., Any] | None:
    """The table's function for the node, with its attributes, if it takes them all."""
    function = None if node.domain else table.get(node.op_type)
    if function is None:
        return None
    attributes = {x.name: _decoded(x) for x in node.attribute}
    if "num_outputs" in _attributes_of(function):
        attributes["num_outputs"] = len(node.output)
    return (
        partial(function, **attributes) if attributes.keys() <= _attributes_of(function) else None
    )


@cache
def _attributes_of(translation: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(translation).parameters.values()
    return {x.name for x in parameters if x.kind is x.KEYWORD_ONLY}


def _decoded(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR):
        return as_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
