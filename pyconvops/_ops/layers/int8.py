"""A layer's forward pass on eight-bit operands, whose sums are exact."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

from ..._arrays.device import Device
from ..._arrays.specs import Spec
from ..._base.activations import as_activation
from ..._base.arguments import check_shape, show
from ..._base.dtypes import FLOAT64, INT32, DType, arithmetic_code, is_float
from ..._base.errors import ShapeError
from ..affine import check_quantization
from ..copies import as_float
from ..op import Call, Kernel, Term, check_one_device
from .layer import Layer
from .passes import ForwardPass

LONGEST_INT32_SUM = 33_025  # kLongestInt32Sum of csrc/core/problem.h


class Int8Operands(NamedTuple):
    """In the kernel's order. The result and the residual have a scale only if they have 8 bits."""

    x: Term
    w: Term
    b: Term = None
    residual: Term = None
    x_scale: Term = None
    x_zero_point: Term = None
    w_scale: Term = None
    w_zero_point: Term = None
    scale: Term = None
    zero_point: Term = None
    residual_scale: Term = None
    residual_zero_point: Term = None


def int8_forward(layer: Layer, operands: Int8Operands, dtype: DType, activation: Any) -> Call:
    """`layer` is the float one, whose geometry it takes."""
    problem = layer.problem._replace(arithmetic=arithmetic_code(INT32), direct=False)
    layer = replace(layer, name=f"int8_{layer.name}", arithmetic=INT32, problem=problem)
    if dtype == INT32:
        _check_bare_sums(layer, operands, activation)
    if operands.b is not None:
        operands = operands._replace(b=as_float(operands.b, FLOAT64))
    return Int8Forward(layer, dtype, activation=as_activation(activation)).on(operands)


def _check_bare_sums(layer: Layer, operands: Int8Operands, activation: Any) -> None:
    for name in ("b", "residual"):
        if getattr(operands, name) is not None:
            raise ValueError(f"dtype=int32 gives the bare sums, so {name} must be None")
    if activation is not None:
        raise ValueError(
            f"dtype=int32 gives the bare sums, so activation must be None; got {show(activation)}"
        )
    if layer.longest_sum > LONGEST_INT32_SUM:
        raise ShapeError(
            f"dtype=int32 holds sums of up to {LONGEST_INT32_SUM} products, but w of shape "
            f"{layer.w_shape} makes {layer.longest_sum}; use a float dtype"
        )


@dataclass(frozen=True)
class Int8Forward(ForwardPass):
    roles: tuple[str, ...] = ()  # the fields of Int8Operands that it is given

    kernels_take_integers = True

    def on(self, operands: Int8Operands) -> Call:
        """The op that takes just these operands, on them."""
        given = {role: term for role, term in operands._asdict().items() if term is not None}
        op = replace(
            self, roles=tuple(given), has_bias="b" in given, has_residual="residual" in given
        )
        return op(*given.values())

    def named(self, operands: Sequence[Term]) -> Int8Operands:
        return Int8Operands(**dict(zip(self.roles, operands, strict=True)))

    @property
    def packed_operands(self) -> tuple[int, ...]:
        return self.roles.index("w"), self.roles.index("w_zero_point")

    def wants_dense(self, index: int) -> bool:
        return index < 2 and super().wants_dense(index)

    def result(self, *specs: Spec) -> Spec:
        given, layer, name = self.named(specs), self.layer, self.name
        check_one_device(name, *specs)
        result = self._result(given.x, layer.y_shape)
        shapes = layer.x_shape, layer.w_shape, layer.b_shape, layer.y_shape
        for role, spec, shape in zip(given._fields, given, shapes, strict=False):
            if spec is not None:
                check_shape(role, spec.shape, shape)
        check_quantization(name, given.x, given.x_scale, given.x_zero_point, 1)
        channels = layer.w_shape[layer.w_output_axis]
        check_quantization(name, given.w, given.w_scale, given.w_zero_point, channels)
        _check_meaning(name, result, given.scale, given.zero_point, bare=True)
        if given.residual is not None:
            _check_meaning(name, given.residual, given.residual_scale, given.residual_zero_point)
        return result

    def kernel(self, device: Device, accumulate: bool = False) -> Kernel:
        kernel = self._kernel(device, False, self.activation, self.shared_weights)
        # The result comes first, and the None for whatever is absent last.
        places = [1 + self.roles.index(x) if x in self.roles else -1 for x in Int8Operands._fields]
        in_order = itemgetter(0, *places)
        return lambda *arrays: kernel(*in_order((*arrays, None)))


def _check_meaning(
    name: str, array: Spec, scale: Spec | None, zero_point: Spec | None, bare: bool = False
) -> None:
    """An array has eight bits and a scale, or neither."""
    if scale is not None and zero_point is not None:
        check_quantization(name, array, scale, zero_point, 1)
    elif scale or zero_point or not (is_float(array.dtype) or (bare and array.dtype == INT32)):
        raise TypeError(f"{name} has an array of {array.dtype} without its scale and zero point")
