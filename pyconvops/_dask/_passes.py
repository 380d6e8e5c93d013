"""The passes of conv, deconv, linear and the pools, block by block."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _layers
from .._conv_plans import ConvPlan, DeconvPlan
from .._dtypes import DType, is_complex, result_type
from .._geometry import Window, extent
from .._linear import linear
from .._linear_plans import LinearPlan
from .._operands import gather
from .._types import Array
from . import _padding
from ._blocks import Block, Box, Span, cut_like, edges, from_blocks, spans, whole
from ._windows import axes_of, restrict


def forward(plan: Any, x: Array, w: Array, b: Array, activation: Any, dtype: DType) -> Array:
    constants = [w] if b is None else [w, b]
    if isinstance(plan, LinearPlan):
        return _linear(plan, x, constants, activation, dtype)
    run = partial(_forward_block, activation)
    direction = _scatter if isinstance(plan, DeconvPlan) else _gather
    return direction(plan, run, activation, x, constants, plan.y_shape[1], dtype)


def backward_input(plan: ConvPlan, gy: Array, w: Array, dtype: DType) -> Array:
    direction = _gather if isinstance(plan, DeconvPlan) else _scatter
    return direction(plan, _backward_input_block, "gradient", gy, [w], plan.x_shape[1], dtype)


def backward_weight(plan: ConvPlan, gy: Array, x: Array, dtype: DType) -> Array:
    """Each block of outputs has a share, and Dask adds those in a tree."""
    transposed = isinstance(plan, DeconvPlan)
    inputs, outputs = (gy, x) if transposed else (x, gy)
    grid = _output_grid(plan.window, inputs, outputs)
    inputs, window = _with_zero_padding(plan, inputs)
    wide = result_type(plan.arithmetic, plan.arithmetic, is_complex(dtype))

    def describe(place: Box) -> Block:
        batch, *box = (axis[i] for axis, (i, _) in zip(grid, place, strict=False))
        read, part = restrict(window, box, of_outputs=True)
        run = partial(_backward_weight_block, _part(plan, batch, part), wide, len(grid))
        boxes = [batch, (0, outputs.shape[1]), *box], [batch, (0, inputs.shape[1]), *read]
        return run, boxes[::-1] if transposed else boxes

    places = [[(i, i + 1) for i in range(len(axis))] for axis in grid]
    shares = from_blocks(
        "conv-weight-gradient",
        (plan.geometry, plan.problem, transposed, grid),
        [inputs, outputs] if transposed else [outputs, inputs],
        [*places, *([span] for span in whole(plan.w_shape))],
        wide,
        describe,
    )
    return shares.sum(tuple(range(len(grid))), wide).astype(dtype)


def pool(
    function: Callable[..., Array], x: Array, window: Window, dtype: DType, **options: Any
) -> Array:
    batches, *grid = _output_grid(window, x)

    def describe(box: Box) -> Block:
        read, part = restrict(window, box[2:], of_outputs=True)
        axes = axes_of(part)
        run = partial(
            function,
            kernel_size=part.taps,
            # With these two, a last window that passes the end of the padding is kept.
            stride=[a.stride if a.outputs > 1 else extent(a.taps, a.dilation) for a in axes],
            ceil_mode=True,
            padding=[(a.before, a.after) for a in axes],
            dilation=part.dilation,
            **options,
        )
        return run, [[*box[:2], *read]]

    grid = [batches, cut_like(x.chunks[1]), *grid]
    return from_blocks(function.__name__, (window, options), [x], grid, dtype, describe)


def _linear(
    plan: LinearPlan, x: Array, constants: list[Array], activation: Any, dtype: DType
) -> Array:
    kept = plan.batch_axes
    run = partial(linear, batch_axes=kept, activation=activation)

    def describe(box: Box) -> Block:
        return run, [[*box[:kept], *whole(x.shape[kept:])], *(whole(c.shape) for c in constants)]

    grid = [*map(cut_like, x.chunks[:kept]), whole(plan.b_shape)]
    return from_blocks("linear", (kept, activation), [x, *constants], grid, dtype, describe)


def _gather(
    plan: ConvPlan,
    run: Callable[..., Array],
    options: Any,
    data: Array,
    constants: list[Array],
    channels: int,
    dtype: DType,
) -> Array:
    """From the window's inputs to its outputs."""
    batches, *grid = _output_grid(plan.window, data)
    data, window = _with_zero_padding(plan, data)
    arrays = [data, *constants]
    describe = partial(_describe, plan, window, True, run, arrays)
    grid = [batches, [(0, channels)], *grid]
    return from_blocks(
        "conv", (plan.geometry, plan.problem, options), arrays, grid, dtype, describe
    )


