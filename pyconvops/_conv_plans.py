"""Plans for conv and deconv."""

from typing import Any, NamedTuple

from ._arguments import as_bool, as_choice, as_int, as_shape, cached
from ._devices import Device
from ._dtypes import DType
from ._errors import ShapeError
from ._geometry import MAX_SPATIAL, Window, missing_axes_hint, slide, slide_transposed
from ._plans import Plan, Primitive
from ._types import Array, Shape

PADDING_MODES = ("zeros", "reflect", "symmetric", "replicate", "circular")


class Geometry(NamedTuple):
    """A layer's shapes. A deconvolution has the window of the convolution whose adjoint it is."""

    x_shape: Shape
    w_shape: Shape
    y_shape: Shape
    groups: int
    window: Window
    padding_mode: str = "zeros"


class ConvPlan(Plan):
    def __init__(self, geometry: Geometry, dtypes: tuple[DType, ...], algorithm: Any) -> None:
        x_shape, w_shape, y_shape, groups, window, padding_mode = self.geometry = geometry
        self.window = window = window.bounded()
        is_padded = any(window.before + window.after)
        super().__init__(
            x_shape,
            w_shape,
            y_shape,
            y_shape[1],
            dtypes,
            groups=groups if x_shape[1] or y_shape[1] else 1,  # any number divides no channels
            padding_mode=PADDING_MODES.index(padding_mode) if is_padded else 0,
            direct=as_choice("algorithm", algorithm, ("auto", "direct")) == "direct",
            stride=window.stride,
            dilation=window.dilation,
            before=window.before,
            after=window.after,
        )


class DeconvPlan(ConvPlan):
    """A convolution with the roles of x and y exchanged."""

    primitives = Primitive.BACKWARD_INPUT, Primitive.FORWARD, Primitive.BACKWARD_WEIGHT_SWAPPED
    forward = Plan.backward_input  # type: ignore[assignment]
    backward_input = Plan.forward  # type: ignore[assignment]

    def backward_weight(
        self, device: Device, gy: Array, x: Array, gw: Array, accumulate: bool
    ) -> None:
        device.kernels.conv_backward_weight(self.problem, x, gy, gw, accumulate)


def _layer_shapes(x_shape: Any, w_shape: Any, layout: str) -> tuple[Shape, Shape]:
    x_shape, w_shape = as_shape("input_shape", x_shape), as_shape("weight_shape", w_shape)
    axes = len(w_shape) - 2
    if not 1 <= axes <= MAX_SPATIAL:
        bare = "w[None, None]" + " and x[None, None]" * (len(x_shape) == len(w_shape))
        hint = f" Add the leading axes with {bare}." if axes < 1 else ""
        raise ShapeError(
            f"w has shape {w_shape}, but must be {layout} with 1 to {MAX_SPATIAL} spatial axes."
            + hint
        )
    if len(x_shape) != len(w_shape):
        raise ShapeError(
            f"x has shape {x_shape}, but must be (N, C, *spatial) with {axes} spatial axes, to "
            f"match w of shape {w_shape}." + missing_axes_hint("x", len(w_shape) - len(x_shape))
        )
    if 0 in w_shape[2:]:
        raise ShapeError(f"w has shape {w_shape}, but needs at least one tap along each axis")
    return x_shape, w_shape


def _check_groups(groups: int, channels: int, whose: str) -> None:
    if channels % groups:
        raise ShapeError(f"groups={groups} does not divide the {channels} {whose}")


def conv_geometry(
    x_shape: Any,
    w_shape: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    cover_all: Any,
    padding_mode: Any,
) -> Geometry:
    layout = "(C_out, C_in / groups, *k)"
    x_shape, w_shape = _layer_shapes(x_shape, w_shape, layout)
    groups = as_int("groups", groups, 1)
    _check_groups(groups, x_shape[1], "channels of x")
    _check_groups(groups, w_shape[0], "output channels of w")
    if w_shape[1] * groups != x_shape[1]:
        raise ShapeError(
            f"w has shape {w_shape}, but must be {layout}: x of shape {x_shape} with "
            f"groups={groups} needs w.shape[1] == {x_shape[1] // groups}"
        )
    cover_all = as_bool("cover_all", cover_all)
    window = slide(x_shape[2:], w_shape[2:], stride, padding, dilation, cover_all)
    if as_choice("padding_mode", padding_mode, PADDING_MODES) != "zeros" and 0 in x_shape[2:]:
        raise ShapeError(f"padding_mode={padding_mode!r} cannot extend x of empty shape {x_shape}")
    y_shape = (x_shape[0], w_shape[0], *window.outputs)
    return Geometry(x_shape, w_shape, y_shape, groups, window, padding_mode)


def deconv_geometry(
    x_shape: Any,
    w_shape: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    output_padding: Any,
    output_size: Any,
    gy_shape: Shape | None = None,
) -> Geometry:
    """`gy_shape` gives the output size where `output_padding` and `output_size` are both None."""
    layout = "(C_in, C_out / groups, *k)"
    x_shape, w_shape = _layer_shapes(x_shape, w_shape, layout)
    groups = as_int("groups", groups, 1)
    _check_groups(groups, x_shape[1], "channels of x")
    if w_shape[0] != x_shape[1]:
        raise ShapeError(
            f"w has shape {w_shape}, but must be {layout}: x of shape {x_shape} needs "
            f"w.shape[0] == {x_shape[1]}"
        )
    size_name = "output_size"
    if gy_shape is not None and output_padding is None:
        output_padding = 0
        if output_size is None and len(gy_shape) == len(x_shape):
            output_size, size_name = gy_shape[2:], "gy"
    window = slide_transposed(
        x_shape[2:], w_shape[2:], stride, padding, dilation, output_padding, output_size, size_name
    )
    y_shape = as_shape("the output shape", (x_shape[0], w_shape[1] * groups, *window.inputs))
    return Geometry(x_shape, w_shape, y_shape, groups, window)


@cached
def plan_conv(
    dtypes: tuple[DType, ...], algorithm: Any, x_shape: Any, w_shape: Any, options: tuple[Any, ...]
) -> ConvPlan:
    """`options` are the remaining arguments of `conv_geometry`."""
    return ConvPlan(conv_geometry(x_shape, w_shape, *options), dtypes, algorithm)


@cached
def plan_deconv(
    dtypes: tuple[DType, ...], algorithm: Any, x_shape: Any, w_shape: Any, options: tuple[Any, ...]
) -> ConvPlan:
    """`options` are the remaining arguments of `deconv_geometry`."""
    return DeconvPlan(deconv_geometry(x_shape, w_shape, *options), dtypes, algorithm)
