"""The arguments of conv and deconv, checked and resolved into layers."""

from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any, NamedTuple

from ..._arrays.device import Device
from ..._base.activations import NO_ACTIVATION, Activation
from ..._base.arguments import as_bool, as_choice, as_int, as_shape, cached
from ..._base.dtypes import DType, arithmetic_code, arithmetic_type
from ..._base.errors import ShapeError
from ..._base.geometry import MAX_SPATIAL, Window, missing_axes_hint, slide, slide_transposed
from ..._base.types import Array, Shape
from ..._cpu import SharedWeights
from ..op import Kernel
from .layer import Layer, Pass, Problem, needs_direct_sums

PADDING_MODES = ("zeros", "reflect", "symmetric", "replicate", "circular")


class Geometry(NamedTuple):
    """A layer's shapes. A deconvolution has the window of the convolution whose adjoint it is."""

    x_shape: Shape
    w_shape: Shape
    y_shape: Shape
    groups: int
    window: Window
    padding_mode: str = "zeros"


@dataclass(frozen=True, kw_only=True)
class ConvLayer(Layer):
    window: Window

    @classmethod
    def of(
        cls, name: str, geometry: Geometry, dtypes: tuple[DType, ...], algorithm: Any
    ) -> "ConvLayer":
        window, arithmetic = geometry.window.bounded(), arithmetic_type(*dtypes)
        is_direct = as_choice("algorithm", algorithm, ("auto", "direct")) == "direct"
        is_padded = any(window.before + window.after)
        has_channels = geometry.x_shape[1] or geometry.y_shape[1]
        problem = Problem(
            arithmetic=arithmetic_code(arithmetic),
            groups=geometry.groups if has_channels else 1,  # any number divides no channels
            padding_mode=PADDING_MODES.index(geometry.padding_mode) if is_padded else 0,
            direct=is_direct or needs_direct_sums(dtypes),
            stride=window.stride,
            dilation=window.dilation,
            before=window.before,
            after=window.after,
        )
        return cls(
            name=name,
            x_shape=geometry.x_shape,
            w_shape=geometry.w_shape,
            y_shape=geometry.y_shape,
            arithmetic=arithmetic,
            problem=problem,
            window=window,
        )

    @property
    def padding_mode(self) -> str:
        return PADDING_MODES[self.problem.padding_mode]

    def part(self, samples: int, window: Window) -> "ConvLayer":
        """The layer for so many samples and a smaller window, which is padded with zeros."""
        window = window.bounded()
        x_lengths, y_lengths = self._lengths(window)
        return replace(
            self,
            x_shape=(samples, self.x_shape[1], *x_lengths),
            y_shape=(samples, self.y_shape[1], *y_lengths),
            window=window,
            problem=self.problem._replace(
                padding_mode=0,
                stride=window.stride,
                dilation=window.dilation,
                before=window.before,
                after=window.after,
            ),
        )

    def _lengths(self, window: Window) -> tuple[Shape, Shape]:
        """Those of x and of y."""
        return window.inputs, window.outputs


class DeconvLayer(ConvLayer):
    """A convolution with the roles of x and y exchanged."""

    w_output_axis = 1

    @property
    def longest_sum(self) -> int:
        """The taps are shared among the phases of the stride."""
        axes = zip(self.w_shape[2:], self.window.stride, self.window.dilation, strict=True)
        taps = (-(-length * gcd(stride, dilation) // stride) for length, stride, dilation in axes)
        return self.w_shape[0] // self.problem.groups * prod(taps)

    def kernel(
        self,
        device: Device,
        which: Pass,
        activation: Activation = NO_ACTIVATION,
        accumulate: bool = False,
        shared_weights: SharedWeights | None = None,
    ) -> Kernel:
        kernel = super().kernel(device, _ADJOINT[which], activation, accumulate, shared_weights)
        return (lambda gw, gy, x: kernel(gw, x, gy)) if which is Pass.BACKWARD_WEIGHT else kernel

    def estimates(
        self, which: Pass, x: Array, w: Array, y: Array, constant_weights: bool = False
    ) -> dict[str, float]:
        return super().estimates(_ADJOINT[which], y, w, x, constant_weights)

    def _lengths(self, window: Window) -> tuple[Shape, Shape]:
        return window.outputs, window.inputs


# The convolution's pass that computes each of the deconvolution's.
_ADJOINT = {
    Pass.FORWARD: Pass.BACKWARD_INPUT,
    Pass.BACKWARD_INPUT: Pass.FORWARD,
    Pass.BACKWARD_WEIGHT: Pass.BACKWARD_WEIGHT,
}


class ConvOptions(NamedTuple):
    """As the caller gave them."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    cover_all: Any = False
    padding_mode: Any = "zeros"


class DeconvOptions(NamedTuple):
    """As the caller gave them. `gy_shape` gives the output size where both before it are None."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    output_padding: Any = 0
    output_size: Any = None
    gy_shape: Shape | None = None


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


def conv_geometry(x_shape: Any, w_shape: Any, options: ConvOptions) -> Geometry:
    stride, padding, dilation, groups, cover_all, padding_mode = options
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


def deconv_geometry(x_shape: Any, w_shape: Any, options: DeconvOptions) -> Geometry:
    stride, padding, dilation, groups, output_padding, output_size, gy_shape = options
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
def conv_layer(
    dtypes: tuple[DType, ...], x_shape: Any, w_shape: Any, options: ConvOptions, algorithm: Any, /
) -> ConvLayer:
    """`dtypes` are those of the data, the weights and `gy`, as far as the call has them."""
    return ConvLayer.of("conv", conv_geometry(x_shape, w_shape, options), dtypes, algorithm)


@cached
def deconv_layer(
    dtypes: tuple[DType, ...], x_shape: Any, w_shape: Any, options: DeconvOptions, algorithm: Any, /
) -> ConvLayer:
    return DeconvLayer.of("deconv", deconv_geometry(x_shape, w_shape, options), dtypes, algorithm)
