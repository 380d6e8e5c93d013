"""Ops on each element alone: arithmetic, activations, copies and the quantizer."""

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np

from ..._activations import Activation, as_activation
from ..._devices import Device
from ..._dtypes import DType, arithmetic_code, arithmetic_type, is_complex, is_float, result_type
from ..._errors import ShapeError
from ..._layout import axes_merge
from ..._plans import STORE
from ..._quantize import log_quantize, log_quantize_backward
from ..._types import Array
from .._specs import Spec, all_channels_last
from .base import Op, Term, check_one_device, check_real, suits_kernels


class Pointwise(Op):
    follows_operands = True
    in_place = True

    def result_type(self, *dtypes: DType) -> DType:
        return result_type(dtypes[0], arithmetic_type(*dtypes))

    def result(self, *operands: Spec) -> Spec:
        check_one_device(self.name, *operands)
        shapes = [operand.shape for operand in operands]
        try:
            shape = shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            raise ShapeError(f"{self.name} cannot broadcast shapes {shapes} together") from None
        dtype = self.result_type(*(operand.dtype for operand in operands))
        return operands[0].dense(shape, dtype, all_channels_last(operands, len(shape)))


@dataclass(frozen=True)
class Arithmetic(Pointwise):
    """The ufunc of this name. A number among its operands takes the other operand's type."""

    name: str

    def result_type(self, *dtypes: DType) -> DType:
        return _ufunc_type(self.name, *dtypes)

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        dtype = None if out.dtype == bool else out.dtype  # NumPy 1 would narrow a 0-d operand
        getattr(device.xp, self.name)(*operands, out=out, dtype=dtype)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return _RULES[self][index](gy, y, *operands)

    def wants_dense(self, index: int) -> bool:
        return self.name == "add"


class _Negative(Arithmetic):
    """NumPy 2.4's `negative` is wrong for some loops in which both arrays are strided.

    The result has no gaps, so with an operand of the same strides the loop is never such a one.
    """

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        (x,) = operands
        if x.strides != out.strides:
            device.copy(x, out)
            x = out
        super().run(device, out, x)


@cache
def _ufunc_type(name: str, *dtypes: DType) -> DType:
    dtype: DType = getattr(np, name)(*(np.empty(0, dtype) for dtype in dtypes)).dtype
    return dtype


add = Arithmetic("add")
subtract = Arithmetic("subtract")
multiply = Arithmetic("multiply")
divide = Arithmetic("divide")
power = Arithmetic("power")
negative = _Negative("negative")
_log = Arithmetic("log")
_equal = Arithmetic("equal")
_conjugate = Arithmetic("conjugate")


def _is_zero(x: Term) -> Term:
    return _equal(x, 0)  # CuPy's logical_not takes no complex numbers


def _chain(gy: Term, derivative: Term, op: Arithmetic = multiply) -> Term:
    """A complex gradient is the Hermitian adjoint, as the layers' gradients are."""
    return op(gy, _conjugate(derivative) if is_complex(gy.dtype) else derivative)


# One rule for each operand. Those of power keep 0 ** 0 and log(0) from turning a 0 into NaN.
_RULES: dict[Op, tuple[Any, ...]] = {
    add: (lambda gy, y, a, b: gy, lambda gy, y, a, b: gy),
    subtract: (lambda gy, y, a, b: gy, lambda gy, y, a, b: negative(gy)),
    multiply: (lambda gy, y, a, b: _chain(gy, b), lambda gy, y, a, b: _chain(gy, a)),
    divide: (
        lambda gy, y, a, b: _chain(gy, b, divide),
        lambda gy, y, a, b: negative(_chain(gy, divide(y, b))),
    ),
    power: (
        lambda gy, y, a, b: _chain(gy, multiply(b, power(a, subtract(add(b, _is_zero(b)), 1)))),
        lambda gy, y, a, b: _chain(gy, multiply(y, _log(add(Cast(y.dtype)(a), _is_zero(a))))),
    ),
    negative: (lambda gy, y, a: negative(gy),),
    _log: (lambda gy, y, a: _chain(gy, a, divide),),
    _equal: (lambda gy, y, a, b: None, lambda gy, y, a, b: None),
    _conjugate: (lambda gy, y, a: _conjugate(gy),),
}


