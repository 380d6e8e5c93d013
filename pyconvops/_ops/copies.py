"""Ops that change only the dtype or the memory order."""

from dataclasses import dataclass
from math import prod

from .._arrays.device import Device
from .._arrays.devices import HOST
from .._arrays.specs import Spec
from .._base.dtypes import (
    DType,
    arithmetic_code,
    arithmetic_type,
    is_complex,
    is_eight_bit,
    is_float,
    is_integer,
)
from .._base.geometry import MAX_RANK
from .._base.layout import axes_merge
from .._base.types import Array
from .elementwise import Epilogue, in_kernel_shape
from .op import Op, Term
from .rearrange import DepthProblem


def copy(device: Device, source: Array, out: Array) -> None:
    """Assign, converting the dtype and the order. A real array gets a complex one's real part."""
    transposes = device is HOST and (_is_permuted(source) or _is_permuted(out))
    only_moves = source.dtype == out.dtype and (is_float(out.dtype) or is_eight_bit(out.dtype))
    if only_moves and not transposes and (images := _as_images(source, out)):
        # With blocks of one pixel these are plain copies, and the fastest between memory orders.
        # Each walks along its "space" side, which is best the one with dense channels.
        kernels = device.kernels
        kernel = kernels.depth2space if out.strides[1] == out.itemsize else kernels.space2depth
        kernel(DepthProblem(block=1), *images)
    elif is_float(source.dtype) and is_float(out.dtype) and out.ndim <= MAX_RANK:
        arithmetic = arithmetic_code(arithmetic_type(source.dtype, out.dtype))
        with in_kernel_shape(device, out, source) as (out, source):
            device.kernels.apply_epilogue(arithmetic, source, out, Epilogue())
    else:
        out[...] = source.real if is_complex(source.dtype) > is_complex(out.dtype) else source


def _is_permuted(array: Array) -> bool:
    """Whether adjacent elements lie along an axis that is neither the channels nor the last."""
    axes = (axis for axis in range(array.ndim - 1) if axis != 1 and array.shape[axis] > 1)
    return any(array.strides[axis] == array.itemsize for axis in axes)


def _as_images(*arrays: Array) -> list[Array]:
    """Views with two spatial axes, or none if the strides allow no such views."""
    shape = arrays[0].shape
    if len(shape) >= 3 and all(axes_merge(array, 2, len(shape)) for array in arrays):
        return [array.reshape(*shape[:2], 1, prod(shape[2:])) for array in arrays]
    return list(arrays) if len(shape) == 4 else []


@dataclass(frozen=True)
class Cast(Op):
    dtype: DType

    name = "cast"
    only_calls_kernels = True
    follows_operands = True

    def result(self, x: Spec) -> Spec:
        return x.dense(dtype=self.dtype, channels_last=bool(x.prefers_channels_last()))

    def run(self, device: Device, out: Array, x: Array) -> None:
        copy(device, x, out)

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return gy


class AsFloat(Cast):
    """An operand's order decides the result's, so its copy as floats must keep that order."""

    def result(self, x: Spec) -> Spec:
        return x.dense(dtype=self.dtype, channels_last=x.is_channels_last)


def as_float(x: Term, arithmetic: DType) -> Term:
    """Integers and bools in the arithmetic type, and any other operand as it is."""
    return AsFloat(arithmetic)(x) if is_integer(x.dtype) else x


@dataclass(frozen=True)
class Copy(Op):
    """A change of layout, which only the compiler makes. The node's spec says into what."""

    name: str

    only_calls_kernels = True

    def run(self, device: Device, out: Array, x: Array) -> None:
        copy(device, x, out)
