"""What translations ask of their operands."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..._base.dtypes import DType, is_float, is_integer
from ..._base.types import Array, Shape
from ..._ops.copies import Cast
from ..._ops.nodes import Node
from ...autograd import Variable
from ...autograd._variable import as_axes, evaluate
from ...graph._graph import Graph
from ...graph._rewrites.cleanup import folded

Translation: TypeAlias = Callable[..., Any]
Table: TypeAlias = dict[str, Translation]
Ints: TypeAlias = Sequence[int]

# Shapes, axes and pads have no more values than this.
_MOST_KNOWN_VALUES = 64


class UnsupportedError(Exception):
    """The node cannot be translated, or not until its operands have values."""


def require(holds: Any) -> None:
    if not holds:
        raise UnsupportedError


def require_floats(*operands: Variable | None) -> None:
    require(all(x is None or is_float(x.dtype) for x in operands))


def is_plain_type(dtype: DType) -> bool:
    return is_float(dtype) or is_integer(dtype)


def is_plain(value: Any) -> bool:
    """Whether it is a tensor that our ops take."""
    return isinstance(value, (np.ndarray, Node)) and is_plain_type(value.dtype)


def is_small(value: Any) -> bool:
    """Whether it is an array that could be a shape."""
    return isinstance(value, np.ndarray) and is_plain(value) and value.size <= _MOST_KNOWN_VALUES


def variable(value: Array | Node) -> Variable:
    return Variable._of(value)


def node_of(x: Variable) -> Node | None:
    """None if its values are known."""
    return x._value if isinstance(x._value, Node) else None


def known(x: Variable) -> Array:
    """The values of an operand on which the translation depends."""
    require(not node_of(x))
    return x._value


def ints(x: Variable) -> list[int]:
    return [int(entry) for entry in known(x).flat]


def number(x: Variable | None) -> float | None:
    """The operand's value, if it is known and has just one."""
    return None if x is None or node_of(x) or x._value.size != 1 else float(x._value.item())


def materialized(value: Any) -> Any:
    """The array of a node that follows from constants, and any other value as it is."""
    if not isinstance(value, Node):
        return value
    return Graph((), (value,), ()).rewrite(lambda _, node: folded(node)).outputs[0].constant


def cast(x: Variable, dtype: DType) -> Variable:
    return x if x.dtype == dtype else evaluate(Cast(dtype)(x))


def axis_of(x: Variable, axis: int) -> int:
    return as_axes("axis", [axis], x.shape)[0]


def axes_of(x: Variable, axes: Ints) -> Shape:
    return as_axes("axes", axes, x.shape)


def along(axis: int, vector: Variable, x: Variable) -> Variable:
    """So that it broadcasts along that axis of x."""
    return vector.reshape(x.shape[axis], *(1,) * (x.ndim - axis - 1))
