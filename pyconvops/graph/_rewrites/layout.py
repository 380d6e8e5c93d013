"""Keep all images in the faster memory order, and convert only where they enter and leave."""

from ..._arrays.specs import Spec
from ..._ops.copies import Copy
from ..._ops.nodes import Node, copy_node
from .._costs import estimate_cycles
from .._graph import Graph, base_of
from .cleanup import clean_up

ORDERS = (False, True)  # whether images are channels-last


def lay_out(graph: Graph) -> Graph:
    return min((in_order(graph, last) for last in ORDERS), key=estimate_cycles)


def in_order(graph: Graph, channels_last: bool) -> Graph:
    """The graph with its images in this order, and with outputs that the caller can have."""
    copies: dict[Node, dict[Spec, Node]] = {}

    def converted(node: Node, last: bool) -> Node:
        spec = node.spec.dense(channels_last=last)
        if node.spec == spec:
            return node
        made = copies.setdefault(node, {})
        if spec not in made:
            # What is not dense is gathered only once.
            made[spec] = copy_node(next(iter(made.values()), node), spec)
        return made[spec]

    def dense(node: Node) -> Node:
        if node.spec.is_dense:
            return node
        return next(iter(copies.get(node, {}).values()), None) or converted(node, False)

    def rule(old: Node, node: Node) -> Node:
        op, ndim = node.op, node.spec.ndim
        if isinstance(op, Copy):  # it is made again for the users that still need it
            return node.operands[0]
        if op is None or node.is_view:
            return node
        operands, last = list(node.operands), channels_last and op.makes_image
        if op.follows_operands:
            preferences = {
                x.spec.prefers_channels_last(max(ndim, x.spec.ndim)) for x in operands
            } - {None}
            last = (
                bool(preferences.pop())
                if len(preferences) == 1
                else channels_last and bool(preferences)
            )
        for i, x in enumerate(operands):
            if op.is_image(i):
                operands[i] = converted(x, channels_last)
            elif op.follows_operands and x.spec.ndim == ndim:
                is_askew = x.spec.is_dense and x.spec.prefers_channels_last() == (not last)
                if is_askew or (op.wants_dense(i) and not x.spec.is_dense):
                    operands[i] = converted(x, last)
            elif op.wants_c_order(i) and x.spec.is_channels_last:
                operands[i] = converted(x, False)
            elif op.wants_dense(i):
                operands[i] = dense(x)
        return Node(node.spec.dense(channels_last=last), op, tuple(operands))

    return _with_own_outputs(clean_up(graph.rewrite(rule)))


def _with_own_outputs(graph: Graph) -> Graph:
    """Copy each output that is in the wrong order, or in memory that is not its alone."""
    outputs, taken = [], set()
    for node, wanted in zip(graph.outputs, graph.results, strict=True):
        base = base_of(node)
        is_whole = node.spec == wanted and node.spec.size == base.spec.size
        if not (is_whole and base.is_written and base not in taken):
            node = base = copy_node(node, wanted)
        taken.add(base)
        outputs.append(node)
    return Graph(graph.inputs, tuple(outputs), graph.results, graph.nodes)
