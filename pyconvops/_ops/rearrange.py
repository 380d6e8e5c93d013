"""Moving blocks of pixels into channels, and back. Each is the other's gradient."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.arguments import as_choice, as_int, as_shape
from .._base.dtypes import arithmetic_code, arithmetic_type, is_float
from .._base.errors import ShapeError
from .._base.geometry import missing_axes_hint
from .._base.layout import is_channels_last
from .._base.types import Array, Shape
from .elementwise import Epilogue
from .op import ImageOp, Term


class DepthProblem(NamedTuple):
    """DepthProblem of csrc/core/depth_problem.h."""

    block: int
    channel_major: bool = False

    @classmethod
    def of(cls, r: Any, order: Any) -> "DepthProblem":
        return cls(as_int("r", r, 1), as_choice("order", order, ("dcr", "crd")) == "crd")


@dataclass(frozen=True)
class _Rearrange(ImageOp):
    """Runs the kernel of its name."""

    problem: DepthProblem

    only_calls_kernels = True

    def rearranged(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def result(self, x: Spec) -> Spec:
        if x.ndim != 4:
            hint = missing_axes_hint("x", 4 - x.ndim)
            raise ShapeError(f"x has shape {x.shape}, but must be (N, C, H, W).{hint}")
        # Any r divides the lengths of an empty array, so the result's may be too large.
        shape = as_shape(f"the result for r={self.problem.block}", self.rearranged(x.shape))
        return x.dense(shape, channels_last=x.is_channels_last)

    def run(self, device: Device, y: Array, x: Array) -> None:
        if x.size == 0:
            return
        moved = y if y.dtype == x.dtype else device.empty(y.shape, x.dtype, is_channels_last(x))
        for source, destination in zip(_words(x), _words(moved), strict=True):
            getattr(device.kernels, self.name)(self.problem, source, destination)
        if moved is not y:
            for source, destination in zip(_words(moved), _words(y), strict=True):
                arithmetic = arithmetic_code(arithmetic_type(source.dtype))
                device.kernels.apply_epilogue(arithmetic, source, destination, Epilogue())


class SpaceToDepth(_Rearrange):
    name = "space2depth"

    def rearranged(self, shape: Shape) -> Shape:
        (n, channels, height, width), r = shape, self.problem.block
        if height % r or width % r:
            raise ShapeError(
                f"r={r} must divide the height and width of x, which has shape {shape}"
            )
        return n, channels * r * r, height // r, width // r

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return DepthToSpace(self.problem)(gy)


class DepthToSpace(_Rearrange):
    name = "depth2space"

    def rearranged(self, shape: Shape) -> Shape:
        (n, channels, height, width), r = shape, self.problem.block
        if channels % (r * r):
            raise ShapeError(
                f"the square of r={r} must divide the {channels} channels of x, which has shape "
                f"{shape}"
            )
        return n, channels // (r * r), height * r, width * r

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return SpaceToDepth(self.problem)(gy)


def _words(array: Array) -> list[Array]:
    """Views that together cover the array, with items that the kernels can copy."""
    if issubclass(array.dtype.type, np.complexfloating):
        return _words(array.real) + _words(array.imag)
    if array.dtype.kind not in "fc" or is_float(array.dtype):
        return [array]
    words = array[..., None].view(f"u{min(array.dtype.alignment, 8)}")
    return list(np.moveaxis(words, -1, 0))
