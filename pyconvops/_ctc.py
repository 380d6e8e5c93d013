"""Connectionist temporal classification: the loss and its gradient."""

from typing import SupportsIndex

from ._arguments import check_shape
from ._ctc_labels import resolve_labels
from ._dtypes import arithmetic_code, arithmetic_type, result_type
from ._operands import as_float, gather
from ._results import as_accumulate, deliver, target
from ._types import Array, Result


def ctc_loss(
    logits: Array,
    labels: Array,
    input_lengths: Array | None = None,
    label_lengths: Array | None = None,
    *,
    blank: SupportsIndex = 0,
    out: Array | None = None,
) -> Result:
    """The negative log-likelihood of each sequence's labels, over all their alignments.

    Parameters
    ----------
    logits : array of shape (T, N, V)
        Scores of V classes in each of T frames. The softmax is taken here, so log-probabilities
        serve too. A score may be ``-inf``.
    labels : integer array of shape (N, L), or a list of N sequences
        What each sequence spells, without blanks. Labels and lengths may be on the host or a GPU,
        wherever the logits are.
    input_lengths, label_lengths : integer arrays of shape (N,), optional
        How many frames and labels of each sequence count. By default all do.
    blank : int
        The class that spells nothing.
    out : array, optional
        Where the result goes.

    Returns
    -------
    array of shape (N,)
        With the dtype of `logits`. It is ``inf`` where no alignment fits.

    Examples
    --------
    Of the four equally likely paths through two frames, three spell "1" and one spells nothing.

    >>> np.exp(-co.ctc_loss(np.zeros((2, 3, 2)), [[1], [], [1, 1]]))
    array([0.75, 0.25, 0.  ])
    """
    device, (logits,) = gather("logits", logits)
    spelling = resolve_labels(device, logits.shape, labels, input_lengths, label_lengths, blank)
    arithmetic = arithmetic_type(logits.dtype)
    logits = as_float(device, logits, arithmetic)
    loss = target(device, out, logits.shape[1:2], logits.dtype, False, (logits,))
    device.kernels.ctc((arithmetic_code(arithmetic), *spelling), logits, None, loss, None, False)
    return deliver(device, loss, out)


def ctc_loss_and_grad(
    logits: Array,
    labels: Array,
    input_lengths: Array | None = None,
    label_lengths: Array | None = None,
    *,
    blank: SupportsIndex = 0,
) -> tuple[Result, Result]:
    """`ctc_loss`, and the gradient of its sum, in one pass.

    Parameters
    ----------
    logits, labels, input_lengths, label_lengths, blank
        As for `ctc_loss`.

    Returns
    -------
    loss : array of shape (N,)
    gradient : array of shape (T, N, V)
        Zero past a sequence's length, and for a sequence whose loss is infinite.

    Examples
    --------
    >>> loss, gradient = co.ctc_loss_and_grad(np.zeros((1, 1, 2)), [[1]])
    >>> gradient
    array([[[ 0.5, -0.5]]])
    """
    device, (logits,) = gather("logits", logits)
    spelling = resolve_labels(device, logits.shape, labels, input_lengths, label_lengths, blank)
    arithmetic = arithmetic_type(logits.dtype)
    logits = as_float(device, logits, arithmetic)
    loss = device.empty(logits.shape[1:2], logits.dtype)
    gradient = device.empty(logits.shape, logits.dtype)
    problem = arithmetic_code(arithmetic), *spelling
    device.kernels.ctc(problem, logits, None, loss, gradient, False)
    return loss, gradient


def ctc_loss_backward(
    gy: Array,
    logits: Array,
    labels: Array,
    input_lengths: Array | None = None,
    label_lengths: Array | None = None,
    *,
    blank: SupportsIndex = 0,
    out: Array | None = None,
    accumulate: bool = False,
) -> Result:
    """The gradient of `ctc_loss` in the logits.

    Parameters
    ----------
    gy : array of shape (N,)
        The gradient of each sequence's loss.
    logits, labels, input_lengths, label_lengths, blank
        As given to `ctc_loss`.
    out : array, optional
        Where the gradient goes.
    accumulate : bool
        Add to `out`.

    Returns
    -------
    array of shape (T, N, V)
        Zero past a sequence's length, and for a sequence whose loss is infinite.

    Examples
    --------
    >>> co.ctc_loss_backward([4.0], np.zeros((1, 1, 2)), [[1]])
    array([[[ 2., -2.]]])
    """
    device, (gy, logits) = gather("gy logits", gy, logits)
    accumulate = as_accumulate(accumulate, out)
    spelling = resolve_labels(device, logits.shape, labels, input_lengths, label_lengths, blank)
    check_shape("gy", gy.shape, logits.shape[1:2])
    arithmetic = arithmetic_type(gy.dtype, logits.dtype)
    dtype = result_type(logits.dtype, arithmetic)
    gradient = target(device, out, logits.shape, dtype, False, (gy, logits), accumulate)
    gy, logits = as_float(device, gy, arithmetic), as_float(device, logits, arithmetic)
    problem = arithmetic_code(arithmetic), *spelling
    device.kernels.ctc(problem, logits, gy, None, gradient, accumulate)
    return deliver(device, gradient, out)
