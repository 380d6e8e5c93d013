"""The ops of a layer: three passes, of which any two give the gradients of the third."""

from dataclasses import dataclass, field
from typing import ClassVar

from ..._arrays.device import Device
from ..._arrays.specs import Spec
from ..._base.activations import NO_ACTIVATION, Activation
from ..._base.dtypes import DType, gradient_type
from ..._base.types import Array, Shape
from ..._cpu import SharedWeights
from ..activations import ActivationBackward
from ..op import Kernel, MultiOp, Op, Term
from ..quantize import LogQuantizeBackward
from ..sums import Sum
from .complex import ComplexKernel, parts
from .layer import Layer, Pass


class ConstantWeights:
    """Weights that never change, with the forms in which the CPU's plans have packed them."""

    def __init__(self, array: Array, zero_point: Array = None) -> None:
        self.array, self.zero_point, self.packed = array, zero_point, SharedWeights()


@dataclass(frozen=True)
class PassOp(Op):
    layer: Layer
    dtype: DType

    computes: ClassVar[Pass]
    only_calls_kernels = True

    def wants_dense(self, index: int) -> bool:
        return self.layer.has_spatial_axes

    def _result(self, first: Spec, shape: Shape) -> Spec:
        return first.dense(shape, self.dtype, self.makes_image and first.is_channels_last)

    def _kernel(
        self,
        device: Device,
        accumulate: bool,
        activation: Activation = NO_ACTIVATION,
        weights: SharedWeights | None = None,
    ) -> Kernel:
        if self.layer.is_complex:
            return ComplexKernel(self.layer, device, self.computes, accumulate)
        return self.layer.kernel(device, self.computes, activation, accumulate, weights)


@dataclass(frozen=True)
class DataPass(PassOp):
    """A pass that reads the weights, and ends in the kernels' epilogue."""

    # These two are the compiler's. A residual is the last operand.
    has_residual: bool = False
    constant_weights: ConstantWeights | None = field(default=None, compare=False)

    @property
    def packed_operands(self) -> tuple[int, ...]:
        """Those that packed weights are made of, the weights first."""
        return (1,)

    @property
    def shared_weights(self) -> SharedWeights | None:
        return None if self.constant_weights is None else self.constant_weights.packed


def _without_bias(kernel: Kernel) -> Kernel:
    return lambda result, first, w, residual: kernel(result, first, w, None, residual)


def fused_name(name: str, activation: Activation, has_residual: bool = False) -> str:
    name += "+add" * has_residual
    return name if activation == NO_ACTIVATION else f"{name}+{activation.name}"


@dataclass(frozen=True)
class ForwardPass(DataPass):
    """After x and w come the bias and the residual, if it has them."""

    has_bias: bool = False
    activation: Activation = NO_ACTIVATION

    computes = Pass.FORWARD

    @property
    def name(self) -> str:  # type: ignore[override]
        return fused_name(self.layer.name, self.activation, self.has_residual)

    @property
    def makes_image(self) -> bool:  # type: ignore[override]
        return self.layer.has_spatial_axes

    def is_image(self, index: int) -> bool:
        is_residual = self.has_residual and index == 2 + self.has_bias
        return self.layer.has_spatial_axes and (index == 0 or is_residual)

    def wants_c_order(self, index: int) -> bool:
        return index == 0 and self.layer.wants_c_order


class Forward(ForwardPass):
    """On floats and complex numbers."""

    @property
    def has_second_derivative(self) -> bool:  # type: ignore[override]
        return not self.layer.problem.log_quantize

    def result(self, x: Spec, w: Spec, *addends: Spec) -> Spec:
        self.layer.check(x=x, w=w, **({"b": addends[0]} if self.has_bias else {}))
        return self._result(x, self.layer.y_shape)

    def kernel(self, device: Device, accumulate: bool = False) -> Kernel:
        kernel = self._kernel(device, accumulate, self.activation, self.shared_weights)
        return _without_bias(kernel) if self.has_residual and not self.has_bias else kernel

    def before_gradients(self, gy: Term, y: Term) -> Term:
        return through_activation(self.layer, self.activation, gy, y)

    def gradient(self, index: int, gy: Term, y: Term, x: Term, w: Term, b: Term = None) -> Term:
        if index == 0:
            return input_gradient(self.layer, gy, x, w, gradient_type(x.dtype))
        if index == 1:
            return weight_gradient(self.layer, gy, x, w, gradient_type(w.dtype))
        return bias_gradient(self.layer, gy, gradient_type(b.dtype))


