"""Ops on windows and blocks of pixels: the pools, space2depth and depth2space."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import _pool, _rearrange
from ..._arguments import is_sequence
from ..._devices import Device
from ..._dtypes import arithmetic_type, result_type
from ..._types import Array, Shape
from .._specs import Spec
from .base import Op, Term, check_real


class Pooling(NamedTuple):
    """A pool's checked options, with tuples for sequences, and the shapes that they connect."""

    x_shape: Shape
    y_shape: Shape
    options: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, x_shape: Shape, **options: Any) -> "Pooling":
        geometry = {key: value for key, value in options.items() if key != "count_include_pad"}
        y_shape = _pool.pool_output_shape(x_shape, **geometry)
        return cls(x_shape, y_shape, tuple((key, _frozen(value)) for key, value in options.items()))


def _frozen(value: Any) -> Any:
    if is_sequence(value):
        return tuple(map(_frozen, value))
    return value.item() if hasattr(value, "item") else value


class ImageOp(Op):
    makes_image = True

    def is_image(self, index: int) -> bool:
        return True


@dataclass(frozen=True)
class Pool(ImageOp):
    """Runs the array function of its name."""

    pooling: Pooling

    def wants_dense(self, index: int) -> bool:
        return True

    def result(self, *operands: Spec) -> Spec:
        check_real(self.name, *operands)
        first = operands[0]
        shape = self.pooling.x_shape if self.name.endswith("_backward") else self.pooling.y_shape
        dtype = result_type(first.dtype, arithmetic_type(first.dtype))
        return first.dense(shape, dtype, first.is_channels_last)

    def run(self, device: Device, out: Array, *operands: Array, **options: Any) -> None:
        getattr(_pool, self.name)(*operands, **dict(self.pooling.options), out=out, **options)


class MaxPool(Pool):
    name = "max_pool"

    def result(self, *operands: Spec) -> Spec:
        (x,) = operands
        return super().result(x).dense(dtype=x.dtype, channels_last=x.is_channels_last)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return MaxPoolBackward(self.pooling)(gy, *operands)


class MaxPoolBackward(Pool):
    """(gy, x)"""

    name = "max_pool_backward"
    accumulates = True

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return MaxPoolSelect(self.pooling)(gy, operands[1]) if index == 0 else None


class MaxPoolSelect(Pool):
    """(values, x): the values where x has its maxima."""

    name = "max_pool_select"

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return MaxPoolBackward(self.pooling)(gy, operands[1]) if index == 0 else None


class AvgPool(Pool):
    name = "avg_pool"

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return AvgPoolBackward(self.pooling)(gy)


class AvgPoolBackward(Pool):
    name = "avg_pool_backward"
    accumulates = True

    def run(self, device: Device, out: Array, *operands: Array, **options: Any) -> None:
        super().run(device, out, *operands, self.pooling.x_shape, **options)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return AvgPool(self.pooling)(gy)


@dataclass(frozen=True)
class Rearrange(ImageOp):
    name: str  # space2depth or depth2space
    r: int
    order: str

    def result(self, *operands: Spec) -> Spec:
        (x,) = operands
        shape = getattr(_rearrange, f"{self.name}_shape")(x.shape, self.r)
        return x.dense(shape, channels_last=x.is_channels_last)

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        getattr(_rearrange, self.name)(*operands, self.r, order=self.order, out=out)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        inverse = "depth2space" if self.name == "space2depth" else "space2depth"
        return Rearrange(inverse, self.r, self.order)(gy)
