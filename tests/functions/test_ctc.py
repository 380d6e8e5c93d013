"""The CTC loss and its gradient."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layer_strategies import rngs
from numpy.testing import assert_allclose, assert_array_equal

import pyconvops as co

any_device = pytest.mark.any_device


def over_all_alignments(logits, labels, blank):
    """One sequence's loss and gradient, from every path through its (T, V) logits."""
    frames, classes = logits.shape
    softmax = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    total, visits = 0.0, np.zeros_like(logits)
    for path in itertools.product(range(classes), repeat=frames):
        if [v for v, _ in itertools.groupby(path) if v != blank] == labels:
            weight = softmax[range(frames), path].prod()
            total += weight
            visits[range(frames), path] += weight
    return (-np.log(total), softmax - visits / total) if total > 0 else (np.inf, 0)


def long_problem(frames, labels, spread=1):
    rng = np.random.default_rng(frames)
    logits = spread * rng.standard_normal((frames, 2, 29), np.float32)
    return logits, rng.integers(1, 29, (2, labels))


@any_device
@given(rngs, st.integers(0, 5), st.integers(2, 4), st.booleans())
def test_against_the_sum_over_all_alignments(rng, frames, classes, padded):
    blank = int(rng.integers(classes))
    logits = 2 * rng.standard_normal((frames, 3, classes))
    logits[..., 1:][rng.random((frames, 3, classes - 1)) < 0.1] = -np.inf
    lengths, label_lengths = rng.integers(frames // 2, frames + 1, 3), rng.integers(0, 4, 3)
    labels = [((blank + rng.integers(1, classes, n)) % classes).tolist() for n in label_lengths]
    losses, gradient = np.zeros(3), np.zeros_like(logits)
    for n, length in enumerate(lengths):
        losses[n], gradient[:length, n] = over_all_alignments(logits[:length, n], labels[n], blank)
        logits[length:, n] = np.nan

    arguments = logits, labels, lengths
    if padded:
        matrix = np.array([row + [-7] * (4 - len(row)) for row in labels], np.int8)
        arguments = logits, matrix, lengths, label_lengths
    loss, both_gradient = co.ctc_loss_and_grad(*arguments, blank=blank)
    assert_allclose(loss, losses, atol=1e-13, rtol=1e-13)
    assert_allclose(both_gradient, gradient, atol=1e-13)
    assert_array_equal(co.ctc_loss(*arguments, blank=blank), loss)
    gy = rng.standard_normal(3)
    scaled = co.ctc_loss_backward(gy, *arguments, blank=blank)
    assert_allclose(scaled, gy[:, None] * gradient, atol=1e-13)


@any_device
def test_no_alignment_fits():
    logits = np.zeros((2, 1, 3), np.float32)
    loss, gradient = co.ctc_loss_and_grad(logits, [[1, 1]])
    assert loss.tolist() == [np.inf] and not gradient.any()
    assert not co.ctc_loss_backward(np.array([np.inf], np.float32), logits, [[1, 1]]).any()


@any_device
def test_a_bad_frame_touches_only_its_own_sequence():
    logits = np.zeros((3, 3, 2), np.float32)
    logits[1, 0], logits[1, 1, 0] = -np.inf, np.nan
    loss, gradient = co.ctc_loss_and_grad(logits, [[1]] * 3)
    assert_allclose(loss, [np.inf, np.nan, -np.log(6 / 8)], 1e-6)
    assert not gradient[:, 0].any() and np.isnan(gradient[:, 1]).all()
    assert np.isfinite(gradient[:, 2]).all()


@any_device
@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e30, np.finfo(np.float32).min])
def test_a_huge_negative_logit_masks_a_class(mask):
    logits, labels = long_problem(30, 5)
    logits[::3, :, labels[0, 0]] = -np.inf
    masked = np.maximum(logits, np.float32(mask))
    for actual, expected in zip(
        *(co.ctc_loss_and_grad(a, labels) for a in (masked, logits)), strict=True
    ):
        assert_allclose(actual, expected, 1e-6, 1e-6)
    # Here every path goes through the mask.
    loss, gradient = co.ctc_loss_and_grad(np.array([[[0, mask]]], np.float32), [[1]])
    assert_allclose(loss, [-mask], 1e-6)
    assert_allclose(gradient, [[[1, -1]]], 1e-6)


@any_device
@pytest.mark.parametrize(("labels", "spread"), [(80, 1), (400, 10)])
def test_float32_holds_over_2000_frames(labels, spread):
    logits, labels = long_problem(2000, labels, spread)
    loss, gradient = co.ctc_loss_and_grad(logits, labels)
    exact_loss, exact_gradient = co.ctc_loss_and_grad(logits.astype(np.float64), labels)
    assert loss.dtype == gradient.dtype == np.float32
    assert_allclose(loss, exact_loss, 1e-6)
    assert_allclose(gradient, exact_gradient, 0, 1e-4 * abs(exact_gradient).max())


@pytest.mark.parametrize(("frames", "labels"), [(50, 12), (2000, 300)])
def test_against_pytorch(frames, labels):
    torch = pytest.importorskip("torch")
    logits, labels = long_problem(frames, labels, 3)
    lengths = [frames, frames - 9], [labels.shape[1] - 3, labels.shape[1]]
    leaf = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    losses = torch.nn.CTCLoss(reduction="none")(leaf.log_softmax(2), torch.tensor(labels), *lengths)
    losses.sum().backward()
    loss, gradient = co.ctc_loss_and_grad(logits, labels, *lengths)
    assert_allclose(loss, losses.detach(), 1e-6)
    assert_allclose(gradient, leaf.grad, 0, 1e-5)


@any_device
@pytest.mark.parametrize(
    ("arguments", "blank", "error", "message"),
    [
        (([[1], [3]],), 0, ValueError, r"labels\[1\]\[0\] is 3"),
        (([[1, -1], []],), 0, ValueError, r"labels\[0\]\[1\] is -1"),
        (([[1], [2]],), 2, ValueError, "not the blank, 2"),
        ((np.full((2, 1), 2**64 - 1, np.uint64),), 0, ValueError, r"labels\[0\]\[0\]"),
        (([[1], [1]],), 3, ValueError, "blank.*got 3"),
        (([[1.0], [1.0]],), 0, TypeError, r"labels\[0\] must hold integers"),
        (([[1]],), 0, co.ShapeError, "2 sequences"),
        (([1, 2],), 0, co.ShapeError, "2 sequences"),
        ((np.ones(2, int),), 0, co.ShapeError, r"labels has shape \(2,\)"),
        (([[1], [1]], [4, 5]), 0, co.ShapeError, r"input_lengths\[1\] is 5"),
        (([[1], [1]], [4]), 0, co.ShapeError, r"input_lengths has shape \(1,\)"),
        (([[1], [1]], None, [-1, 1]), 0, co.ShapeError, r"label_lengths\[0\] is -1"),
        (([[1], [1, 2]], None, [2, 2]), 0, co.ShapeError, r"label_lengths\[0\] is 2"),
    ],
)
def test_bad_labels_and_lengths(arguments, blank, error, message):
    out = np.zeros(2)
    with pytest.raises(error, match=message):
        co.ctc_loss(np.zeros((4, 2, 3)), *arguments, blank=blank, out=out)
    assert not out.any()


@any_device
def test_logits_without_a_batch_axis():
    with pytest.raises(co.ShapeError, match=r"logits\[:, None\]"):
        co.ctc_loss(np.zeros((4, 3)), [[1]])