def copy(device: Device, source: Array, out: Array) -> None:
    """Assign, converting the dtype and the order. A real array gets a complex one's real part."""
    if source.dtype == out.dtype and is_float(out.dtype) and (images := _as_images(source, out)):
        # With blocks of one pixel these are plain copies, and the fastest between memory orders.
        # Each walks along its "space" side, which is best the one with dense channels.
        kernels = device.kernels
        kernel = kernels.depth2space if out.strides[1] == out.itemsize else kernels.space2depth
        kernel((1, False), *images)
    elif suits_kernels(source, out):
        arithmetic = arithmetic_code(arithmetic_type(source.dtype, out.dtype))
        device.kernels.apply_epilogue(arithmetic, source, out, STORE)
    else:
        out[...] = source.real if is_complex(source.dtype) > is_complex(out.dtype) else source


def _as_images(*arrays: Array) -> list[Array]:
    """Views with two spatial axes, or none if the strides allow no such views."""
    shape = arrays[0].shape
    if len(shape) >= 3 and all(axes_merge(array, 2, len(shape)) for array in arrays):
        return [array.reshape(*shape[:2], 1, prod(shape[2:])) for array in arrays]
    return list(arrays) if len(shape) == 4 else []


@dataclass(frozen=True)
class Cast(Pointwise):
    dtype: DType
    channels_last: bool = False  # even if the operand is not

    name = "cast"
    in_place = False

    def result(self, *operands: Spec) -> Spec:
        (x,) = operands
        return x.dense(dtype=self.dtype, channels_last=self.channels_last or bool(x.leaning()))

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        copy(device, operands[0], out)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return gy


@dataclass(frozen=True)
class Copy(Op):
    """A change of layout, which only the compiler makes. The node's spec says into what."""

    name: str

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        copy(device, operands[0], out)


_ACTIVATION_NAMES = {
    as_activation(name)[0]: name for name in ("relu", "relu6", "leaky_relu", "sigmoid", "tanh")
}


def activation_name(activation: Activation) -> str:
    return _ACTIVATION_NAMES[activation[0]]


def _walkable(*arrays: Array) -> list[Array]:
    """Flat, if the kernels cannot take so many axes, or so few. The last is the result."""
    if suits_kernels(arrays[-1]):
        return list(arrays)
    axes = sorted(range(arrays[-1].ndim), key=lambda axis: -arrays[-1].strides[axis])
    return [array.transpose(axes).reshape(-1) for array in arrays]


@dataclass(frozen=True)
class Activate(Pointwise):
    activation: Activation

    @property
    def name(self) -> str:  # type: ignore[override]
        return activation_name(self.activation)

    def result(self, *operands: Spec) -> Spec:
        check_real(self.name, *operands)
        return super().result(*operands)

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        arithmetic = arithmetic_code(arithmetic_type(out.dtype))
        epilogue = None, None, self.activation, False
        device.kernels.apply_epilogue(arithmetic, *_walkable(*operands, out), epilogue)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return ActivationBackward(self.activation, y.dtype)(gy, y)


@dataclass(frozen=True)
class ActivationBackward(Pointwise):
    """(gy, y): gy times the derivative, which is taken from the activated output."""

    activation: Activation
    dtype: DType

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{activation_name(self.activation)}_backward"

    def result_type(self, *dtypes: DType) -> DType:
        return self.dtype

    def result(self, *operands: Spec) -> Spec:
        gy, y = operands
        if gy.shape != y.shape:
            raise ShapeError(f"a result of shape {gy.shape} has been given shape {y.shape}")
        return super().result(gy, y)

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        arithmetic = arithmetic_code(arithmetic_type(out.dtype))
        device.kernels.activation_backward(arithmetic, self.activation, *_walkable(*operands, out))

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        upstream, activated = operands
        if index == 0:
            return self(gy, activated)
        if activation_name(self.activation) == "sigmoid":
            return multiply(multiply(gy, upstream), subtract(1, multiply(2, activated)))
        if activation_name(self.activation) == "tanh":
            return multiply(multiply(gy, upstream), multiply(-2, activated))
        return None


@dataclass(frozen=True)
class LogQuantize(Pointwise):
    max_exponent: int
    min_exponent: int | None

    name = "log_quantize"
    in_place = False
    has_second_derivative = False

    def result(self, *operands: Spec) -> Spec:
        check_real(self.name, *operands)
        return super().result(*operands)

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        log_quantize(
            operands[0], max_exponent=self.max_exponent, min_exponent=self.min_exponent, out=out
        )

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return LogQuantizeBackward(self.max_exponent)(gy, *operands)


@dataclass(frozen=True)
class LogQuantizeBackward(Pointwise):
    """(gy, x)"""

    max_exponent: int

    name = "log_quantize_backward"
    accumulates = True
    in_place = False

    def run(self, device: Device, out: Array, *operands: Array, **options: Any) -> None:
        log_quantize_backward(*operands, max_exponent=self.max_exponent, out=out, **options)
