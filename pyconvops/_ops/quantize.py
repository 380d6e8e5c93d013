"""Rounding to powers of two, its straight-through gradient, and packing such weights."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.arguments import as_int, check_shape
from .._base.dtypes import FLOAT32, FLOAT64, DType, arithmetic_code, arithmetic_type, result_type
from .._base.types import Array
from .._weights_file import UINT8, Packed, row_bytes
from .copies import as_float
from .elementwise import Elementwise, in_kernel_shape
from .op import Call, Op, Term, check_real

# Beyond the exponents of every float, so that one further out would have the same effect.
_FAR_EXPONENT = 4096


def _clipped(exponent: int) -> int:
    return max(-_FAR_EXPONENT, min(exponent, _FAR_EXPONENT))


def log_quantize(x: Term, max_exponent: Any, min_exponent: Any) -> Call:
    most = as_int("max_exponent", max_exponent)
    least = None if min_exponent is None else as_int("min_exponent", min_exponent)
    if least is not None and least > most:
        raise ValueError(f"min_exponent must be at most max_exponent, {most}; got {least}")
    op = LogQuantize(_clipped(most), -_FAR_EXPONENT if least is None else _clipped(least))
    return op(as_float(x, arithmetic_type(x.dtype)))


def log_quantize_backward(gy: Term, x: Term, max_exponent: Any) -> Call:
    most = _clipped(as_int("max_exponent", max_exponent))
    check_shape("gy", gy.shape, x.shape)
    arithmetic = arithmetic_type(gy.dtype, x.dtype)
    op = LogQuantizeBackward(most, result_type(x.dtype, arithmetic))
    return op(as_float(gy, arithmetic), as_float(x, arithmetic))


@dataclass(frozen=True)
class LogQuantize(Elementwise):
    max_exponent: int
    min_exponent: int

    name = "log_quantize"
    in_place = False
    has_second_derivative = False

    def result(self, x: Spec) -> Spec:
        check_real(self.name, x)
        return super().result(x)

    def run(self, device: Device, y: Array, x: Array) -> None:
        arithmetic = arithmetic_code(arithmetic_type(x.dtype))
        with in_kernel_shape(device, y, x) as (y, x):
            device.kernels.log_quantize(arithmetic, x, y, self.min_exponent, self.max_exponent)

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return log_quantize_backward(gy, x, self.max_exponent)


@dataclass(frozen=True)
class LogQuantizeBackward(Elementwise):
    """`gy`, but zero where `x` is beyond the cap."""

    max_exponent: int
    dtype: DType

    name = "log_quantize_backward"
    accumulates = True
    in_place = False

    def result_type(self, *dtypes: DType) -> DType:
        return self.dtype

    def run(self, device: Device, gx: Array, gy: Array, x: Array, accumulate: bool = False) -> None:
        arithmetic = arithmetic_code(arithmetic_type(gy.dtype, x.dtype))
        with in_kernel_shape(device, gx, gy, x) as (gx, gy, x):
            device.kernels.mask_saturated(arithmetic, gy, x, gx, self.max_exponent, accumulate)


class CodeFormat(NamedTuple):
    """All that `Packed` says of its codes, which ops take as an operand."""

    columns: int
    bits: int
    top_exponent: int

    def with_codes(self, codes: Array) -> Packed:
        return Packed(codes, self.columns, self.bits, self.top_exponent)


@dataclass(frozen=True)
class LargestMagnitude(Op):
    """One float64, which is NaN if any weight is."""

    name = "largest_magnitude"

    def result(self, w: Spec) -> Spec:
        return w.dense((1,), FLOAT64)

    def run(self, device: Device, largest: Array, w: Array) -> None:
        device.kernels.largest_magnitude(w, largest)


@dataclass(frozen=True)
class PackWeights(Op):
    format: CodeFormat

    name = "pack_weights"

    def result(self, w: Spec) -> Spec:
        return w.dense((w.shape[0], row_bytes(self.format.columns, self.format.bits)), UINT8)

    def run(self, device: Device, codes: Array, w: Array) -> None:
        device.kernels.pack_weights(w, self.format.with_codes(codes))


@dataclass(frozen=True)
class UnpackWeights(Op):
    format: CodeFormat

    name = "unpack_weights"

    def result(self, codes: Spec) -> Spec:
        return codes.dense((codes.shape[0], self.format.columns), FLOAT32)

    def run(self, device: Device, w: Array, codes: Array) -> None:
        device.kernels.unpack_weights(self.format.with_codes(codes), w)
