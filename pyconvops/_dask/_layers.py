"""The passes of conv, deconv and linear, block by block."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

from .._base.dtypes import DType, is_complex, result_type
from .._base.geometry import Window
from .._base.types import Array
from .._ops.layers.conv import ConvLayer, DeconvLayer
from .._ops.layers.layer import Layer
from .._ops.layers.linear import LinearLayer
from .._ops.layers.passes import BackwardInput, BackwardWeight, Forward, PassOp
from . import _padding
from ._blocks import Block, Box, Span, cut_like, from_blocks, lengths, spans, whole
from ._operands import run_block
from ._windows import axes_of, output_grid, restrict


def forward(op: Forward, dtype: DType, x: Array, *constants: Array) -> Array:
    if isinstance(op.layer, LinearLayer):
        return _linear(op, op.layer, x, constants)
    direction = _to_inputs if isinstance(op.layer, DeconvLayer) else _to_outputs
    return direction(op, op.layer.y_shape[1], x, constants)


def backward_input(op: BackwardInput, dtype: DType, gy: Array, w: Array) -> Array:
    direction = _to_outputs if isinstance(op.layer, DeconvLayer) else _to_inputs
    return direction(op, op.layer.x_shape[1], gy, (w,))


def backward_weight(op: BackwardWeight, dtype: DType, gy: Array, x: Array) -> Array:
    """Each block of outputs has a share, and Dask adds those in a tree."""
    layer = cast(ConvLayer, op.layer)
    transposed = isinstance(layer, DeconvLayer)
    inputs, outputs = (gy, x) if transposed else (x, gy)
    grid = output_grid(layer.window, inputs, outputs)
    inputs, window = _with_zero_padding(layer, inputs)
    op = replace(op, dtype=result_type(layer.arithmetic, layer.arithmetic, is_complex(dtype)))

    def describe(place: Box) -> Block:
        batch, *box = (axis[i] for axis, (i, _) in zip(grid, place, strict=False))
        read, part = restrict(window, box, of_outputs=True)
        run = partial(_with_leading_axes, len(grid), _on_part(op, batch, part))
        boxes = [batch, (0, outputs.shape[1]), *box], [batch, (0, inputs.shape[1]), *read]
        return run, boxes[::-1] if transposed else boxes

    places = [[(i, i + 1) for i in range(len(axis))] for axis in grid]
    shares = from_blocks(
        op.name,
        (op, grid),
        [inputs, outputs] if transposed else [outputs, inputs],
        [*places, *([span] for span in whole(layer.w_shape))],
        op.dtype,
        describe,
    )
    return shares.sum(tuple(range(len(grid))), op.dtype).astype(dtype)


def _linear(op: Forward, layer: LinearLayer, x: Array, constants: tuple[Array, ...]) -> Array:
    kept, summed = layer.batch_axes, x.shape[layer.batch_axes :]

    def describe(box: Box) -> Block:
        part = replace(layer, x_shape=lengths(box[:kept]) + summed, y_shape=lengths(box))
        boxes = [*box[:kept], *whole(summed)], *(whole(c.shape) for c in constants)
        return _on_layer(op, part), boxes

    grid = [*map(cut_like, x.chunks[:kept]), whole(layer.b_shape)]
    return from_blocks(layer.name, op, [x, *constants], grid, op.dtype, describe)


def _to_outputs(op: PassOp, channels: int, data: Array, constants: tuple[Array, ...]) -> Array:
    """From the window's inputs to its outputs."""
    layer = cast(ConvLayer, op.layer)
    batches, *grid = output_grid(layer.window, data)
    data, window = _with_zero_padding(layer, data)
    grid = [batches, [(0, channels)], *grid]
    return _in_blocks(op, window, [data, *constants], grid, of_outputs=True)


def _to_inputs(op: PassOp, channels: int, data: Array, constants: tuple[Array, ...]) -> Array:
    """From the window's outputs to its inputs."""
    layer, dtype = cast(ConvLayer, op.layer), op.dtype
    window, mode = layer.window, layer.padding_mode
    if mode != "zeros":
        window = _padding.extended(window)
        if dtype.itemsize == 2:  # the padding's share is added before the sum is rounded
            op = replace(op, dtype=layer.arithmetic)
    grid = [
        spans(axis.input_cuts(chunks), axis.inputs)
        for axis, chunks in zip(axes_of(window), data.chunks[2:], strict=True)
    ]
    grid = [cut_like(data.chunks[0]), [(0, channels)], *grid]
    result = _in_blocks(op, window, [data, *constants], grid, of_outputs=False)
    return result if mode == "zeros" else _padding.fold(result, layer.window, mode).astype(dtype)


def _in_blocks(
    op: PassOp, window: Window, arrays: list[Array], grid: list[list[Span]], of_outputs: bool
) -> Array:
    """Each block reads a box of the first array, and all of the others."""
    data, *constants = arrays

    def describe(box: Box) -> Block:
        read, part = restrict(window, box[2:], of_outputs)
        boxes = [box[0], (0, data.shape[1]), *read], *(whole(c.shape) for c in constants)
        return _on_part(op, box[0], part), boxes

    return from_blocks(op.layer.name, op, arrays, grid, op.dtype, describe)


def _on_part(op: PassOp, batch: Span, window: Window) -> Callable[..., Array]:
    return _on_layer(op, cast(ConvLayer, op.layer).part(batch[1] - batch[0], window))


def _on_layer(op: PassOp, layer: Layer) -> Callable[..., Array]:
    return partial(run_block, replace(op, layer=layer), layer.arithmetic)


def _with_zero_padding(layer: ConvLayer, inputs: Array) -> tuple[Array, Window]:
    if layer.padding_mode == "zeros":
        return inputs, layer.window
    extended = _padding.extend(inputs, layer.window, layer.padding_mode)
    return extended, _padding.extended(layer.window)


def _with_leading_axes(count: int, run: Callable[..., Array], *blocks: Array) -> Array:
    return run(*blocks)[(None,) * count]
