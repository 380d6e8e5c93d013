"""An activation by itself, and its gradient."""

from collections.abc import Callable
from dataclasses import dataclass

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.activations import Activation
from .._base.dtypes import DType, arithmetic_code, arithmetic_type
from .._base.errors import ShapeError
from .._base.types import Array
from .arithmetic import multiply, subtract
from .elementwise import Elementwise, Epilogue, in_kernel_shape
from .op import Term, check_real

# How each derivative changes with the activated output. None where it is piecewise constant.
_DERIVATIVE_SLOPES: dict[str, Callable[[Term], Term] | None] = {
    "relu": None,
    "relu6": None,
    "leaky_relu": None,
    "sigmoid": lambda y: subtract(1, multiply(2, y)),
    "tanh": lambda y: multiply(-2, y),
}


@dataclass(frozen=True)
class Activate(Elementwise):
    activation: Activation

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.activation.name

    def result(self, x: Spec) -> Spec:
        check_real(self.name, x)
        return super().result(x)

    def run(self, device: Device, y: Array, x: Array) -> None:
        arithmetic = arithmetic_code(arithmetic_type(y.dtype))
        with in_kernel_shape(device, y, x) as (y, x):
            device.kernels.apply_epilogue(arithmetic, x, y, Epilogue(activation=self.activation))

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        return ActivationBackward(self.activation, y.dtype)(gy, y)


@dataclass(frozen=True)
class ActivationBackward(Elementwise):
    """`gy` times the derivative, which is taken from the activated output `y`."""

    activation: Activation
    dtype: DType

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.activation.name}_backward"

    def result_type(self, *dtypes: DType) -> DType:
        return self.dtype

    def result(self, gy: Spec, y: Spec) -> Spec:
        if gy.shape != y.shape:
            raise ShapeError(f"a result of shape {gy.shape} has been given shape {y.shape}")
        return super().result(gy, y)

    def run(self, device: Device, gx: Array, gy: Array, y: Array) -> None:
        arithmetic = arithmetic_code(arithmetic_type(gx.dtype, y.dtype))
        with in_kernel_shape(device, gx, gy, y) as (gx, gy, y):
            device.kernels.activation_backward(arithmetic, self.activation, gy, y, gx)

    def gradient(self, index: int, ggx: Term, gx: Term, gy: Term, y: Term) -> Term:
        if index == 0:
            return self(ggx, y)
        if self.activation.name not in _DERIVATIVE_SLOPES:
            return super().gradient(index, ggx, gx, gy, y)
        slope = _DERIVATIVE_SLOPES[self.activation.name]
        return None if slope is None else multiply(multiply(ggx, gy), slope(y))
