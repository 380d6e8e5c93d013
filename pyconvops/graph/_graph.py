"""A traced function, and the one way in which rewrites change it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from .._arrays.specs import Spec
from .._ops.nodes import Node, needed_for, operands_first, trace
from .._ops.running import Step, steps_of


class Graph:
    """Nodes in running order. It holds just those that the outputs need, and never changes.

    `results` is what the caller must get for each output: an array of its own, laid out as the
    eager functions would have it. The nodes keep the order of `schedule` as far as they can.
    """

    def __init__(
        self,
        inputs: tuple[Node, ...],
        outputs: tuple[Node, ...],
        results: tuple[Spec, ...],
        schedule: Iterable[Node] = (),
    ) -> None:
        self.inputs, self.outputs, self.results = inputs, outputs, results
        live = needed_for(outputs)
        self.nodes = list(operands_first([*(node for node in schedule if node in live), *outputs]))

    @classmethod
    def of_nodes(
        cls,
        inputs: tuple[Node, ...],
        outputs: tuple[Node, ...],
        results: tuple[Spec, ...],
        nodes: list[Node],
    ) -> "Graph":
        """For nodes that are just those needed, and in running order already."""
        graph = cls(inputs, (), results)
        graph.outputs, graph.nodes = outputs, nodes
        return graph

    @property
    def written(self) -> list[Node]:
        """The nodes that kernels write."""
        return [node for node in self.nodes if node.is_written]

    @cached_property
    def steps(self) -> list[Step]:
        return steps_of(self.nodes)

    @property
    def ops(self) -> list[str]:
        return [step.op.name for step in self.steps]

    def uses(self) -> Counter[Node]:
        """How often each node is an operand or an output."""
        return Counter([*(x for node in self.nodes for x in node.operands), *self.outputs])

    def rewrite(self, rule: Callable[[Node, Node], Node]) -> "Graph":
        """Replace each node with `rule(old, new)`, in running order.

        `new` is `old` on the replacements of its operands, so that all users of a replaced node,
        the gradient ops among them, follow it.
        """
        replaced: dict[Node, Node] = {}
        for node in self.nodes:
            replaced[node] = rule(
                node, with_operands(node, *map(replaced.__getitem__, node.operands))
            )
        return self._of_replacements(replaced)

    def substitute(self, substitutes: Mapping[Node, Node]) -> "Graph":
        """With other nodes in the place of some. Their operands are earlier nodes, or constants."""
        if not substitutes:
            return self
        replaced: dict[Node, Node] = {}
        for node in self.nodes:
            new = substitutes.get(node, node)
            replaced[node] = with_operands(new, *(replaced.get(x, x) for x in new.operands))
        return self._of_replacements(replaced)

    def _of_replacements(self, replaced: dict[Node, Node]) -> "Graph":
        outputs = tuple(replaced[node] for node in self.outputs)
        return Graph(self.inputs, outputs, self.results, replaced.values())


def with_operands(node: Node, *operands: Node) -> Node:
    """The same op on other operands. A view's strides follow them; a step's stay as they were."""
    if operands == node.operands or node.op is None:
        return node
    return trace(node.op, *operands) if node.is_view else Node(node.spec, node.op, operands)


def base_of(node: Node) -> Node:
    """The node in whose memory this one lies."""
    while node.is_view:
        (node,) = node.operands
    return node
