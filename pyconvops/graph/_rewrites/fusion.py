"""Move the ops that follow a layer into its kernel, whose epilogue is

activation(sum + bias + residual)
"""

from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from ..._arrays.devices import HOST
from ..._arrays.transfers import download
from ..._base.activations import NO_ACTIVATION, Activation
from ..._base.dtypes import DType, is_float
from ..._base.types import Array, Shape
from ..._ops.activations import Activate
from ..._ops.arithmetic import add, divide, multiply, negative, subtract
from ..._ops.copies import Cast
from ..._ops.layers.conv import DeconvLayer
from ..._ops.layers.layer import Layer
from ..._ops.layers.passes import BackwardInput, Forward
from ..._ops.nodes import Node, trace
from ..._ops.op import Op
from ..._ops.shapes import Broadcast, Reshape
from .._graph import Graph, with_operands
from .cleanup import folded
from .folding import Folded, OutOfRangeError, fold

# A scale in the weights moves every partial sum by as much. Beyond these, one could overflow, or
# lose digits as a subnormal, where the result does not.
_LEAST_GAIN, _GREATEST_GAIN = 2.0**-24, 2.0**24
# The largest float16 weight of each output channel must lie between these.
_LEAST_HALF, _GREATEST_HALF = 2.0**-10, 2.0**15


def fuse(graph: Graph, fold_inputs: bool = True) -> Graph:
    uses = graph.uses()
    position = {node: index for index, node in enumerate(graph.nodes)}

    def rule(old: Node, node: Node) -> Node:
        # The later operand first: the other is then ready, and nothing waits.
        for index in sorted(range(len(old.operands)), key=lambda i: -position[old.operands[i]]):
            producer = node.operands[index]
            # An activation may also round the sums to a narrower type.
            keeps_type = producer.dtype == node.dtype or isinstance(node.op, Activate)
            is_alike = producer.shape == node.shape and keeps_type and is_float(node.dtype)
            if uses[old.operands[index]] > 1 or not is_alike:
                continue
            with suppress(OutOfRangeError):
                if fused := _into_layer(node, index, fold_inputs) or _into_gradient(node, index):
                    return fused
        return node

    return graph.rewrite(rule)


class _Parts(NamedTuple):
    """What a forward pass does with its data."""

    w: Node
    bias: Node | None
    residual: Node | None
    activation: Activation = NO_ACTIVATION


