"""Softmax cross-entropy, and the ops of its gradient."""

from dataclasses import dataclass

import numpy as np

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.arguments import check_shape
from .._base.dtypes import DType, arithmetic_type, result_type
from .._base.errors import ShapeError
from .._base.types import Array
from .arithmetic import divide, multiply, subtract
from .op import Op, Term, check_one_device, check_real
from .shapes import Reshape
from .sums import Sum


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
    name = "softmax_cross_entropy"

    def result(self, logits: Spec, labels: Spec) -> Spec:
        check_one_device(self.name, logits, labels)
        check_real(self.name, logits)
        if logits.ndim != 2 or logits.shape[1] == 0:
            raise ShapeError(f"logits has shape {logits.shape}, but must be (N, V) with V above 0")
        if labels.dtype.kind not in "iu":
            raise TypeError(f"labels must hold integers, got {labels.dtype}")
        check_shape("labels", labels.shape, logits.shape[:1])
        return logits.dense((), result_type(logits.dtype, arithmetic_type(logits.dtype)))

    def run(self, device: Device, out: Array, logits: Array, labels: Array) -> None:
        _check_labels(labels, logits.shape[1])
        picked = _log_softmax(device, logits)[device.xp.arange(len(labels)), labels]
        out[...] = -picked.sum() / len(labels) if len(labels) else np.nan

    def gradient(self, index: int, gy: Term, y: Term, logits: Term, labels: Term) -> Term:
        if index == 1:
            return None
        arithmetic = arithmetic_type(logits.dtype)
        error = subtract(Softmax()(logits), OneHot(logits.shape[1], arithmetic)(labels))
        return multiply(error, divide(gy, arithmetic.type(max(logits.shape[0], 1))))


@dataclass(frozen=True)
class Softmax(Op):
    name = "softmax"

    def result(self, logits: Spec) -> Spec:
        return logits.dense(dtype=arithmetic_type(logits.dtype))

    def run(self, device: Device, out: Array, logits: Array) -> None:
        with np.errstate(under="ignore"):
            device.xp.exp(_log_softmax(device, logits), out=out)

    def gradient(self, index: int, gy: Term, y: Term, logits: Term) -> Term:
        expected = Reshape((y.shape[0], 1))(Sum((1,), y.dtype)(multiply(gy, y)))
        return multiply(y, subtract(gy, expected))


@dataclass(frozen=True)
class OneHot(Op):
    classes: int
    dtype: DType

    name = "one_hot"

    def result(self, labels: Spec) -> Spec:
        return labels.dense((*labels.shape, self.classes), self.dtype)

    def run(self, device: Device, out: Array, labels: Array) -> None:
        out[...] = labels[:, None] == device.xp.arange(self.classes)

    def gradient(self, index: int, gy: Term, y: Term, labels: Term) -> Term:
        return None
