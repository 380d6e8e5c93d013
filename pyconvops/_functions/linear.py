"""The fully connected layer and its gradients."""

from collections.abc import Collection, Sequence
from typing import SupportsIndex

from .._arrays.operands import real_or_complex_dtype
from .._base.types import ActivationLike, Array, Result
from .._ops.layers import terms
from .._ops.layers.linear import linear_layer
from .dispatch import array_function
from .gradients import ALL_GRADIENTS, Gradients, gradients


@array_function("x", "w", "b", dtypes=real_or_complex_dtype, lazy=["x"])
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
    layer = linear_layer((x.dtype, w.dtype), x.shape, w.shape, batch_axes)
    return terms.forward(layer, x, w, b, activation)


@array_function("gy", "x", "w", "y", dtypes=real_or_complex_dtype)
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
    layer = linear_layer((gy.dtype, x.dtype, w.dtype), x.shape, w.shape, batch_axes)
    return gradients(layer, gy, x, w, activation=activation, y=y, wrt=wrt, out=out)