class _Folder(NamedTuple):
    """Folds an arithmetic op that follows a layer into its weights and its bias."""

    layer: Layer
    op: Op
    fold_inputs: bool

    def into_bias(self, bias: Node, vector: Node) -> Node:
        op = Folded(self.op.name, self.layer.arithmetic, underflow="ignore")
        return fold(op, bias, vector, fold_inputs=self.fold_inputs)

    def into_weights(self, w: Node, scale: Node, result_type: DType) -> Node:
        shape, groups = self.layer.w_shape, self.layer.problem.groups
        w_view: Shape = (shape[0], prod(shape[1:]))
        scale_view: Shape = (shape[0], 1)
        if isinstance(self.layer, DeconvLayer):  # its weights are (groups, inputs, outputs, taps)
            w_view = (groups, shape[0] // groups, shape[1], prod(shape[2:]))
            scale_view = (groups, 1, shape[1], 1)
        op = Folded(self.op.name, self.layer.arithmetic, underflow="raise")
        operands = _emit(Reshape(w_view), w), _emit(Reshape(scale_view), scale)
        scaled = fold(op, *operands, fold_inputs=self.fold_inputs)
        # Tensor cores need 16-bit weights, whose rounding only a result of their type can bear.
        is_narrow = w.spec.dtype == result_type and result_type.itemsize == 2
        if w.spec.device is not HOST and is_narrow and _can_narrow(scaled, result_type):
            scaled = _emit(Cast(result_type), scaled)
        return _emit(Reshape(shape), scaled)


def _can_narrow(w: Node, dtype: DType) -> bool:
    """For constant weights whose odd axes are those within an output channel."""
    if dtype != np.float16:
        return True  # bfloat16 has the range of float32
    weights = download(w.constant)
    largest = np.abs(weights).max(tuple(range(1, weights.ndim, 2)), initial=0)
    return bool(((largest == 0) | ((largest > _LEAST_HALF) & (largest < _GREATEST_HALF))).all())


def _into_layer(user: Node, index: int, fold_inputs: bool) -> Node | None:
    """`user` as a part of the forward pass that is its operand, if it can be."""
    op = user.operands[index].op
    if not isinstance(op, Forward) or op.layer.is_complex or op.activation != NO_ACTIVATION:
        return None
    x, w, *rest = user.operands[index].operands
    parts = _Parts(w, rest[0] if op.has_bias else None, rest[-1] if op.has_residual else None)
    fused = None
    if isinstance(user.op, Activate):
        fused = parts._replace(activation=user.op.activation)
    elif user.op == add or (user.op == subtract and index == 0):
        fused = _shifted(_Folder(op.layer, user.op, fold_inputs), parts, user.operands[1 - index])
    elif user.op == multiply or (user.op == divide and index == 0):
        folder = _Folder(op.layer, user.op, fold_inputs)
        fused = _scaled(folder, parts, user.operands[1 - index], op.dtype)
    if fused is None:
        return None
    w, bias, residual, activation = fused
    op = replace(
        op,
        dtype=user.dtype,
        has_bias=bool(bias),
        has_residual=bool(residual),
        activation=activation,
    )
    return Node(user.spec, op, (x, w, *filter(None, (bias, residual))))


def _shifted(folder: _Folder, parts: _Parts, term: Node) -> _Parts | None:
    layer, op = folder.layer, folder.op
    shift = _per_channel(layer, term)
    is_free_bias = shift and (parts.bias is None or term.is_constant)
    if op == add and not (is_free_bias or parts.residual) and _is_like(term, layer.y_shape):
        return parts._replace(residual=term)
    if shift is None:
        return None
    if parts.bias:
        return parts._replace(bias=folder.into_bias(parts.bias, _widened(layer, shift)))
    return parts._replace(bias=shift if op == add else _emit(negative, shift))


def _scaled(folder: _Folder, parts: _Parts, factor: Node, result_type: DType) -> _Parts | None:
    """Scaling the weights must give what scaling the result would, and for less work."""
    layer = folder.layer
    if parts.residual or not factor.is_constant or layer.problem.log_quantize:
        return None
    scale = _per_channel(layer, factor)
    if not scale or not (parts.w.is_constant or parts.w.spec.size <= prod(layer.y_shape)):
        return None
    scale = _widened(layer, scale)
    if not _is_moderate(folder.op, download(scale.constant)):
        return None
    w = folder.into_weights(parts.w, scale, result_type)
    return parts._replace(w=w, bias=parts.bias and folder.into_bias(parts.bias, scale))


def _is_moderate(op: Op, scale: Array) -> bool:
    """Single channels may be scaled far down, as trained networks do with those that are dead."""
    with np.errstate(all="ignore"):
        gain = np.abs(1 / scale if op == divide else scale).max(initial=0)
    return bool(np.isfinite(scale).all() and (gain == 0 or _LEAST_GAIN <= gain <= _GREATEST_GAIN))


def _is_like(node: Node, shape: Shape) -> bool:
    return node.spec.shape == shape and is_float(node.spec.dtype)


def _per_channel(layer: Layer, node: Node) -> Node | None:
    """One float for each output channel, if that is how `node` broadcasts."""
    shape = (1,) * (len(layer.y_shape) - node.spec.ndim) + node.spec.shape
    if any(shape[axis] != 1 for axis in layer.pixel_axes):
        return None
    vector = _emit(Broadcast(layer.b_shape), _emit(Reshape((node.spec.size,)), node))
    return vector if is_float(node.spec.dtype) else _widened(layer, vector)


def _widened(layer: Layer, node: Node) -> Node:
    return _emit(Cast(layer.arithmetic), node)


def _emit(op: Op, *operands: Node) -> Node:
    """A new node. It is folded at once, so that the next rule can tell a constant."""
    node = trace(op, *operands)
    return folded(with_operands(node, *map(folded, node.operands)))


def _into_gradient(user: Node, index: int) -> Node | None:
    """The sum of two gradients, in the kernel that computes one of them."""
    producer = user.operands[index]
    op = producer.op
    if user.op != add or not _is_like(other := user.operands[1 - index], user.spec.shape):
        return None
    if not isinstance(op, BackwardInput) or op.has_residual or op.layer.is_complex:
        return None
    if op.layer.problem.padding_mode:  # the kernels add to such a gradient, but no more
        return None
    return Node(user.spec, replace(op, has_residual=True), (*producer.operands, other))
