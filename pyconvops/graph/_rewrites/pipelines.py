"""Run a depthwise layer and the cheap dense ones around it as one pipeline, through the cache."""

from collections import Counter
from math import prod

from ..._arrays.devices import HOST
from ..._cpu import pipeline_pays
from ..._ops.layers.conv import ConvLayer
from ..._ops.layers.passes import Forward
from ..._ops.layers.pipeline import Pipeline
from ..._ops.nodes import Node
from .._graph import Graph

# A layer with so few inputs is a plain product under any filter, like a pointwise one.
# With so few terms its sum is never cut, so its bits do not depend on the bands.
_MOST_STEM_CHANNELS, _MOST_STEM_TERMS = 3, 3 * 7 * 7


def form_pipelines(graph: Graph) -> Graph:
    depthwise = [node for node in graph.nodes if _is_depthwise(node)]
    if not depthwise:
        return graph
    uses, taken = graph.uses(), set[Node]()
    users = {node.operands[0]: node for node in graph.nodes if node.operands}
    pipelines: dict[Node, Node] = {}  # by their last layers
    for node in depthwise:
        stages = [node]
        before = node.operands[0]
        if _can_lead(before) and before not in taken and _feeds_one(before, uses):
            stages.insert(0, before)
        if node in users and _is_pointwise(users[node]) and _feeds_one(node, uses):
            stages.append(users[node])
        if len(stages) > 1 and _pays(stages):
            taken.update(stages)
            pipelines[stages[-1]] = _as_one_node(stages)
    return graph.substitute(pipelines)


def _as_one_node(stages: list[Node]) -> Node:
    operands = stages[0].operands[0], *(x for stage in stages for x in stage.operands[1:])
    op = Pipeline(tuple(x.op for x in stages if isinstance(x.op, Forward)))
    return Node(stages[-1].spec, op, operands)


def _stage_layer(node: Node) -> ConvLayer | None:
    """The layer of a node that the pipeline's kernels take."""
    op = node.op
    if not isinstance(op, Forward) or type(op.layer) is not ConvLayer or not op.constant_weights:
        return None
    layer, x = op.layer, node.operands[0].spec
    is_plain = set(layer.problem.dilation) == {1} and not layer.problem.padding_mode
    has_its_type = x.dtype == node.dtype == layer.arithmetic and x.device is HOST
    is_image = x.ndim >= 4 and node.spec.is_channels_last
    is_image &= x.is_channels_last or x.shape[1] <= _MOST_STEM_CHANNELS
    return layer if is_plain and has_its_type and is_image else None


def _is_depthwise(node: Node) -> bool:
    if not isinstance(node.op, Forward) or node.op.layer.problem.groups == 1:
        return False
    layer = _stage_layer(node)
    # A filter must span the last axis, or the kernel would slide across the bands.
    return bool(layer and layer.w_shape[:2] == (layer.problem.groups, 1) and layer.w_shape[-1] > 1)


def _is_pointwise(node: Node) -> bool:
    layer = _stage_layer(node)
    return layer is not None and layer.problem.groups == 1 == prod(layer.w_shape[2:])


def _can_lead(node: Node) -> bool:
    layer = _stage_layer(node)
    if layer is None or layer.problem.groups > 1:
        return False
    is_stem = (
        layer.w_shape[1] <= _MOST_STEM_CHANNELS and prod(layer.w_shape[1:]) <= _MOST_STEM_TERMS
    )
    return is_stem or _is_pointwise(node)


def _feeds_one(node: Node, uses: Counter[Node]) -> bool:
    return uses[node] == 1 and isinstance(node.op, Forward) and not node.op.has_residual


def _pays(stages: list[Node]) -> bool:
    samples, _, rows, *_ = stages[-1].shape
    between = sum(node.spec.nbytes for node in stages[:-1])
    return pipeline_pays(
        between, sum(node.operands[1].spec.nbytes for node in stages), samples * rows
    )
