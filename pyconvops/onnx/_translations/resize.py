"""Resize. Its modes only decide which inputs each output weighs, which is all the kernel needs.

Positions are computed in float32, as in ONNX Runtime: that decides those that fall on a boundary.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from ..._base.arguments import as_shape
from ..._base.dtypes import FLOAT32, FLOAT64, is_float
from ..._base.types import Array
from ..._ops.copies import as_float
from ..._ops.resize import AxisMap, Resize
from ...autograd import Variable
from ...autograd._variable import evaluate
from .operands import Ints, Table, axes_of, cast, ints, known, require

_MAX_AXES = 3
CUBIC_COEFFICIENT = -0.75  # unless a node has another
# Opset 10 rounds up along an axis that shrinks, and down along the others. No later mode does.
OPSET_10_ROUNDING = "as in opset 10"
# The converter refuses the name that this mode had, tf_half_pixel_for_nn.
OPSET_11_COORDINATES = "as in opset 11"

# Where each output lies among the inputs, from its index, the scale and the two lengths.
_POSITIONS: dict[str, Callable[[Array, Any, int, int], Array]] = {
    "half_pixel": lambda i, scale, n, m: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, n, m: (
        np.float32(n / 2) * (1 - np.float32(m) / (scale * np.float32(n)))
        + (i.astype(np.float64) + 0.5) / scale
        - 0.5
    ).astype(FLOAT32),
    "pytorch_half_pixel": lambda i, scale, n, m: (i + 0.5) / scale - 0.5 if m > 1 else i,
    OPSET_11_COORDINATES: lambda i, scale, n, m: (i + 0.5) / scale,
    "align_corners": lambda i, scale, n, m: i * np.float32(n - 1) / np.float32(max(m - 1, 1)),
    "asymmetric": lambda i, scale, n, m: i / scale,
}
_TIE = 1e-6  # ONNX Runtime takes a position so near to the middle of two inputs for a tie.
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - _TIE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Method(NamedTuple):
    mode: str
    coordinates: str
    rounding: str
    cubic_coefficient: float
    excludes_outside: bool
    antialias: bool

    def map(self, inputs: int, outputs: int, scale: float) -> AxisMap:
        positions = np.arange(outputs, dtype=FLOAT32)
        if scale != 1:
            positions = _POSITIONS[self.coordinates](positions, np.float32(scale), inputs, outputs)
        positions = positions.astype(np.float64)[:, None]
        if self.mode == "nearest":
            rounding = self.rounding
            if rounding == OPSET_10_ROUNDING:
                rounding = "ceil" if scale < 1 else "floor"
            sources, weights = _ROUNDINGS[rounding](positions), np.ones_like(positions)
        else:
            narrowing = min(scale, 1) if self.antialias else 1
            reach = ceil((1 if self.mode == "linear" else 2) / narrowing)
            sources = np.floor(positions) + np.arange(1 - reach, 1 + reach)
            weights = self._weights(np.abs(sources - positions) * narrowing)
            if self.excludes_outside:
                weights *= (sources >= 0) & (sources < inputs)
            weights /= weights.sum(1, keepdims=True)
        counts = weights != 0
        starts = np.append(0, counts.sum(1).cumsum())
        return AxisMap(
            starts, sources.clip(0, inputs - 1).astype(np.int64)[counts], weights[counts]
        )

    def _weights(self, distance: Array) -> Array:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        return cubic_weight(distance, self.cubic_coefficient)


def cubic_weight(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


@dataclass(frozen=True, kw_only=True)
class _Resize(Resize):
    method: _Method
    scales: tuple[float, ...]

    def _maps(self) -> list[AxisMap]:
        return list(map(self.method.map, self.x_shape[2:], self.y_shape[2:], self.scales))


def _targets(
    lengths: list[int], scales: Variable | None, sizes: Variable | None, policy: str
) -> list[tuple[int, float]]:
    """The new length and the scale of each axis."""
    old = np.array(lengths, FLOAT32)
    if sizes is not None and 0 not in sizes.shape:
        new = np.array(ints(sizes))
        factors = np.where(new == old, 1, new.astype(FLOAT32) / old).astype(FLOAT32)
        if policy != "stretch":
            factors[:] = {"not_larger": min, "not_smaller": max}[policy](factors)
            new = np.floor(factors * old + np.float32(0.5))
    elif scales is not None:
        factors = known(scales).astype(FLOAT32)
        new = np.floor(factors * old)
    else:
        raise ValueError("it has neither scales nor sizes")
    if factors.shape != old.shape or not (np.isfinite(factors) & (factors > 0)).all():
        raise ValueError(f"cannot scale the lengths {lengths} by {factors}")
    return [(int(n), float(factor)) for n, factor in zip(new, factors, strict=True)]


def _resize(
    x: Variable,
    roi: Variable | None = None,
    scales: Variable | None = None,
    sizes: Variable | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = CUBIC_COEFFICIENT,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,  # This and roi are for tf_crop_and_resize.
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Variable:
    coordinates = coordinate_transformation_mode
    require(coordinates in _POSITIONS and mode in ("nearest", "linear", "cubic"))
    # Integers go through floats, and are then truncated, as in ONNX Runtime.
    require(is_float(x.dtype) or (x.dtype.itemsize <= 4 and mode != "cubic" and not antialias))
    chosen = axes_of(x, axes or range(x.ndim))
    wanted = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    unchanged = {axis: (length, 1.0) for axis, length in enumerate(x.shape)}
    targets = unchanged | dict(zip(chosen, wanted, strict=True))
    if all(n == x.shape[axis] for axis, (n, _) in targets.items()):
        return x
    # The kernel leaves two leading axes as they are, so the first two such go there.
    leading = [axis for axis in targets if targets[axis] == unchanged[axis]][:2]
    order = [*leading, *(axis for axis in targets if axis not in leading)]
    require(x.ndim - len(leading) <= _MAX_AXES)
    added = 2 - len(leading)
    image = x.transpose(order)[(None,) * added]
    lengths, factors = zip(*(targets[axis] for axis in order[len(leading) :]), strict=True)
    require(min(lengths) > 0 and 0 not in image.shape[2:])
    method = _Method(
        mode, coordinates, nearest_mode, cubic_coeff_a, bool(exclude_outside), bool(antialias)
    )
    y_shape = as_shape("the resized shape", (*image.shape[:2], *lengths))
    op = _Resize(image.shape, y_shape, mode != "nearest", False, method=method, scales=factors)
    y = evaluate(op(as_float(image, FLOAT32 if x.dtype.itemsize <= 2 else FLOAT64)))
    return cast(y, x.dtype)[(0,) * added].transpose(np.argsort(order).tolist())


TABLE: Table = {"Resize": _resize}
