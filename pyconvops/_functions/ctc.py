"""Connectionist temporal classification: the loss and its gradient."""

from typing import SupportsIndex

from .._base.dtypes import FLOAT64, arithmetic_type
from .._base.types import Array, Result
from .._ops.copies import as_float
from .._ops.ctc import CtcLoss, CtcLossAndGrad, CtcLossBackward, Spelling
from .dispatch import array_function


@array_function("logits", repeatable=False)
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
    spelling = Spelling.of(labels, input_lengths, label_lengths, blank)
    return CtcLoss(spelling)(as_float(logits, FLOAT64))


@array_function("logits", repeatable=False)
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
    spelling = Spelling.of(labels, input_lengths, label_lengths, blank)
    loss, gradient = CtcLossAndGrad(spelling).each(as_float(logits, FLOAT64))
    return loss, gradient


@array_function("gy", "logits", repeatable=False)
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
    spelling = Spelling.of(labels, input_lengths, label_lengths, blank)
    arithmetic = arithmetic_type(gy.dtype, logits.dtype)
    return CtcLossBackward(spelling)(as_float(gy, arithmetic), as_float(logits, arithmetic))
