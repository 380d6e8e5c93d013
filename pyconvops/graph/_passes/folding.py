"""Folding a scale or a shift into weights and biases, where their numbers stay in range.

The scaled result may be an ordinary number although a scaled weight would overflow or vanish.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..._devices import HOST, Device
from ..._dtypes import DType
from ..._transfers import download, upload
from ..._types import Array
from ...autograd._nodes import Node, compute, constant_node, trace
from ...autograd._ops import Arithmetic


class OutOfRangeError(ArithmeticError):
    """Folding would change a result by more than rounding."""


@dataclass(frozen=True)
class Folded(Arithmetic):
    """Arithmetic on the host that raises `OutOfRangeError` if a number does not fit `dtype`."""

    dtype: DType
    # A bias may underflow, since it then loses no more than the result that it is added to.
    underflow: Literal["raise", "ignore"]

    def result_type(self, *dtypes: DType) -> DType:
        return self.dtype

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        try:
            with np.errstate(all="raise", under=self.underflow):
                super().run(device, out, *operands)
        except FloatingPointError as error:
            raise OutOfRangeError(str(error)) from None


def fold(op: Folded, *operands: Node, fold_inputs: bool) -> Node:
    """The op's result. Constants are checked now, and others each time that the plan runs."""
    device = operands[0].spec.device
    if all(operand.is_constant for operand in operands):
        result = compute(op, [download(operand.constant) for operand in operands])
        return constant_node(result if device is HOST else upload(device, result))
    if device is not HOST or not fold_inputs:  # a GPU does not report overflow
        raise OutOfRangeError("the values cannot be checked")
    return trace(op, *operands)
