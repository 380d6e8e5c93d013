"""Folding a scale or a shift into weights and biases, where their numbers stay in range.

The scaled result may be an ordinary number although a scaled weight would overflow or vanish.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..._arrays.device import Device
from ..._arrays.devices import HOST
from ..._arrays.specs import spec_of
from ..._arrays.transfers import download, upload
from ..._base.dtypes import DType
from ..._base.types import Array
from ..._ops.arithmetic import Arithmetic
from ..._ops.nodes import Node, constant_node, trace
from .._lasting import compute_constant


class OutOfRangeError(ArithmeticError):
    """Folding would change a result by more than rounding."""


@dataclass(frozen=True)
class Folded(Arithmetic):
    """Arithmetic on the host that raises `OutOfRangeError` if a number does not fit `dtype`."""

    dtype: DType
    # A bias may underflow, since it then loses no more than the result that it is added to.
    underflow: Literal["raise", "ignore"]

    instruction = None  # A formula would report nothing.

    def result_type(self, *dtypes: DType) -> DType:
        return self.dtype

    def run(self, device: Device, out: Array, *operands: Array) -> None:
        try:
            with np.errstate(all="raise", under=self.underflow):
                super().run(device, out, *operands)
        except FloatingPointError as error:
            raise OutOfRangeError(str(error)) from None


def fold(op: Folded, *operands: Node, fold_inputs: bool) -> Node:
    """The op's result. Constants are checked now, and others each time that the plan runs."""
    device = operands[0].spec.device
    if all(operand.is_constant for operand in operands):
        arrays = [download(operand.constant) for operand in operands]
        result = compute_constant(op, arrays, op.result(*map(spec_of, arrays)))
        return constant_node(result if device is HOST else upload(device, result))
    if device is not HOST or not fold_inputs:  # a GPU does not report overflow
        raise OutOfRangeError("the values cannot be checked")
    return trace(op, *operands)
