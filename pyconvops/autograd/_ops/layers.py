"""Conv, deconv and linear: three passes, of which any two give the gradients of the third."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

from ..._activations import NO_ACTIVATION, Activation
from ..._arguments import check_shape
from ..._complex import ComplexPasses
from ..._devices import Device, device_of
from ..._dtypes import DType, is_complex, is_integer, result_type
from ..._log_weights import LogWeights
from ..._plans import Plan
from ..._quantized_linear import quantized_linear
from ..._types import ActivationLike, Array, Shape
from .._specs import Spec, gradient_type
from .base import Op, Term, check_one_device
from .pointwise import ActivationBackward, LogQuantizeBackward, activation_name
from .shapes import Sum

_FEW_WEIGHTS = 1 << 16


@dataclass(frozen=True)
class Layer:
    """The resolved arguments that a layer's three passes share."""

    name: str
    plan: Plan = field(compare=False)
    passes: Any = field(compare=False)
    identity: tuple[Any, ...]
    mask_saturated: bool

    @classmethod
    def of(
        cls, name: str, plan: Plan, complex_operands: bool = False, mask_saturated: bool = False
    ) -> "Layer":
        identity = plan.problem, plan.x_shape, plan.w_shape, plan.y_shape, complex_operands
        passes = ComplexPasses(plan) if complex_operands else plan
        return cls(name, plan, passes, identity, mask_saturated)

    @property
    def is_real(self) -> bool:
        return self.passes is self.plan

    @property
    def is_spatial(self) -> bool:
        return self.plan.has_spatial_axes

    @property
    def flattens_images(self) -> bool:
        return not self.is_spatial and len(self.plan.x_shape) > len(self.plan.y_shape) == 2

    @property
    def wants_c_order(self) -> bool:
        """Linear meets channels-last images by rearranging its weights, which may be many."""
        most = max(prod(self.plan.x_shape), _FEW_WEIGHTS)
        return self.flattens_images and prod(self.plan.w_shape) > most

    @property
    def channel_axis(self) -> int:
        return 1 if self.is_spatial else len(self.plan.y_shape) - 1

    @property
    def pixel_axes(self) -> Shape:
        """The axes of the result along which the bias repeats."""
        return tuple(axis for axis in range(len(self.plan.y_shape)) if axis != self.channel_axis)

    def check(self, **operands: Spec) -> None:
        """The passes check nothing, and a Variable's data may have been replaced."""
        check_one_device(self.name, *operands.values())
        for name, operand in operands.items():
            check_shape(name, operand.shape, getattr(self.plan, f"{name}_shape"))
            if is_integer(operand.dtype) or (self.is_real and is_complex(operand.dtype)):
                raise TypeError(f"{name} of {self.name} has been given dtype {operand.dtype}")

    def through_activation(self, activation: Activation, gy: Term, y: Term) -> Term:
        if activation == NO_ACTIVATION:
            return gy
        is_exact = activation_name(activation) in ("relu", "relu6")  # their derivatives are 0 or 1
        return ActivationBackward(activation, y.dtype if is_exact else self.plan.arithmetic)(gy, y)

    def input_gradient(self, gy: Term, x: Term, w: Term) -> Term:
        return self._masked(BackwardInput(self, gradient_type(x.dtype))(gy, w), x)

    def weight_gradient(self, gy: Term, x: Term, w: Term) -> Term:
        return self._masked(BackwardWeight(self, gradient_type(w.dtype))(gy, x), w)

    def bias_gradient(self, gy: Term, b: Term) -> Term:
        return Sum(self.pixel_axes, gradient_type(b.dtype) if self.is_real else gy.dtype)(gy)

    def _masked(self, gradient: Term, operand: Term) -> Term:
        return LogQuantizeBackward(0)(gradient, operand) if self.mask_saturated else gradient


@dataclass(frozen=True)
class Pass(Op):
    layer: Layer
    dtype: DType

    def wants_dense(self, index: int) -> bool:
        return self.layer.is_spatial

    def _result(self, first: Spec, shape: Shape) -> Spec:
        return first.dense(shape, self.dtype, self.makes_image and first.is_channels_last)


@dataclass(frozen=True)
class WeightedPass(Pass):
    """A pass that reads the weights, and ends in the kernels' epilogue."""

    # These two are the compiler's. A residual is the last operand.
    has_residual: bool = False
    prepared: Any = field(default=None, compare=False)

    def _extra_arguments(self) -> tuple[Any, ...]:
        return () if self.prepared is None else (self.prepared,)


