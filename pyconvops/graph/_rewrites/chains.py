"""Run each chain of elementwise ops on the host as one formula, in one threaded pass."""

from collections import defaultdict
from dataclasses import dataclass, field

from ..._arrays.devices import HOST
from ..._arrays.specs import filled
from ..._base.dtypes import DType, arithmetic_type, is_float
from ..._cpu import MAX_FORMULA_OPERANDS, MAX_INSTRUCTIONS
from ..._ops.elementwise import Elementwise
from ..._ops.formula import Formula, Symbol
from ..._ops.fused import Fused
from ..._ops.nodes import Node, constant_node
from ..._ops.powers import Power, has_formula, power_formula, raised
from .._graph import Graph
from .cleanup import number_of


@dataclass(eq=False)
class _Chain:
    """Nodes of one shape, the last first. Only that one is used outside."""

    nodes: list[Node] = field(default_factory=list)
    operands: set[Node] = field(default_factory=set)
    instructions: int = 0
    numbers: int = 0  # that its powers may add to the operands

    def take(self, node: Node) -> bool:
        """Put the node before the others, if the kernels have room for it."""
        operands = (self.operands - {node}) | set(node.operands)
        instructions = self.instructions + _length(node)
        numbers = self.numbers
        if isinstance(node.op, Power):
            numbers += len(power_formula(_exponent(node))[1])
        if len(operands) + numbers > MAX_FORMULA_OPERANDS or instructions > MAX_INSTRUCTIONS:
            return False
        self.nodes.append(node)
        self.operands, self.instructions, self.numbers = operands, instructions, numbers
        return True


def fuse_chains(graph: Graph) -> Graph:
    chains = _find_chains(graph)
    return graph.substitute({last: _as_one_node(chain) for last, chain in chains.items()})


def _find_chains(graph: Graph) -> dict[Node, _Chain]:
    """By their last nodes. A smaller node stays apart, or it would be computed many times over."""
    chains: dict[Node, _Chain] = {}
    users: defaultdict[Node, set[_Chain | None]] = defaultdict(set)
    for output in graph.outputs:
        users[output].add(None)
    for node in reversed(graph.nodes):
        chain = None
        if _is_fusable(node):
            chain = next(iter(users[node])) if len(users[node]) == 1 else None
            if not (chain and _kind(chain.nodes[0]) == _kind(node) and chain.take(node)):
                chain = _Chain()
                chain = chains.setdefault(node, chain) if chain.take(node) else None
        for operand in node.operands:
            users[operand].add(chain)
    return chains


def _is_fusable(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Elementwise) or node.spec.device is not HOST:
        return False
    if isinstance(op, Fused):
        return True
    if not all(is_float(x.dtype) for x in (node, *node.operands)):
        return False
    if isinstance(op, Power):
        return has_formula(number_of(node.operands[1])) and node.shape == node.operands[0].shape
    return op.instruction is not None


def _kind(node: Node) -> tuple[tuple[int, ...], DType]:
    return node.shape, arithmetic_type(node.dtype, *(x.dtype for x in node.operands))


def _length(node: Node) -> int:
    if isinstance(node.op, Fused):
        return len(node.op.formula.steps)
    return len(power_formula(_exponent(node))[0].steps) if isinstance(node.op, Power) else 1


def _exponent(node: Node) -> float:
    exponent = number_of(node.operands[1])
    assert exponent is not None
    return exponent


def _as_one_node(chain: _Chain) -> Node:
    nodes, symbols = chain.nodes[::-1], defaultdict[Node, Symbol](Symbol)
    for node in nodes:
        symbols[node] = _symbol(node, [symbols[operand] for operand in node.operands])
    operands = [node for node in symbols if node in chain.operands]
    last, name = nodes[-1], "+".join(node.op.name for node in nodes if node.op)
    formula, numbers = Formula.of(symbols[last], [symbols[node] for node in operands])
    constants = (constant_node(filled(last.spec.dense(()), number)) for number in numbers)
    return Node(
        last.spec,
        Fused(name, formula, last.dtype),
        (*operands, *constants),
    )


def _symbol(node: Node, operands: list[Symbol]) -> Symbol:
    if isinstance(node.op, Fused):
        return node.op.formula.values(operands)[-1]
    if isinstance(node.op, Power):
        return raised(operands[0], _exponent(node))
    assert isinstance(node.op, Elementwise)
    return Symbol(node.op, operands)
