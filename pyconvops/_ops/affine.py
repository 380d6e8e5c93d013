"""Between real numbers and the eight-bit values that stand for them."""

from dataclasses import dataclass

import numpy as np

from .._arrays.device import Device
from .._arrays.devices import HOST
from .._arrays.specs import Spec
from .._base.dtypes import (
    FLOAT32,
    INT32,
    DType,
    arithmetic_code,
    arithmetic_type,
    is_eight_bit,
    is_float,
)
from .._base.errors import ShapeError
from .._base.geometry import MAX_RANK
from .._base.types import Array
from .copies import copy
from .op import Op, check_one_device


def check_quantization(name: str, values: Spec, scale: Spec, zero_point: Spec, count: int) -> None:
    """The kernels check nothing. A scale or zero point is one number, or `count` of them."""
    check_one_device(name, values, scale, zero_point)
    if not is_eight_bit(values.dtype) or (scale.dtype, zero_point.dtype) != (FLOAT32, INT32):
        raise TypeError(
            f"{name} takes int8 or uint8 with a float32 scale and an int32 zero point, got "
            f"{values.dtype}, {scale.dtype} and {zero_point.dtype}"
        )
    for entries in (scale, zero_point):
        if entries.shape not in ((), (1,), (count,)):
            raise ShapeError(
                f"{name} has a scale or zero point of shape {entries.shape}, where it takes one"
                + f" or {count}" * (count != 1)
            )


@dataclass(frozen=True)
class _Affine(Op):
    """Its operands are an array, and the scale and zero point of whichever side has eight bits."""

    dtype: DType
    axis: int | None = None

    follows_operands = True
    only_calls_kernels = True
    kernels_take_integers = True

    def _check(self, reals: Spec, values: Spec, scale: Spec, zero_point: Spec) -> None:
        if not is_float(reals.dtype):
            raise TypeError(
                f"{self.name} needs a float type for the real numbers, got {reals.dtype}"
            )
        count = 1 if self.axis is None else values.shape[self.axis]
        check_quantization(self.name, values, scale, zero_point, count)

    def _result(self, x: Spec) -> Spec:
        return x.dense(dtype=self.dtype, channels_last=bool(x.prefers_channels_last()))

    def _spread(self, entries: Array, ndim: int) -> Array:
        """So that it broadcasts along the axis."""
        if self.axis is None or entries.size == 1:
            return entries.reshape(())
        return entries.reshape(entries.shape + (1,) * (ndim - self.axis - 1))


def _has_kernel(device: Device, x: Array) -> bool:
    return device is HOST and x.ndim <= MAX_RANK


class Quantize(_Affine):
    name = "quantize"

    def result(self, x: Spec, scale: Spec, zero_point: Spec) -> Spec:
        self._check(x, self._result(x), scale, zero_point)
        return self._result(x)

    def run(self, device: Device, values: Array, x: Array, scale: Array, zero_point: Array) -> None:
        arithmetic = arithmetic_type(x.dtype)
        if _has_kernel(device, x):
            code = arithmetic_code(arithmetic)
            device.kernels.quantize(code, x, (scale, zero_point), self.axis or 0, values)
            return
        xp, steps, limits = device.xp, device.empty(x.shape, arithmetic), np.iinfo(self.dtype)
        copy(device, x, steps)
        with np.errstate(all="ignore"):
            xp.divide(steps, self._spread(scale, x.ndim), out=steps)
        steps = xp.rint(xp.where(xp.isnan(steps), 0, steps)) + self._spread(zero_point, x.ndim)
        device.copy(xp.clip(steps, limits.min, limits.max), values)


class Dequantize(_Affine):
    name = "dequantize"

    def result(self, values: Spec, scale: Spec, zero_point: Spec) -> Spec:
        self._check(self._result(values), values, scale, zero_point)
        return self._result(values)

    def run(self, device: Device, x: Array, values: Array, scale: Array, zero_point: Array) -> None:
        arithmetic = arithmetic_type(x.dtype)
        if _has_kernel(device, x):
            code = arithmetic_code(arithmetic)
            device.kernels.dequantize(code, values, (scale, zero_point), self.axis or 0, x)
            return
        xp, reals = device.xp, device.empty(x.shape, arithmetic)
        device.copy(values, reals)
        with np.errstate(all="ignore"):
            xp.subtract(reals, self._spread(zero_point, x.ndim), out=reals)
            xp.multiply(reals, self._spread(scale, x.ndim), out=reals)
            copy(device, reals, x)
