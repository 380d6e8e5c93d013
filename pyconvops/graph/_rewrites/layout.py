"""Keep all images in the faster memory order, and convert only where they enter and leave."""

from ..._arrays.devices import HOST
from ..._arrays.specs import Spec
from ..._ops.copies import Copy
from ..._ops.layers.layer import Pass
from ..._ops.layers.passes import DataPass
from ..._ops.nodes import Node, copy_node
from ..._ops.op import Op
from .._costs import estimate_cycles
from .._graph import Graph, base_of
from .cleanup import clean_up

ORDERS = (False, True)  # whether images are channels-last
_FEWEST_INTERLEAVED = 4


def lay_out(graph: Graph) -> Graph:
    return min((in_order(graph, last) for last in ORDERS), key=estimate_cycles)


def in_order(graph: Graph, channels_last: bool) -> Graph:
    """The graph with its images in this order, and with outputs that the caller can have."""
    return _with_own_outputs(clean_up(graph.rewrite(_Reordering(channels_last).rule)))


class _Reordering:
    """Gives each op its operands in the order that it wants, with one copy for all their users."""

    def __init__(self, channels_last: bool) -> None:
        self._channels_last = channels_last
        self._copies: dict[Node, dict[Spec, Node]] = {}

    def rule(self, _: Node, node: Node) -> Node:
        op = node.op
        if isinstance(op, Copy):  # it is made again for the users that still need it
            return node.operands[0]
        if op is None or node.is_view:
            return node
        last = self._is_result_last(op, node)
        result = node.spec.dense(channels_last=last)
        operands = (self._operand(op, i, x, result.ndim, last) for i, x in enumerate(node.operands))
        return Node(result, op, tuple(operands))

    def _is_result_last(self, op: Op, node: Node) -> bool:
        if not op.follows_operands:
            return self._channels_last and op.makes_image
        ndim = node.spec.ndim
        orders = {x.spec.prefers_channels_last(max(ndim, x.spec.ndim)) for x in node.operands}
        orders.discard(None)
        # Where the operands disagree, the graph's order wins.
        return self._channels_last if len(orders) > 1 else True in orders

    def _operand(self, op: Op, index: int, x: Node, result_ndim: int, result_last: bool) -> Node:
        if isinstance(op, DataPass) and index == 0 and x.spec.is_dense and _has_few_channels(x, op):
            return x
        if op.is_image(index):
            return self._converted(x, self._channels_last)
        if op.follows_operands and x.spec.ndim == result_ndim:
            has_other_order = x.spec.prefers_channels_last() == (not result_last)
            needs_copy = has_other_order if x.spec.is_dense else op.wants_dense(index)
            return self._converted(x, result_last) if needs_copy else x
        if op.wants_c_order(index) and x.spec.is_channels_last:
            return self._converted(x, False)
        if op.wants_dense(index) and not x.spec.is_dense:
            return self._any_copy(x) or self._converted(x, False)
        return x

    def _any_copy(self, node: Node) -> Node | None:
        return next(iter(self._copies.get(node, {}).values()), None)

    def _converted(self, node: Node, channels_last: bool) -> Node:
        spec = node.spec.dense(channels_last=channels_last)
        if node.spec == spec:
            return node
        copies = self._copies.setdefault(node, {})
        if spec not in copies:
            # A second order is made from the first copy, so that scattered data is read only once.
            copies[spec] = copy_node(self._any_copy(node) or node, spec)
        return copies[spec]


def _has_few_channels(x: Node, op: DataPass) -> bool:
    """Such as a photograph's, which a layer copies into its windows as fast from either order."""
    is_dense_layer = op.computes is Pass.FORWARD and op.makes_image and op.layer.problem.groups == 1
    return is_dense_layer and x.spec.device is HOST and x.shape[1] < _FEWEST_INTERLEAVED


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