@dataclass(frozen=True)
class BackwardInput(DataPass):
    """After gy and w comes the residual, if it has one."""

    computes = Pass.BACKWARD_INPUT
    accumulates = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return fused_name(f"{self.layer.name}_backward_input", NO_ACTIVATION, self.has_residual)

    @property
    def makes_image(self) -> bool:  # type: ignore[override]
        layer = self.layer
        return layer.has_spatial_axes or (layer.flattens_images and not layer.wants_c_order)

    def is_image(self, index: int) -> bool:
        return self.layer.has_spatial_axes and index != 1

    def result(self, gy: Spec, w: Spec, *residual: Spec) -> Spec:
        self.layer.check(gy=gy, w=w)
        return self._result(gy, self.layer.x_shape)

    def kernel(self, device: Device, accumulate: bool = False) -> Kernel:
        kernel = self._kernel(device, accumulate, weights=self.shared_weights)
        return _without_bias(kernel) if self.has_residual else kernel

    def gradient(self, index: int, ggx: Term, gx: Term, gy: Term, w: Term) -> Term:
        if index == 0:
            return Forward(self.layer, gy.dtype)(ggx, w)
        return BackwardWeight(self.layer, w.dtype)(gy, ggx)


@dataclass(frozen=True)
class BackwardWeight(PassOp):
    computes = Pass.BACKWARD_WEIGHT
    accumulates = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.layer.name}_backward_weight"

    def is_image(self, index: int) -> bool:
        return self.layer.has_spatial_axes

    def wants_c_order(self, index: int) -> bool:
        return index == 1 and self.layer.wants_c_order

    def result(self, gy: Spec, x: Spec) -> Spec:
        self.layer.check(gy=gy, x=x)
        return self._result(gy, self.layer.w_shape)

    def kernel(self, device: Device, accumulate: bool = False) -> Kernel:
        return self._kernel(device, accumulate)

    def gradient(self, index: int, ggw: Term, gw: Term, gy: Term, x: Term) -> Term:
        if index == 0:
            return Forward(self.layer, gy.dtype)(x, ggw)
        return BackwardInput(self.layer, x.dtype)(gy, ggw)


@dataclass(frozen=True)
class BackwardBias(Sum):
    """The sum over a layer's pixel axes, in its arithmetic type."""

    layer: Layer = field(kw_only=True)

    accumulates = True

    def result(self, gy: Spec) -> Spec:
        self.layer.check(gy=gy)
        return super().result(gy)

    def run(self, device: Device, gb: Array, gy: Array, accumulate: bool = False) -> None:
        for part, terms in zip(parts(gb), parts(gy), strict=True):
            if part is not None and terms is not None:
                self.layer.sum_pixels(device, part, terms, accumulate)
            elif part is not None and not accumulate:
                device.copy(0, part)


@dataclass(frozen=True)
class BackwardWeightAndBias(MultiOp):
    """Both in one step, while `gy` is in the cache. Only the compiler makes it."""

    weight: BackwardWeight
    bias: BackwardBias

    result_count = 2
    only_calls_kernels = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.weight.name

    def wants_dense(self, index: int) -> bool:
        return self.weight.wants_dense(index)

    def is_image(self, index: int) -> bool:
        return self.weight.is_image(index)

    def wants_c_order(self, index: int) -> bool:
        return self.weight.wants_c_order(index)

    def results(self, gy: Spec, x: Spec) -> tuple[Spec, ...]:
        return self.weight.result(gy, x), self.bias.result(gy)

    def kernel(self, device: Device, accumulate: bool = False) -> Kernel:
        weight_kernel, bias_kernel = self.weight.kernel(device), self.bias.kernel(device)

        def run(gw: Array, gb: Array, gy: Array, x: Array) -> None:
            weight_kernel(gw, gy, x)
            bias_kernel(gb, gy)

        return run


def through_activation(layer: Layer, activation: Activation, gy: Term, y: Term) -> Term:
    """The gradient of the sum before the activation. Only a clamp's is exact in gy's type."""
    if activation == NO_ACTIVATION:
        return gy
    return ActivationBackward(activation, gy.dtype if activation.is_clamp else layer.arithmetic)(
        gy, y
    )


def input_gradient(layer: Layer, gy: Term, x: Term, w: Term, dtype: DType) -> Term:
    if not layer.mask_saturated:
        return BackwardInput(layer, dtype)(gy, w)
    return LogQuantizeBackward(0, dtype)(BackwardInput(layer, layer.arithmetic)(gy, w), x)


def weight_gradient(layer: Layer, gy: Term, x: Term, w: Term, dtype: DType) -> Term:
    if not layer.mask_saturated:
        return BackwardWeight(layer, dtype)(gy, x)
    return LogQuantizeBackward(0, dtype)(BackwardWeight(layer, layer.arithmetic)(gy, x), w)


def bias_gradient(layer: Layer, gy: Term, dtype: DType) -> Term:
    return BackwardBias(layer.pixel_axes, dtype, layer=layer)(gy)
