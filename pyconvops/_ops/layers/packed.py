"""The linear layer on weights that `pack_log_weights` has packed."""

from dataclasses import dataclass
from typing import Any

from ..._arrays.device import Device
from ..._arrays.specs import Spec
from ..._base.activations import Activation, as_activation
from ..._base.dtypes import FLOAT32, gradient_type
from ..._base.types import Array
from ..copies import as_float
from ..elementwise import Epilogue, reshaped
from ..op import Call, Op, Term, check_one_device, check_real
from ..quantize import CodeFormat, UnpackWeights
from .linear import LinearLayer, linear_layer, quantized
from .passes import bias_gradient, fused_name, input_gradient, through_activation


def packed_linear(
    x: Term,
    codes: Term,
    b: Term,
    code_format: CodeFormat,
    batch_axes: Any,
    activation: Any,
    mask_saturated: Any = False,
) -> Call:
    bias = [] if b is None else [b]
    check_real("quantized_linear", x, *bias)
    w_shape = codes.shape[0], code_format.columns
    layer = quantized(
        linear_layer((x.dtype, FLOAT32), x.shape, w_shape, batch_axes), mask_saturated
    )
    x, *bias = (as_float(operand, layer.arithmetic) for operand in (x, *bias))
    return PackedLinear(layer, code_format, as_activation(activation))(x, codes, *bias)


@dataclass(frozen=True)
class PackedLinear(Op):
    layer: LinearLayer
    format: CodeFormat
    activation: Activation

    has_second_derivative = False

    @property
    def name(self) -> str:  # type: ignore[override]
        return fused_name(self.layer.name, self.activation)

    def result(self, x: Spec, codes: Spec, b: Spec | None = None) -> Spec:
        self.layer.check(x=x, **({} if b is None else {"b": b}))
        check_one_device(self.name, x, codes)
        return x.dense(self.layer.y_shape)

    def run(self, device: Device, y: Array, x: Array, codes: Array, b: Array = None) -> None:
        layer, (outputs, inputs) = self.layer, self.layer.w_shape
        x, packed = device.reshape(x, (layer.rows, inputs)), self.format.with_codes(codes)
        epilogue = Epilogue(bias=b, activation=self.activation)
        with reshaped(device, y, (layer.rows, outputs)) as matrix:
            device.kernels.packed_linear(layer.problem.arithmetic, x, packed, matrix, epilogue)

    def before_gradients(self, gy: Term, y: Term) -> Term:
        return through_activation(self.layer, self.activation, gy, y)

    def gradient(self, index: int, gy: Term, y: Term, x: Term, codes: Term, b: Term = None) -> Term:
        if index == 0:
            w = UnpackWeights(self.format)(codes)
            return input_gradient(self.layer, gy, x, w, gradient_type(x.dtype))
        return bias_gradient(self.layer, gy, gradient_type(b.dtype)) if index == 2 else None
