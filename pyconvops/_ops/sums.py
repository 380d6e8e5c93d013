"""Sums and means over some axes."""

from dataclasses import dataclass
from math import prod

import numpy as np

from .._arrays.device import Device
from .._arrays.devices import HOST
from .._arrays.specs import Spec
from .._base.dtypes import (
    FLOAT64,
    DType,
    arithmetic_code,
    arithmetic_type,
    is_complex,
    is_float,
    is_integer,
)
from .._base.types import Array, Shape
from .arithmetic import divide
from .elementwise import Operation, suits_kernels
from .formula import IDENTITY
from .op import Op, Term
from .pool_windows import MAX_AXES
from .pooling import AvgPool, Pooling
from .shapes import Broadcast, Reshape

# Up to here, a GPU takes the mean of each plane faster as a pool, whose sums are then short enough.
_LARGEST_POOLED_PLANE = 1024


@dataclass(frozen=True)
class Sum(Op):
    """The sum or the mean over `axes`, which are dropped. Long sums are kept in float64."""

    axes: Shape
    dtype: DType
    name: str = "sum"

    only_calls_kernels = True

    def result(self, x: Spec) -> Spec:
        return x.dense(tuple(n for i, n in enumerate(x.shape) if i not in self.axes), self.dtype)

    def run(self, device: Device, out: Array, x: Array) -> None:
        count = prod(x.shape[axis] for axis in self.axes)
        if device is HOST and is_float(x.dtype) and is_float(out.dtype):
            kept = out.reshape(self.kept_shape(x.shape))
            IDENTITY.fold(device, kept, [x], Operation.ADD, count if self.name == "mean" else 1)
            return
        if self.name == "sum":
            self._sum(device, x, out)
            return
        if _is_small_global_pool(x, self.axes):
            pooling = Pooling.of(x.shape, x.shape[2:])
            AvgPool(pooling).run(device, out.reshape(pooling.y_shape), x)
            return
        total = out if out.itemsize > 2 else device.empty(out.shape, FLOAT64)
        self._sum(device, x, total)
        device.xp.divide(total, count, out=out, casting="unsafe")

    def _sum(self, device: Device, x: Array, out: Array) -> None:
        kept = [axis for axis in range(x.ndim) if axis not in self.axes and x.shape[axis] != 1]
        channels = x[None].swapaxes(1, kept[0] + 1) if kept else x[None, None]
        if len(kept) <= 1 and suits_kernels(channels, totals := out.reshape(-1)):
            device.kernels.bias_backward(arithmetic_code(x.dtype), channels, totals, False)
        else:
            out[...] = x.sum(self.axes, _widest(out.dtype))

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        shape = x.shape
        if self.name == "mean":
            count = max(prod(shape[axis] for axis in self.axes), 1)
            gy = divide(gy, arithmetic_type(gy.dtype).type(count))  # float16 cannot count far
        return Broadcast(shape)(Reshape(self.kept_shape(shape))(gy))

    def kept_shape(self, shape: Shape) -> Shape:
        """The result's shape, had the axes been kept with length 1."""
        return tuple(1 if axis in self.axes else n for axis, n in enumerate(shape))


def _is_small_global_pool(x: Array, axes: Shape) -> bool:
    is_image = 1 <= x.ndim - 2 <= MAX_AXES and axes == tuple(range(2, x.ndim)) and is_float(x.dtype)
    return is_image and 0 < prod(x.shape[2:]) <= _LARGEST_POOLED_PLANE


def _widest(dtype: DType) -> DType:
    return dtype if is_integer(dtype) else np.dtype(complex) if is_complex(dtype) else FLOAT64
