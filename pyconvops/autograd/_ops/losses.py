"""The losses: softmax cross-entropy and CTC."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._arguments import check_shape
from ..._ctc import ctc_loss, ctc_loss_backward
from ..._devices import Device
from ..._dtypes import DType, arithmetic_type, result_type
from ..._errors import ShapeError
from ..._types import Array
from .._specs import Spec
from .base import Op, Term, check_one_device, check_real
from .pointwise import divide, multiply, subtract
from .shapes import Reshape, Sum


def _log_softmax(device: Device, logits: Array) -> Array:
    logits = logits.astype(arithmetic_type(logits.dtype), copy=False)
    with np.errstate(all="ignore"):
        shifted = logits - logits.max(axis=1, keepdims=True)
        return shifted - device.xp.log(device.xp.exp(shifted).sum(axis=1, keepdims=True))


def _check_labels(labels: Array, classes: int) -> None:
    wrong = (labels < 0) | (labels >= classes)
    if wrong.any():
        n = int(wrong.argmax())
        raise ValueError(f"labels[{n}] is {int(labels[n])}, but must be from 0 to {classes - 1}")


@dataclass(frozen=True)
class SoftmaxCrossEntropy(Op):
    """(logits, labels)"""

    name = "softmax_cross_entropy"

    def result(self, *operands: Spec) -> Spec:
        logits, labels = operands
        check_one_device(self.name, logits, labels)
        check_real(self.name, logits)
        if logits.ndim != 2 or logits.shape[1] == 0:
            raise ShapeError(f"logits has shape {logits.shape}, but must be (N, V) with V above 0")
        if labels.dtype.kind not in "iu":
            raise TypeError(f"labels must hold integers, got {labels.dtype}")
        check_shape("labels", labels.shape, logits.shape[:1])
        return logits.dense((), result_type(logits.dtype, arithmetic_type(logits.dtype)))

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        logits, labels = operands
        _check_labels(labels, logits.shape[1])
        picked = _log_softmax(device, logits)[device.xp.arange(len(labels)), labels]
        out[...] = -picked.sum() / len(labels) if len(labels) else np.nan

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        logits, labels = operands
        if index == 1:
            return None
        arithmetic = arithmetic_type(logits.dtype)
        error = subtract(Softmax()(logits), OneHot(logits.shape[1], arithmetic)(labels))
        return multiply(error, divide(gy, arithmetic.type(max(logits.shape[0], 1))))


@dataclass(frozen=True)
class Softmax(Op):
    name = "softmax"

    def result(self, *operands: Spec) -> Spec:
        return operands[0].dense(dtype=arithmetic_type(operands[0].dtype))

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        with np.errstate(under="ignore"):
            device.xp.exp(_log_softmax(device, operands[0]), out=out)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        expected = Reshape((y.shape[0], 1))(Sum((1,), y.dtype)(multiply(gy, y)))
        return multiply(y, subtract(gy, expected))


@dataclass(frozen=True)
class OneHot(Op):
    classes: int
    dtype: DType

    name = "one_hot"

    def result(self, *operands: Spec) -> Spec:
        return operands[0].dense((*operands[0].shape, self.classes), self.dtype)

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        out[...] = operands[0][:, None] == device.xp.arange(self.classes)


@dataclass(frozen=True, eq=False)
class CtcLoss(Op):
    """(logits), then those of the labels and lengths that are named in `traced`.

    The others are among the `options`, since they need be neither arrays nor on the same device.
    """

    options: dict[str, Any]
    traced: tuple[str, ...]

    name = "ctc_loss"
    has_second_derivative = False

    def wants_dense(self, index: int) -> bool:
        return index == 0

    def result(self, *operands: Spec) -> Spec:
        logits = operands[0]
        check_real(self.name, logits)
        if logits.ndim != 3:
            raise ShapeError(f"logits has shape {logits.shape}, but must be (T, N, V)")
        dtype = result_type(logits.dtype, arithmetic_type(logits.dtype))
        return logits.dense(logits.shape[1:2], dtype)

    def arguments(self, traced: tuple[Array, ...]) -> dict[str, Any]:
        return self.options | dict(zip(self.traced, traced, strict=True))

    def run(self, device: Device, out: Array, *operands: Array, **_: Any) -> None:
        ctc_loss(operands[0], **self.arguments(operands[1:]), out=out)

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        return CtcLossBackward(self)(gy, *operands) if index == 0 else None


@dataclass(frozen=True)
class CtcLossBackward(Op):
    """(gy), then the operands of the loss."""

    loss: CtcLoss

    name = "ctc_loss_backward"
    accumulates = True

    def wants_dense(self, index: int) -> bool:
        return index == 1

    def result(self, *operands: Spec) -> Spec:
        return operands[1].dense(dtype=operands[0].dtype)

    def run(self, device: Device, out: Array, *operands: Array, **options: Any) -> None:
        arguments = self.loss.arguments(operands[2:])
        ctc_loss_backward(operands[0], operands[1], **arguments, out=out, **options)
