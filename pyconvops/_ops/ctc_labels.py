"""Checks of CTC's labels and lengths, which happen on the host."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays.device import Device
from .._arrays.operands import as_array
from .._arrays.transfers import download, upload
from .._base.arguments import as_int, check_shape, show
from .._base.errors import ShapeError
from .._base.types import Array, Shape


class CtcProblem(NamedTuple):
    """CtcProblem of csrc/core/ctc_problem.h. The arrays are int64, and on the logits' device."""

    arithmetic: int
    blank: int
    labels: Array
    input_lengths: Array
    label_lengths: Array


def resolve_labels(
    device: Device,
    arithmetic: int,
    logits_shape: Shape,
    labels: Any,
    input_lengths: Any,
    label_lengths: Any,
    blank: Any,
) -> CtcProblem:
    frames, batch, classes = logits_shape
    blank = as_int("blank", blank)
    if not 0 <= blank < classes:
        raise ValueError(f"blank must be one of the {classes} classes of logits, got {blank}")
    labels, available = _padded(labels, batch)
    input_lengths = _lengths("input_lengths", input_lengths, np.full(batch, frames), "frames")
    label_lengths = _lengths("label_lengths", label_lengths, available, "labels")

    longest = int(label_lengths.max(initial=0))
    labels = labels[:, :longest]
    wrong = (labels < 0) | (labels >= classes) | (labels == blank)
    wrong &= np.arange(longest) < label_lengths[:, None]
    if wrong.any():
        n, i = np.argwhere(wrong)[0]
        raise ValueError(
            f"labels[{n}][{i}] is {labels[n, i]}, but must be from 0 to {classes - 1} and not the "
            f"blank, {blank}"
        )
    # One array, so that a GPU gets them in one transfer.
    table = np.empty((batch, 2 + longest), np.int64)
    table[:, 0], table[:, 1], table[:, 2:] = input_lengths, label_lengths, labels
    table = upload(device, table)
    return CtcProblem(
        arithmetic, blank, labels=table[:, 2:], input_lengths=table[:, 0], label_lengths=table[:, 1]
    )


def _integers(name: str, value: Any) -> Array:
    array = download(as_array(name, value))
    if array.size == 0:
        return np.zeros(array.shape, np.int64)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, got {array.dtype}: {show(value)}")
    if array.dtype.kind == "u" and array.itemsize == 8:
        array = np.minimum(array, np.iinfo(np.int64).max)  # still out of range, and not negative
    return array.astype(np.int64, copy=False)


def _padded(labels: Any, batch: int) -> tuple[Array, Array]:
    """The labels as a matrix, and how many each row was given."""
    if not isinstance(labels, (list, tuple)):
        matrix = _integers("labels", labels)
        if matrix.ndim != 2 or len(matrix) != batch:
            raise ShapeError(
                f"labels has shape {matrix.shape}, but must be ({batch}, L) or a list of {batch} "
                "sequences"
            )
        return matrix, np.full(batch, matrix.shape[1])
    rows = [_integers(f"labels[{n}]", row) for n, row in enumerate(labels)]
    if len(rows) != batch or any(row.ndim != 1 for row in rows):
        raise ShapeError(f"labels must hold {batch} sequences of integers, got {show(labels)}")
    lengths = np.array([len(row) for row in rows], np.int64)
    matrix = np.zeros((batch, lengths.max(initial=0)), np.int64)
    for padded, row in zip(matrix, rows, strict=True):
        padded[: len(row)] = row
    return matrix, lengths


def _lengths(name: str, value: Any, limits: Array, unit: str) -> Array:
    if value is None:
        return limits
    lengths = _integers(name, value)
    check_shape(name, lengths.shape, limits.shape)
    wrong = (lengths < 0) | (lengths > limits)
    if wrong.any():
        n = wrong.argmax()
        raise ShapeError(
            f"{name}[{n}] is {lengths[n]}, but must be from 0 to the {limits[n]} {unit} given"
        )
    return lengths
