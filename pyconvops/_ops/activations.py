"""An activation by itself, and its gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi, sqrt

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.activations import Activation, as_activation
from .._base.dtypes import DType, arithmetic_code, arithmetic_type
from .._base.errors import ShapeError
from .._base.types import Array
from .arithmetic import add, divide, exp, multiply, subtract
from .copies import Cast
from .elementwise import Elementwise, Epilogue, Operation, in_kernel_shape
from .op import Term, check_real

# gelu_tanh is x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)).
GELU_LINEAR = sqrt(8 / pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR


def _gated_curvature(x: Term, linear: float, cubic: float) -> Term:
    """The second derivative of x * sigmoid(linear * x + cubic * x**3)."""
    square = multiply(x, x)
    gate = Activate(as_activation("sigmoid"))(multiply(x, add(multiply(square, cubic), linear)))
    slope = add(multiply(square, 3 * cubic), linear)
    # Far from zero the bell is 0, and goes in first so that the powers of x cannot overflow.
    bell = multiply(gate, subtract(1, gate))
    bend = multiply(multiply(multiply(bell, x), slope), slope)
    straight = multiply(bell, add(multiply(square, 12 * cubic), 2 * linear))
    return add(straight, multiply(bend, subtract(1, multiply(gate, 2))))


def _gelu_curvature(x: Term, _: DType) -> Term:
    square = multiply(x, x)
    return multiply(exp(multiply(square, -0.5)), divide(subtract(2, square), sqrt(2 * pi)))


def _hardswish_curvature(x: Term, dtype: DType) -> Term:
    """Twice the slope of its gate."""
    gate = as_activation("hardsigmoid")
    return ActivationBackward(gate, dtype)(add(multiply(x, 0), 2), Activate(gate)(x))


# How each derivative changes with the value that it is taken from, which has the given
# dtype. None where it is piecewise constant.
_DERIVATIVE_SLOPES: dict[str, Callable[[Term, DType], Term] | None] = {
    "relu": None,
    "relu6": None,
    "leaky_relu": None,
    "sigmoid": lambda y, _: subtract(1, multiply(2, y)),
    "tanh": lambda y, _: multiply(-2, y),
    "gelu": _gelu_curvature,
    "gelu_tanh": lambda x, _: _gated_curvature(x, GELU_LINEAR, GELU_CUBIC),
    "silu": lambda x, _: _gated_curvature(x, 1, 0),
    "hardswish": _hardswish_curvature,
    "hardsigmoid": None,
}


@dataclass(frozen=True)
class Activate(Elementwise):
    activation: Activation
    dtype: DType | None = None  # if it is not the operand's

    only_calls_kernels = True

    @property
    def instruction(self) -> tuple[Operation, Activation]:
        return Operation.ACTIVATE, self.activation

    def result_type(self, *dtypes: DType) -> DType:
        return super().result_type(*dtypes) if self.dtype is None else self.dtype

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.activation.name

    def result(self, x: Spec) -> Spec:
        check_real(self.name, x)
        return super().result(x)

    def run(self, device: Device, y: Array, x: Array) -> None:
        arithmetic = arithmetic_code(arithmetic_type(x.dtype, y.dtype))
        with in_kernel_shape(device, y, x) as (y, x):
            device.kernels.apply_epilogue(arithmetic, x, y, Epilogue(activation=self.activation))

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        known = x if self.activation.needs_input else y
        return ActivationBackward(self.activation, known.dtype)(gy, known)


@dataclass(frozen=True)
class ActivationBackward(Elementwise):
    """`gy` times the derivative, which is taken from `y`: the output, or for some the input."""

    activation: Activation
    dtype: DType

    only_calls_kernels = True

    @property
    def instruction(self) -> tuple[Operation, Activation]:
        return Operation.SCALE_BY_DERIVATIVE, self.activation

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
        if slope is None:
            return None
        arithmetic = arithmetic_type(y.dtype)
        wide = y if y.dtype == arithmetic else Cast(arithmetic)(y)
        return multiply(multiply(ggx, gy), slope(wide, arithmetic))
