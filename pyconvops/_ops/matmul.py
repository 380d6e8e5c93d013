"""NumPy's own matrix product, for the integers and the empty arrays that no layer takes."""

from dataclasses import dataclass

import numpy as np

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.types import Array
from .op import Op, Term, check_one_device
from .shapes import Transpose


@dataclass(frozen=True)
class MatMul(Op):
    """Both operands have at least two axes."""

    name = "matmul"

    def result(self, a: Spec, b: Spec) -> Spec:
        check_one_device(self.name, a, b)
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return a.dense((*batch, a.shape[-2], b.shape[-1]), np.result_type(a.dtype, b.dtype))

    def run(self, device: Device, out: Array, a: Array, b: Array) -> None:
        out[...] = device.xp.matmul(a, b)

    def gradient(self, index: int, gy: Term, y: Term, a: Term, b: Term) -> Term:
        return self(gy, _transposed(b)) if index == 0 else self(_transposed(a), gy)


def _transposed(x: Term) -> Term:
    *batch, rows, columns = range(len(x.shape))
    return Transpose((*batch, columns, rows))(x)
