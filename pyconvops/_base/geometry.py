"""How a window slides along the spatial axes: the options that conv, deconv and pooling share."""

from typing import Any, NamedTuple

from .arguments import as_choice, as_int, is_sequence, show
from .errors import ShapeError
from .types import Shape

MAX_SPATIAL = 6
MAX_RANK = MAX_SPATIAL + 2  # of an array that a kernel takes
# No memory holds an axis this long, and sums of such positions stay far inside 64 bits.
MAX_POSITION = 2**48


class Window(NamedTuple):
    """Tap t of output o reads position ``o * stride + t * dilation - before``, along each axis."""

    inputs: Shape
    outputs: Shape
    taps: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape

    def bounded(self) -> "Window":
        """The same window, safe for the kernels' 64-bit arithmetic, or a ShapeError."""
        axes = zip(*self, strict=True)
        for axis, (n, m, k, stride, dilation, before, after) in enumerate(axes):
            if max(before + n + after, (m - 1) * stride + extent(k, dilation)) > MAX_POSITION:
                raise ShapeError(
                    f"spatial axis {axis} spans more than 2**48 positions, with length {n}, "
                    f"padding {(before, after)}, stride {stride} and dilation {dilation}"
                )
        # A step that is never taken may have any size.
        return self._replace(
            stride=tuple(s if m > 1 else 1 for s, m in zip(self.stride, self.outputs, strict=True)),
            dilation=tuple(
                d if k > 1 else 1 for d, k in zip(self.dilation, self.taps, strict=True)
            ),
        )


def extent(taps: int, dilation: int) -> int:
    """The number of positions from a window's first tap to its last."""
    return dilation * (taps - 1) + 1


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def per_axis(name: str, value: Any, axes: int, minimum: int = 1) -> Shape:
    """One int for each axis, from one for all or a sequence."""
    if not is_sequence(value):
        return (as_int(name, value, minimum),) * axes
    if len(value) != axes:
        raise ShapeError(
            f"{name} must be one int, or one for each of the {axes} spatial axes; got {show(value)}"
        )
    return tuple(as_int(name, entry, minimum) for entry in value)


def is_same(padding: Any) -> bool:
    return isinstance(padding, str) and padding == "same"


def _padding_pair(entry: Any) -> tuple[int, int]:
    if not is_sequence(entry):
        entry = (entry, entry)
    elif len(entry) != 2:
        raise ShapeError(
            f"an axis's padding must be an int or a (before, after) pair, got {show(entry)}"
        )
    return as_int("padding", entry[0], 0), as_int("padding", entry[1], 0)


def resolve_padding(
    padding: Any, inputs: Shape, extents: Shape, stride: Shape
) -> tuple[Shape, Shape]:
    """The padding before and after each axis. Only "same" reads `inputs` and `stride`."""
    if is_same(padding):
        axes = zip(inputs, extents, stride, strict=True)
        totals = [max((ceil_div(n, s) - 1) * s + e - n, 0) for n, e, s in axes]
        pairs = [(total // 2, total - total // 2) for total in totals]
    elif isinstance(padding, str):
        full = as_choice("padding", padding, ("valid", "same", "full")) == "full"
        pairs = [(e - 1, e - 1) if full else (0, 0) for e in extents]
    elif not is_sequence(padding):
        pairs = [_padding_pair(padding)] * len(extents)
    elif len(padding) == len(extents):
        pairs = [_padding_pair(entry) for entry in padding]
    else:
        raise ShapeError(
            f"padding must be one int, or one entry for each of the {len(extents)} spatial axes, "
            f"as in {[(1, 2)] * len(extents)}; got {show(padding)}"
        )
    before, after = zip(*pairs, strict=True)
    return before, after


def slide(
    inputs: Shape,
    taps: Shape,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil: bool = False,
    ceil_name: str = "cover_all",
) -> Window:
    """Resolve the window of a convolution or a pool. With `ceil`, output lengths round up."""
    stride = per_axis("stride", stride, len(taps))
    dilation = per_axis("dilation", dilation, len(taps))
    if ceil and is_same(padding):
        raise ValueError(f"padding='same' fixes the output size, so {ceil_name} must be False")
    extents = tuple(map(extent, taps, dilation))
    before, after = resolve_padding(padding, inputs, extents, stride)
    outputs = []
    for axis, (n, e, s) in enumerate(zip(inputs, extents, stride, strict=True)):
        room = before[axis] + n + after[axis] - e
        outputs.append((ceil_div(room, s) if ceil else room // s) + 1)
        if outputs[-1] < 1:
            raise ShapeError(
                f"the output would have length {outputs[-1]} along spatial axis {axis}: "
                f"{taps[axis]} taps with dilation {dilation[axis]} span {e} positions, but the "
                f"input has {n} and padding {(before[axis], after[axis])}"
            )
    return Window(inputs, tuple(outputs), taps, stride, dilation, before, after)


def slide_transposed(
    outputs: Shape,
    taps: Shape,
    stride: Any,
    padding: Any,
    dilation: Any,
    output_padding: Any,
    output_size: Any,
    size_name: str = "output_size",
) -> Window:
    """Resolve a deconvolution of lengths `outputs` into the convolution whose adjoint it is.

    The deconvolution's result has the lengths of that window's `inputs`.
    """
    axes = len(taps)
    stride = per_axis("stride", stride, axes)
    dilation = per_axis("dilation", dilation, axes)
    extra = per_axis("output_padding", output_padding, axes, 0)
    sizes = None if output_size is None else per_axis(size_name, output_size, axes)
    same = is_same(padding)
    if any(extra) and (same or sizes):
        raise ValueError(
            f"output_padding must be 0 with {'output_size' if sizes else 'padding=' + repr('same')}"
            f", which fixes the output size; got {show(output_padding)}"
        )
    if same and not sizes:
        sizes = tuple(n * s for n, s in zip(outputs, stride, strict=True))
    extents = tuple(map(extent, taps, dilation))
    before, after = resolve_padding(padding, sizes or (), extents, stride)

    inputs = []
    for axis, (n, e, s, d) in enumerate(zip(outputs, extents, stride, dilation, strict=True)):
        _check_output_padding(axis, extra[axis], max(s, d))
        natural = s * (n - 1) + e - before[axis] - after[axis]
        # The far end may be cut by less than a stride, or extended as `output_padding` could.
        shortest = s * (n - 1) + 1 if same else natural - s + 1
        longest = s * n if same else natural + max(s, d) - 1
        length = sizes[axis] if sizes else natural + extra[axis]
        if min(length, longest) < 1:
            raise ShapeError(
                f"the output would have length {min(length, longest)} along spatial axis {axis}, "
                f"from length {n}, stride {s}, a filter that spans {e} and padding "
                f"{(before[axis], after[axis])}"
            )
        if not shortest <= length <= longest:
            raise ShapeError(
                f"{size_name} has length {length} along spatial axis {axis}, where an input of "
                f"length {n} allows {max(shortest, 1)} to {longest}"
            )
        inputs.append(length)
    return Window(tuple(inputs), outputs, taps, stride, dilation, before, after)


def _check_output_padding(axis: int, extra: int, limit: int) -> None:
    if extra >= limit:
        raise ShapeError(
            f"output_padding must be below max(stride, dilation), which is {limit} along "
            f"spatial axis {axis}; got {extra}"
        )


def missing_axes_hint(name: str, missing: int) -> str:
    """How to give data the batch and channel axes that it lacks."""
    if missing == 1:
        return f" Add a batch axis with {name}[None], or a channel axis with {name}[:, None]."
    return f" Add batch and channel axes with {name}[None, None]." if missing == 2 else ""
