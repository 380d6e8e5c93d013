"""Connectionist temporal classification: the loss and its gradient."""

from dataclasses import dataclass
from typing import Any

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.arguments import check_shape
from .._base.dtypes import arithmetic_code, arithmetic_type
from .._base.errors import ShapeError
from .._base.types import Array
from .ctc_labels import CtcProblem, resolve_labels
from .op import MultiOp, Op, Term, check_real


@dataclass(frozen=True, eq=False)
class Spelling:
    """The labels, the lengths and the blank, which are checked as the op runs.

    They need be neither arrays nor on the logits' device, so they are options. Only those that a
    compiled function traces are operands: they are named in `traced`, and follow the logits.
    """

    options: dict[str, Any]
    traced: tuple[str, ...] = ()

    @classmethod
    def of(cls, labels: Any, input_lengths: Any, label_lengths: Any, blank: Any) -> "Spelling":
        lengths = {"input_lengths": input_lengths, "label_lengths": label_lengths}
        return cls({"labels": labels, **lengths, "blank": blank})

    def problem(self, device: Device, arithmetic: int, logits: Array, *traced: Array) -> CtcProblem:
        arguments = self.options | dict(zip(self.traced, traced, strict=True))
        return resolve_labels(device, arithmetic, logits.shape, **arguments)


def _loss_spec(logits: Spec) -> Spec:
    check_real("ctc_loss", logits)
    if logits.ndim != 3:
        hint = " Add a batch axis with logits[:, None]." if logits.ndim == 2 else ""
        raise ShapeError(f"logits has shape {logits.shape}, but must be (T, N, V).{hint}")
    return logits.dense(logits.shape[1:2])


def _arithmetic(*operands: Array) -> int:
    return arithmetic_code(arithmetic_type(*(operand.dtype for operand in operands)))


@dataclass(frozen=True)
class CtcLoss(Op):
    spelling: Spelling

    name = "ctc_loss"
    has_second_derivative = False

    def wants_dense(self, index: int) -> bool:
        return index == 0

    def result(self, logits: Spec, *traced: Spec) -> Spec:
        return _loss_spec(logits)

    def run(self, device: Device, loss: Array, logits: Array, *traced: Array) -> None:
        problem = self.spelling.problem(device, _arithmetic(logits), logits, *traced)
        device.kernels.ctc(problem, logits, None, loss, None, False)

    def gradient(self, index: int, gy: Term, y: Term, logits: Term, *traced: Term) -> Term:
        return CtcLossBackward(self.spelling)(gy, logits, *traced) if index == 0 else None


@dataclass(frozen=True)
class CtcLossBackward(Op):
    spelling: Spelling

    name = "ctc_loss_backward"
    accumulates = True

    def wants_dense(self, index: int) -> bool:
        return index == 1

    def result(self, gy: Spec, logits: Spec, *traced: Spec) -> Spec:
        check_shape("gy", gy.shape, _loss_spec(logits).shape)
        return logits.dense()

    def run(
        self,
        device: Device,
        gradient: Array,
        gy: Array,
        logits: Array,
        *traced: Array,
        accumulate: bool = False,
    ) -> None:
        problem = self.spelling.problem(device, _arithmetic(gy, logits), logits, *traced)
        device.kernels.ctc(problem, logits, gy, None, gradient, accumulate)


@dataclass(frozen=True)
class CtcLossAndGrad(MultiOp):
    """The loss, and the gradient of its sum."""

    spelling: Spelling

    name = "ctc_loss_and_grad"
    result_count = 2

    def results(self, logits: Spec) -> tuple[Spec, ...]:
        return _loss_spec(logits), logits.dense()

    def run(self, device: Device, loss: Array, gradient: Array, logits: Array) -> None:
        problem = self.spelling.problem(device, _arithmetic(logits), logits)
        device.kernels.ctc(problem, logits, None, loss, gradient, False)