@dataclass(frozen=True)
class Forward(WeightedPass):
    """(x, w), then the bias and the residual if it has them."""

    has_bias: bool = False
    activation: Activation = NO_ACTIVATION

    @property
    def name(self) -> str:  # type: ignore[override]
        return _fused_name(self.layer.name, self.has_residual, self.activation)

    @property
    def has_second_derivative(self) -> bool:
        return not self.layer.plan.problem.log_quantize

    @property
    def makes_image(self) -> bool:  # type: ignore[override]
        return self.layer.is_spatial

    def is_image(self, index: int) -> bool:
        return self.layer.is_spatial and index in (0, 2 + self.has_bias)

    def wants_c_order(self, index: int) -> bool:
        return index == 0 and self.layer.wants_c_order

    def result(self, *operands: Spec) -> Spec:
        self.layer.check(**dict(zip("xwb"[: 2 + self.has_bias], operands, strict=False)))
        return self._result(operands[0], self.layer.plan.y_shape)

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        bias = operands[2] if self.has_bias else None
        residual = operands[-1] if self.has_residual else None
        epilogue = bias, residual, self.activation, False
        self.layer.passes.forward(device, *operands[:2], out, epilogue, *self._extra_arguments())

    def before_gradients(self, gy: Term, y: Term) -> Term:
        return self.layer.through_activation(self.activation, gy, y)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        if index == 2:
            return self.layer.bias_gradient(gy, operands[2])
        rule = self.layer.input_gradient if index == 0 else self.layer.weight_gradient
        return rule(gy, *operands[:2])


def _fused_name(name: str, has_residual: bool, activation: Activation) -> str:
    name += "+add" * has_residual
    return name if activation == NO_ACTIVATION else f"{name}+{activation_name(activation)}"


@dataclass(frozen=True)
class BackwardInput(WeightedPass):
    """(gy, w), then the residual if it has one."""

    accumulates = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return _fused_name(f"{self.layer.name}_backward_input", self.has_residual, NO_ACTIVATION)

    @property
    def makes_image(self) -> bool:  # type: ignore[override]
        layer = self.layer
        return layer.is_spatial or (layer.flattens_images and not layer.wants_c_order)

    def is_image(self, index: int) -> bool:
        return self.layer.is_spatial and index != 1

    def result(self, *operands: Spec) -> Spec:
        self.layer.check(y=operands[0], w=operands[1])
        return self._result(operands[0], self.layer.plan.x_shape)

    def run(self, device: Device, out: Array, *operands: Array, **options: Any) -> None:
        residual = operands[2] if self.has_residual else None
        epilogue = None, residual, NO_ACTIVATION, options.get("accumulate", False)
        extra = self._extra_arguments()
        self.layer.passes.backward_input(device, *operands[:2], out, epilogue, *extra)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        upstream, w = operands
        if index == 0:
            return Forward(self.layer, upstream.dtype)(gy, w)
        return BackwardWeight(self.layer, w.dtype)(upstream, gy)


@dataclass(frozen=True)
class BackwardWeight(Pass):
    """(gy, x). The compiler can give it a second result, `second`: the bias's gradient."""

    accumulates = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.layer.name}_backward_weight"

    def is_image(self, index: int) -> bool:
        return self.layer.is_spatial

    def wants_c_order(self, index: int) -> bool:
        return index == 1 and self.layer.wants_c_order

    def result(self, *operands: Spec) -> Spec:
        self.layer.check(y=operands[0], x=operands[1])
        return self._result(operands[0], self.layer.plan.w_shape)

    def run(self, device: Device, out: Array, *operands: Array, **options: Any) -> None:
        self.layer.passes.backward_weight(device, *operands, out, options.get("accumulate", False))
        if "second" in options:
            self.layer.passes.backward_bias(device, operands[0], options["second"], False)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        upstream, x = operands
        if index == 0:
            return Forward(self.layer, upstream.dtype)(x, gy)
        return BackwardInput(self.layer, x.dtype)(upstream, gy)


@dataclass(frozen=True)
class PackedLinear(Op):
    """(x) or (x, b), with weights that `pack_log_weights` has packed."""

    layer: Layer
    weights: LogWeights
    activation: Activation

    has_second_derivative = False

    @property
    def name(self) -> str:  # type: ignore[override]
        return _fused_name(self.layer.name, False, self.activation)

    def result(self, *operands: Spec) -> Spec:
        x, plan = operands[0], self.layer.plan
        self.layer.check(**dict(zip("xb", operands, strict=False)))
        check_one_device(self.name, x, x._replace(device=device_of(self.weights._codes)))
        return x.dense(plan.y_shape, result_type(x.dtype, plan.arithmetic))

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        x, *bias = operands
        activation: ActivationLike = None
        if self.activation != NO_ACTIVATION:
            name = activation_name(self.activation)
            activation = (name, self.activation[1]) if name == "leaky_relu" else name
        quantized_linear(
            x, self.weights, *bias, batch_axes=out.ndim - 1, activation=activation, out=out
        )

    def before_gradients(self, gy: Term, y: Term) -> Term:
        return self.layer.through_activation(self.activation, gy, y)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        if index == 1:
            return self.layer.bias_gradient(gy, operands[1])
        return self.layer.input_gradient(gy, operands[0], self.weights.unpack())
