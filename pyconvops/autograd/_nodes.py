"""Running an op: at once on arrays, or as a new node of a graph on traced values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from .._types import Array
from ._ops import Copy, Op, Reshape, View
from ._specs import Spec, addressable, spec_of


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """A value in a graph: the result of an op, a constant, or else an argument."""

    spec: Spec
    op: Op | None = None
    operands: tuple["Node", ...] = ()
    constant: Array = None
    serial: int = field(default_factory=count().__next__)  # grows from one node to the next

    @property
    def is_constant(self) -> bool:
        return self.constant is not None

    @property
    def is_view(self) -> bool:
        return isinstance(self.op, View)

    @property
    def is_step(self) -> bool:
        """Whether a kernel writes it."""
        return self.op is not None and not self.is_view


def constant_node(array: Array) -> Node:
    array = addressable(array)
    return Node(spec_of(array), constant=array)


def trace(op: Op, *operands: Node) -> Node:
    if isinstance(op, Reshape) and op.strides(operands[0].spec) is None:
        operands = (copy_node(operands[0], operands[0].spec.dense()),)
    return Node(op.result(*(operand.spec for operand in operands)), op, operands)


def copy_node(source: Node, spec: Spec) -> Node:
    if not source.spec.is_dense:
        return Node(spec, Copy("contiguous"), (source,))
    return Node(spec, Copy("copy" if source.spec == spec else "reorder"), (source,))


def compute(op: Op, arrays: Sequence[Array], spec: Spec | None = None) -> Array:
    """The op's result, in a new array of `spec` unless it is a view."""
    if spec is None:
        spec = op.result(*map(spec_of, arrays))
    with spec.device.current():
        if isinstance(op, View):
            return op.view(*arrays)
        out = spec.allocate()
        op.run(spec.device, out, *map(addressable, arrays))
    return out
