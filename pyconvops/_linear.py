"""The fully connected layer and its gradients."""

from collections.abc import Collection, Sequence
from typing import SupportsIndex

from . import _layers
from ._cpu import repeat
from ._layers import ALL_GRADIENTS, Gradients
from ._linear_plans import plan_linear
from ._operands import gather
from ._types import ActivationLike, Array, Result


def linear(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    batch_axes: SupportsIndex | None = None,
    activation: ActivationLike = None,
    out: Array | None = None,
) -> Result:
    """Compute ``x @ w.T + b``.

    Parameters
    ----------
    x : array
        The data.
    w : array of shape (M, K)
        The weights.
    b : array of shape (M,), optional
        The bias.
    batch_axes : int, optional
        How many leading axes of `x` are kept; the others are flattened to length K. By default all
        but the last are kept if that has length K, and otherwise only the first.
    activation : optional
        As for `conv`.
    out : array, optional
        Where the result goes.

    Returns
    -------
    array of shape (*kept, M)
        With the dtype of `x`, in C order.

    Examples
    --------
    >>> co.linear([[1.0, 2.0]], [[3.0, 4.0], [-3.0, -4.0]], [1.0, 1.0], activation="relu")
    array([[12.,  0.]])
    """
    call = x, w, b, out, "linear", batch_axes, activation
    if (y := repeat(call)) is not None:
        return y
    device, (x, w, b) = gather("x* w b?", x, w, b, allow_complex=True)
    plan = plan_linear((x.dtype, w.dtype), x.shape, w.shape, batch_axes)
    return _layers.forward(device, plan, x, w, b, activation, out, call)


def linear_backward(
    gy: Array,
    x: Array,
    w: Array,
    *,
    batch_axes: SupportsIndex | None = None,
    activation: ActivationLike = None,
    y: Array | None = None,
    wrt: Collection[str] = ALL_GRADIENTS,
    out: Sequence[Array | None] | None = None,
    accumulate: bool = False,
) -> Gradients:
    """The gradients of `linear`'s data, weights and bias.

    Parameters
    ----------
    gy : array
        The gradient of the result.
    x, w, batch_axes
        As given to `linear`.
    activation, y, wrt, out, accumulate
        As for `conv_backward`.

    Returns
    -------
    Gradients
        The first has the shape of `x`.

    Examples
    --------
    >>> co.linear_backward([[2.0]], [[1.0, 2.0]], [[3.0, 4.0]])
    Gradients(x=array([[6., 8.]]), w=array([[2., 4.]]), b=array([2.]))
    """
    device, (gy, x, w, y) = gather("gy x w y?", gy, x, w, y, allow_complex=True)
    plan = plan_linear((gy.dtype, x.dtype, w.dtype), x.shape, w.shape, batch_axes)
    return _layers.backward(device, plan, gy, x, w, activation, y, wrt, out, accumulate)
