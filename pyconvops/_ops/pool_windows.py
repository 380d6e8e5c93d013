"""The geometry of pooling."""

from typing import Any

from .._base.arguments import as_bool, cached
from .._base.errors import ShapeError
from .._base.geometry import Window, ceil_div, missing_axes_hint, per_axis, slide
from .._base.types import Shape

MAX_AXES = 3


@cached
def pool_window(
    name: str,
    shape: Shape,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    /,
) -> Window:
    """Resolve a pool over `shape`, which errors call `name`."""
    axes = len(shape) - 2
    if not 1 <= axes <= MAX_AXES:
        hint = missing_axes_hint(name, 3 - len(shape)) if name == "x" else ""
        raise ShapeError(
            f"{name} has shape {shape}, but pooling takes (N, C, *spatial) with 1 to {MAX_AXES} "
            f"spatial axes.{hint}"
        )
    taps = per_axis("kernel_size", kernel_size, axes)
    ceil = as_bool("ceil_mode", ceil_mode)
    window = slide(
        shape[2:], taps, taps if stride is None else stride, padding, dilation, ceil, "ceil_mode"
    )
    if ceil:
        # Rounding up adds no window that starts beyond the input.
        lengths = zip(window.inputs, window.outputs, window.stride, window.before, strict=True)
        window = window._replace(
            outputs=tuple(m - (m > 1 and (m - 1) * s >= before + n) for n, m, s, before in lengths)
        )
    bounded = window.bounded()
    for axis, (n, m, k, s, d, before, after) in enumerate(zip(*window, strict=True)):
        if _has_empty_window(n, m, k, s, d, before):
            raise ShapeError(
                f"a window holds only padding along spatial axis {axis}, which has length {n}, "
                f"with kernel_size {k}, stride {s}, dilation {d} and padding {(before, after)}"
            )
    return bounded


def _has_empty_window(n: int, m: int, taps: int, stride: int, dilation: int, before: int) -> bool:
    if (taps - 1) * dilation < before or (m - 1) * stride - before >= n:
        return True
    if dilation <= n:
        return False
    # The input can fall between two taps. Follow each tap for as long as it stays inside.
    output = 0
    while output < m and output * stride < before:
        position = (output * stride - before) % dilation
        if position >= n:
            return True
        output += ceil_div(n - position, stride)
    return n == 0
