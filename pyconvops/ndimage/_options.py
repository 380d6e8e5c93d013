"""The checks of axes, modes and origins. They raise SciPy's types of error, with its key words."""

import operator
from collections.abc import Iterable
from typing import Any

from numpy.exceptions import AxisError

from .._base.arguments import normalize_axis, show
from .._base.geometry import MAX_POSITION
from .._base.types import Shape
from .._ops.filters import Extension, Span

# SciPy's "reflect" is what NumPy calls "symmetric".
_MODES = {
    "reflect": Extension.SYMMETRIC,
    "constant": Extension.CONSTANT,
    "nearest": Extension.EDGE,
    "mirror": Extension.REFLECT,
    "wrap": Extension.WRAP,
    "grid-mirror": Extension.SYMMETRIC,
    "grid-constant": Extension.CONSTANT,
    "grid-wrap": Extension.WRAP,
}


def as_index(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: {show(value)} cannot be interpreted as an integer") from None


def is_several(value: Any) -> bool:
    is_scalar = isinstance(value, str) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar


def as_axis(axis: Any, ndim: int) -> int:
    return normalize_axis(as_index("axis", axis), ndim)


def as_axes(axes: Any, ndim: int) -> Shape:
    if axes is None:
        return tuple(range(ndim))
    given = [as_index("axes", axis) for axis in (axes if is_several(axes) else [axes])]
    if not all(-ndim <= axis < ndim for axis in given):
        raise AxisError(f"axes={show(axes)} is out of range for an input of {ndim} axes")
    resolved = tuple(axis % ndim for axis in given)
    if len(set(resolved)) < len(resolved):
        raise ValueError(f"axes must be unique, got {show(axes)}")
    return resolved


def for_each_axis(name: str, value: Any, axes: Shape) -> list[Any]:
    values = list(value) if is_several(value) else [value] * len(axes)
    if len(values) != len(axes):
        raise RuntimeError(
            f"{name}={show(value)}: a sequence argument must have length equal to input rank, or "
            f"to that of axes, which is {len(axes)}"
        )
    return values


def by_axis(name: str, value: Any, axes: Shape, ndim: int) -> dict[int, Any]:
    """As in SciPy, a value for every axis of the array is in the array's order, whatever `axes`."""
    values = list(value) if is_several(value) else value
    if is_several(values) and len(values) == ndim:
        return dict(enumerate(values))
    return dict(zip(axes, for_each_axis(name, values, axes), strict=True))


def span_of(axis: int, taps: int, mode: Any, origin: Any = 0) -> Span:
    """That of a correlation."""
    if not isinstance(mode, str) or mode not in _MODES:
        raise RuntimeError(f"mode must be one of {', '.join(map(repr, _MODES))}; got {show(mode)}")
    if taps > MAX_POSITION:
        raise MemoryError(f"a filter of size {taps} cannot be allocated")
    before = taps // 2 + as_index("origin", origin)
    if not 0 <= before < taps:
        raise ValueError(
            f"origin must be from {-(taps // 2)} to {(taps - 1) // 2} for a filter of length "
            f"{taps}, got {origin}"
        )
    return Span(axis, taps, before, _MODES[mode])
