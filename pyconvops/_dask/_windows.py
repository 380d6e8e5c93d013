"""The part of a sliding window's work that falls to one block."""

from typing import NamedTuple

from .._base.geometry import Window, ceil_div, extent
from .._base.types import Array
from ._blocks import Box, Span, edges, spans


class Axis(NamedTuple):
    """One axis of a `Window`."""

    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def centre(self) -> int:
        """The input in the middle of the first window."""
        return (extent(self.taps, self.dilation) - 1) // 2 - self.before

    def output_cuts(self, input_chunks: tuple[int, ...]) -> list[int]:
        """Where outputs are cut, for each to go with the chunk that holds its window's centre."""
        inner = edges(input_chunks)[1:-1]
        return [ceil_div(edge - self.centre, self.stride) for edge in inner]

    def input_cuts(self, output_chunks: tuple[int, ...]) -> list[int]:
        return [edge * self.stride + self.centre for edge in edges(output_chunks)[1:-1]]

    def for_outputs(self, outputs: Span) -> tuple[Span, "Axis"]:
        """The inputs that these outputs read, and how the window slides over just those."""
        first = outputs[0] * self.stride - self.before
        end = (outputs[1] - 1) * self.stride - self.before + extent(self.taps, self.dilation)
        start = min(max(first, 0), self.inputs)
        stop = min(max(end, start), self.inputs)
        return (start, stop), self._replace(
            inputs=stop - start,
            outputs=outputs[1] - outputs[0],
            before=max(start - first, 0),
            after=min(max(end - stop, 0), self.after),
        )

    def for_inputs(self, inputs: Span) -> tuple[Span, "Axis"]:
        """The outputs that read these inputs, and how the window slides over just those."""
        first, last = inputs[0] + self.before, inputs[1] - 1 + self.before
        reach = max(extent(self.taps, self.dilation), self.stride)  # leaves no negative padding
        stop = min(last // self.stride + 1, self.outputs)
        start = min(max((first - reach) // self.stride + 1, 0), stop)
        return (start, stop), self._replace(
            inputs=inputs[1] - inputs[0],
            outputs=stop - start,
            before=first - start * self.stride,
            after=0,
        )


def axes_of(window: Window) -> list[Axis]:
    return [Axis(*fields) for fields in zip(*window, strict=True)]


def output_grid(window: Window, inputs: Array, outputs: Array = None) -> list[list[Span]]:
    """How the batch and the window's outputs are cut, to follow the chunks of these arrays."""
    axes = zip(axes_of(window), inputs.chunks[2:], strict=True)
    cuts = [edges(inputs.chunks[0]), *(axis.output_cuts(chunks) for axis, chunks in axes)]
    if outputs is not None:
        for axis, chunks in zip(cuts, (outputs.chunks[0], *outputs.chunks[2:]), strict=True):
            axis += edges(chunks)
    return list(map(spans, cuts, (inputs.shape[0], *window.outputs)))


def restrict(window: Window, box: Box, of_outputs: bool) -> tuple[Box, Window]:
    """For a box of the outputs or of the inputs: that of the others, and the window between."""
    method = Axis.for_outputs if of_outputs else Axis.for_inputs
    other, axes = zip(*map(method, axes_of(window), box), strict=True)
    return other, Window(*zip(*axes, strict=True))
