"""Values that are known only by their specs, and by the ops that will compute them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import cast

from .._arrays.operands import addressable
from .._arrays.specs import Spec, spec_of
from .._base.dtypes import DType
from .._base.types import Array, Shape
from .copies import Copy
from .op import Call, Op, Term, View
from .shapes import Reshape


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    """The result of an op, a constant, or else an argument."""

    spec: Spec
    op: Op | None = None
    operands: tuple["Node", ...] = ()
    constant: Array = None
    serial: int = field(default_factory=count().__next__)  # grows from one node to the next

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def is_constant(self) -> bool:
        return self.constant is not None

    @property
    def is_view(self) -> bool:
        return isinstance(self.op, View)

    @property
    def is_written(self) -> bool:
        """Whether a kernel writes it."""
        return self.op is not None and not self.is_view


def constant_node(array: Array) -> Node:
    array = addressable(array)
    return Node(spec_of(array), constant=array)


def trace(op: Op, *operands: Node) -> Node:
    """Check the operands, and give the node of the op's result."""
    if isinstance(op, Reshape) and op.strides(operands[0].spec) is None:
        operands = (copy_node(operands[0], operands[0].spec.dense()),)
    return Node(op.result(*(operand.spec for operand in operands)), op, operands)


def trace_terms(terms: Sequence[Term]) -> list[Node]:
    """The nodes of terms whose leaves are nodes. A term that several others use is traced once."""
    traced: dict[int, Node] = {}

    def node_of(term: Term) -> Node:
        if not isinstance(term, Call):
            return cast(Node, term)
        if id(term) not in traced:
            node = trace(term.op, *map(node_of, term.operands))
            if term.channels_last is not None:
                node = Node(
                    node.spec.dense(channels_last=term.channels_last), node.op, node.operands
                )
            traced[id(term)] = node
        return traced[id(term)]

    return [node_of(term) for term in terms]


def copy_node(source: Node, spec: Spec) -> Node:
    if not source.spec.is_dense:
        return Node(spec, Copy("contiguous"), (source,))
    return Node(spec, Copy("copy" if source.spec == spec else "reorder"), (source,))


def needed_for(roots: Iterable[Node]) -> set[Node]:
    """The roots and all that they depend on."""
    needed, stack = set(), list(roots)
    while stack:
        if (node := stack.pop()) not in needed:
            needed.add(node)
            stack += node.operands
    return needed


def operands_first(roots: Iterable[Node]) -> dict[Node, None]:
    """The roots and all that they depend on, as an ordered set."""
    done: dict[Node, None] = {}
    for root in roots:
        stack = [root]
        while stack:
            for operand in stack[-1].operands:
                if operand not in done:
                    stack.append(operand)
                    break
            else:
                done[stack.pop()] = None
    return done
