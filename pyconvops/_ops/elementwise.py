"""What the ops that take each element alone have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._arrays.device import Device
from .._arrays.specs import Spec, all_channels_last
from .._base.activations import NO_ACTIVATION, Activation
from .._base.dtypes import DType, arithmetic_type, is_float, result_type
from .._base.errors import ShapeError
from .._base.geometry import MAX_RANK
from .._base.types import Array, Shape
from .op import Op, check_one_device


class Epilogue(NamedTuple):
    """Epilogue of csrc/core/problem.h."""

    bias: Array = None
    residual: Array = None
    activation: Activation = NO_ACTIVATION
    accumulate: bool = False


class Operation(IntEnum):
    """Operation of csrc/core/formula.h."""

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    MAXIMUM = 4
    NEGATIVE = 5
    EXP = 6
    LOG = 7
    SQRT = 8
    ACTIVATE = 9
    SCALE_BY_DERIVATIVE = 10
    MINIMUM = 11
    ABSOLUTE = 12
    LOG1P = 13
    ERF = 14
    ROUND_TO_UINT8 = 15
    ROUND_TO_INT8 = 16


class Elementwise(Op):
    """Its operands are broadcast together. The result has the first one's dtype, as a float."""

    follows_operands = True
    in_place = True

    @property
    def instruction(self) -> tuple[Operation, Activation] | None:
        """What stands for it in a formula, if anything does."""
        return None

    def result_type(self, *dtypes: DType) -> DType:
        return result_type(dtypes[0], arithmetic_type(*dtypes))

    def result(self, *operands: Any, **_: Any) -> Spec:
        dtype = self.result_type(*[operand.dtype for operand in operands])
        return _broadcast_result(self.name, dtype, *operands)


@lru_cache(maxsize=1024, typed=True)
def _broadcast_result(name: str, dtype: DType, *operands: Spec) -> Spec:
    check_one_device(name, *operands)
    shapes = [operand.shape for operand in operands]
    try:
        shape = shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(f"{name} cannot broadcast shapes {shapes} together") from None
    return operands[0].dense(shape, dtype, all_channels_last(operands, len(shape)))


def suits_kernels(*arrays: Array) -> bool:
    """Whether the elementwise kernels take these arrays as they are."""
    return all(is_float(array.dtype) and 1 <= array.ndim <= MAX_RANK for array in arrays)


@contextmanager
def in_kernel_shape(device: Device, out: Array, *operands: Array) -> Iterator[list[Array]]:
    """Arrays of one shape, flattened if the kernels cannot take so many axes, or so few."""
    shape = out.shape if 1 <= out.ndim <= MAX_RANK else (out.size,)
    with reshaped(device, out, shape) as view:
        yield [view, *(device.reshape(operand, shape) for operand in operands)]


@contextmanager
def reshaped(device: Device, out: Array, shape: Shape) -> Iterator[Array]:
    """`out` in another shape, to be written. If that takes a copy, it is written back."""
    if shape == out.shape:
        yield out
        return
    view = device.reshape(out, shape)
    yield view
    if device.address(view) != device.address(out):
        device.copy(view.reshape(out.shape), out)