def _scatter(
    plan: ConvPlan,
    run: Callable[..., Array],
    options: Any,
    data: Array,
    constants: list[Array],
    channels: int,
    dtype: DType,
) -> Array:
    """From the window's outputs to its inputs."""
    window, block_type, mode = plan.window, dtype, plan.geometry.padding_mode
    if mode != "zeros":
        window = _padding.extended(window)
        if dtype.itemsize == 2:  # the padding's share is added before the sum is rounded
            data, block_type = data.astype(plan.arithmetic), plan.arithmetic
    grid = [
        spans(axis.input_cuts(chunks), axis.inputs)
        for axis, chunks in zip(axes_of(window), data.chunks[2:], strict=True)
    ]
    arrays = [data, *constants]
    describe = partial(_describe, plan, window, False, run, arrays)
    grid = [cut_like(data.chunks[0]), [(0, channels)], *grid]
    result = from_blocks(
        "deconv", (plan.geometry, plan.problem, options), arrays, grid, block_type, describe
    )
    return result if mode == "zeros" else _padding.fold(result, plan.window, mode).astype(dtype)


def _describe(
    plan: ConvPlan,
    window: Window,
    of_outputs: bool,
    run: Callable[..., Array],
    arrays: list[Array],
    box: Box,
) -> Block:
    (data, *constants), batch = arrays, box[0]
    read, part = restrict(window, box[2:], of_outputs)
    boxes = [batch, (0, data.shape[1]), *read], *(whole(c.shape) for c in constants)
    return partial(run, _part(plan, batch, part)), boxes


def _part(plan: ConvPlan, batch: Span, window: Window) -> ConvPlan:
    """The plan for some of the samples, and a smaller window with zero padding."""
    x_lengths, y_lengths = window[1::-1] if isinstance(plan, DeconvPlan) else window[:2]
    geometry = plan.geometry._replace(
        x_shape=(batch[1] - batch[0], plan.x_shape[1], *x_lengths),
        y_shape=(batch[1] - batch[0], plan.y_shape[1], *y_lengths),
        window=window,
        padding_mode="zeros",
    )
    return type(plan)(geometry, plan.dtypes, "direct" if plan.problem.direct else "auto")


def _output_grid(window: Window, inputs: Array, outputs: Array = None) -> list[list[Span]]:
    """How the batch and the window's outputs are cut, to follow the chunks of these arrays."""
    axes = zip(axes_of(window), inputs.chunks[2:], strict=True)
    cuts = [edges(inputs.chunks[0]), *(axis.output_cuts(chunks) for axis, chunks in axes)]
    if outputs is not None:
        for axis, chunks in zip(cuts, (outputs.chunks[0], *outputs.chunks[2:]), strict=True):
            axis += edges(chunks)
    return list(map(spans, cuts, (inputs.shape[0], *window.outputs)))


def _with_zero_padding(plan: ConvPlan, inputs: Array) -> tuple[Array, Window]:
    if (mode := plan.geometry.padding_mode) == "zeros":
        return inputs, plan.window
    return _padding.extend(inputs, plan.window, mode), _padding.extended(plan.window)


def _forward_block(activation: Any, plan: ConvPlan, x: Array, w: Array, b: Array = None) -> Array:
    device, (x, w, b) = gather("x w b?", x, w, b, allow_complex=True)
    return _layers.forward(device, plan, x, w, b, activation, None)


def _backward_input_block(plan: ConvPlan, gy: Array, w: Array) -> Array:
    device, (gy, w) = gather("gy w", gy, w, allow_complex=True)
    return _layers.backward_input(device, plan, gy, w, None, False)


def _backward_weight_block(plan: ConvPlan, dtype: DType, axes: int, gy: Array, x: Array) -> Array:
    device, (gy, x) = gather("gy x", gy, x, allow_complex=True)
    return _layers.backward_weight(device, plan, gy, x, dtype, None, False)[(None,) * axes]
