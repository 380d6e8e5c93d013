"""Softmax, softmax cross-entropy, and the ops of their gradients."""

from dataclasses import dataclass
from math import prod

import numpy as np

from .._arrays.device import Device
from .._arrays.specs import Spec, spec_of
from .._base.arguments import check_shape
from .._base.dtypes import FLOAT64, DType, arithmetic_type, result_type
from .._base.errors import ShapeError
from .._base.types import Array
from .arithmetic import exp, multiply
from .elementwise import Operation
from .formula import IDENTITY, Symbol, formula_of
from .fused import fused, fused_sum
from .op import Op, Term, check_one_device, check_real


def _weight(x: Symbol, peak: Symbol) -> Symbol:
    return Symbol(exp, [x - peak])


def _share(x: Symbol, peak: Symbol, total: Symbol) -> Symbol:
    return _weight(x, peak) / total


def _peak_and_total(device: Device, x: Array, axis: int) -> tuple[Array, Array]:
    """The maximum along the axis, and the sum of exp(x - maximum), which cannot overflow."""
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    spec = spec_of(x).dense(shape, arithmetic_type(x.dtype), spec_of(x).is_channels_last)
    peak, total = spec.allocate(), spec.allocate()
    IDENTITY.fold(device, peak, [x], Operation.MAXIMUM)
    formula_of(_weight).fold(device, total, [x, peak], Operation.ADD)
    return peak, total


@dataclass(frozen=True)
class Softmax(Op):
    axis: int
    dtype: DType

    name = "softmax"
    follows_operands = True

    def result(self, x: Spec) -> Spec:
        check_real(self.name, x)
        return x.dense(dtype=self.dtype, channels_last=bool(x.prefers_channels_last()))

    def run(self, device: Device, y: Array, x: Array) -> None:
        if x.size:
            formula_of(_share).map(device, y, x, *_peak_and_total(device, x, self.axis))

    def gradient(self, index: int, gy: Term, y: Term, x: Term) -> Term:
        expected = fused_sum("sum", multiply, arithmetic_type(y.dtype), gy, y, axes=(self.axis,))
        return fused("softmax_backward", lambda y, g, e: y * (g - e), y.dtype, y, gy, expected)


def _check_labels(labels: Array, classes: int) -> None:
    wrong = (labels < 0) | (labels >= classes)
    if wrong.any():
        place = tuple(map(int, np.unravel_index(int(wrong.argmax()), labels.shape)))
        raise ValueError(
            f"labels[{', '.join(map(str, place))}] is {int(labels[place])}, but must be from 0 to "
            f"{classes - 1}"
        )


@dataclass(frozen=True)
class SoftmaxCrossEntropy(Op):
    name = "softmax_cross_entropy"

    def result(self, logits: Spec, labels: Spec) -> Spec:
        check_one_device(self.name, logits, labels)
        check_real(self.name, logits)
        if logits.ndim < 2 or logits.shape[1] == 0:
            raise ShapeError(
                f"logits has shape {logits.shape}, but must be (N, V) or (N, V, *spatial), with V "
                "above 0"
            )
        if labels.dtype.kind not in "iu":
            raise TypeError(f"labels must hold integers, got {labels.dtype}")
        check_shape("labels", labels.shape, logits.shape[:1] + logits.shape[2:])
        return logits.dense((), result_type(logits.dtype, arithmetic_type(logits.dtype)))

    def run(self, device: Device, out: Array, logits: Array, labels: Array) -> None:
        _check_labels(labels, logits.shape[1])
        if labels.size == 0:
            out[...] = np.nan
            return
        xp = device.xp
        picked = xp.take_along_axis(logits, labels[:, None].astype(np.intp), 1)
        with np.errstate(all="ignore"):
            peak, total = _peak_and_total(device, logits, 1)
            out[...] = (peak - picked.astype(peak.dtype) + xp.log(total)).mean(dtype=FLOAT64)

    def gradient(self, index: int, gy: Term, y: Term, logits: Term, labels: Term) -> Term:
        if index == 1:
            return None
        dtype, count = arithmetic_type(logits.dtype), max(prod(labels.shape), 1)
        shares = Softmax(1, dtype)(logits)
        wanted = OneHot(dtype)(logits, labels)
        name = f"{self.name}_backward"
        return fused(name, lambda p, t, g: (p - t) * (g / count), dtype, shares, wanted, gy)


@dataclass(frozen=True)
class OneHot(Op):
    """The labels as ones along axis 1. The logits give only the shape and the memory order."""

    dtype: DType

    name = "one_hot"
    follows_operands = True

    def result(self, logits: Spec, labels: Spec) -> Spec:
        return logits.dense(dtype=self.dtype, channels_last=bool(logits.prefers_channels_last()))

    def run(self, device: Device, out: Array, logits: Array, labels: Array) -> None:
        classes = device.xp.arange(out.shape[1]).reshape(-1, *(1,) * (out.ndim - 2))
        out[...] = labels[:, None] == classes

    def gradient(self, index: int, gy: Term, y: Term, logits: Term, labels: Term) -> Term:
        return None
