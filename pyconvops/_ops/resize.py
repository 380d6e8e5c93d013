"""Resizing and its gradient. Along each axis, every output is a weighted sum of a few inputs."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._arrays.device import Device
from .._arrays.devices import HOST
from .._arrays.specs import Spec
from .._arrays.transfers import upload
from .._base.arguments import as_bool, as_choice, as_shape, check_shape
from .._base.dtypes import arithmetic_code, arithmetic_type
from .._base.errors import ShapeError
from .._base.geometry import missing_axes_hint, per_axis
from .._base.types import Array, Shape
from .._cpu import Resampling
from .op import ImageOp, Term, check_real

_MAX_AXES = 3
_LONGEST_CACHED = 1 << 14  # Longer axes have tables of megabytes.


class AxisMap(NamedTuple):
    """AxisMap of csrc/ops/resample.h."""

    starts: Array
    sources: Array
    weights: Array


@dataclass(frozen=True)
class Resize(ImageOp):
    x_shape: Shape
    y_shape: Shape
    is_linear: bool
    align_corners: bool
    is_backward: bool = False  # if so, it takes y's shape to x's

    only_calls_kernels = True
    holds_sizes = True

    @classmethod
    def of(cls, shape: Shape, size: Any, mode: Any, align_corners: Any) -> "Resize":
        if not 1 <= len(shape) - 2 <= _MAX_AXES or 0 in shape[2:]:
            raise ShapeError(
                f"x has shape {shape}, but must be (N, C, *spatial) with 1 to {_MAX_AXES} spatial "
                f"axes, none of them empty.{missing_axes_hint('x', 3 - len(shape))}"
            )
        y_shape = as_shape("size", (*shape[:2], *per_axis("size", size, len(shape) - 2)))
        is_linear = as_choice("mode", mode, ("nearest", "linear")) == "linear"
        if as_bool("align_corners", align_corners) and not is_linear:
            raise ValueError(f"align_corners=True needs mode='linear', got mode={mode!r}")
        return cls(shape, y_shape, is_linear, bool(align_corners))

    @property
    def name(self) -> str:  # type: ignore[override]
        return "resize_backward" if self.is_backward else "resize"

    def wants_dense(self, index: int) -> bool:
        return True

    def result(self, x: Spec) -> Spec:
        check_real(self.name, x)
        given, made = (
            (self.y_shape, self.x_shape) if self.is_backward else (self.x_shape, self.y_shape)
        )
        check_shape("x", x.shape, given)
        return x.dense(made, channels_last=bool(x.prefers_channels_last()))

    def run(self, device: Device, y: Array, x: Array) -> None:
        if y.size == 0:
            return
        arithmetic = arithmetic_type(x.dtype, y.dtype)
        if device is HOST:
            device.kernels.resample(arithmetic_code(arithmetic), self._resampling, x, y)
            return
        values = x.astype(arithmetic, copy=False)
        for axis, axis_map in enumerate(self._maps(), 2):
            values = _along_axis(device, axis_map, values.swapaxes(axis, -1)).swapaxes(axis, -1)
        y[...] = values

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return replace(self, is_backward=not self.is_backward)(gy)

    @property
    def _resampling(self) -> Resampling:
        is_short = max(self.x_shape[2:] + self.y_shape[2:]) <= _LONGEST_CACHED
        return _cached_resampling(self) if is_short else Resampling(self._maps())

    def _maps(self) -> list[AxisMap]:
        return list(map(self._map, self.x_shape[2:], self.y_shape[2:]))

    def _map(self, inputs: int, outputs: int) -> AxisMap:
        targets, sources, weights = self._terms(inputs, outputs)
        if self.is_backward:
            order = np.argsort(sources, kind="stable")
            targets, sources, weights, outputs = (
                sources[order],
                targets[order],
                weights[order],
                inputs,
            )
        return AxisMap(np.searchsorted(targets, np.arange(outputs + 1)), sources, weights)

    def _terms(self, inputs: int, outputs: int) -> tuple[Array, Array, Array]:
        """The output, the input and the weight of each term, in the order of the outputs."""
        targets = np.arange(outputs)
        if not self.is_linear:
            return targets, _nearest(targets, inputs, outputs), np.ones(outputs)
        if self.align_corners:
            positions = targets * (inputs - 1) / max(outputs - 1, 1)
        else:
            positions = np.clip((targets + 0.5) * inputs / outputs - 0.5, 0, inputs - 1)
        fractions, below = np.modf(positions)
        sources = (below.astype(np.int64)[:, None] + (0, 1)).ravel()
        weights = np.stack([1 - fractions, fractions], 1).ravel()
        counts = weights > 0
        return targets.repeat(2)[counts], sources[counts], weights[counts]


def _nearest(targets: Array, inputs: int, outputs: int) -> Array:
    """PyTorch multiplies in float32, which decides the positions that fall on a boundary."""
    if outputs in (inputs, 2 * inputs):
        return targets * inputs // outputs
    positions = targets.astype(np.float32) * (np.float32(inputs) / np.float32(outputs))
    return np.minimum(positions.astype(np.int64), inputs - 1)


@lru_cache(maxsize=64)
def _cached_resampling(op: Resize) -> Resampling:
    return Resampling(op._maps())


def _along_axis(device: Device, axis_map: AxisMap, x: Array) -> Array:
    """Along the last axis, by CuPy's ops. A round adds a term to each output that has one."""
    starts, sources, weights = axis_map
    counts = np.diff(starts)
    y = device.xp.zeros((*x.shape[:-1], len(counts)), x.dtype)
    for term in range(counts.max()):
        (targets,) = np.nonzero(counts > term)
        chosen = starts[targets] + term
        factors = upload(device, weights[chosen].astype(x.dtype))
        y[..., upload(device, targets)] += x[..., upload(device, sources[chosen])] * factors
    return y
