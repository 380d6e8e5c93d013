"""The fully connected layer on powers of two, and its gradients."""

from collections.abc import Collection, Sequence
from typing import Any, SupportsIndex

from .._base.types import ActivationLike, Array, Result
from .._ops.layers import terms
from .._ops.layers.linear import linear_layer, quantized
from .._ops.layers.packed import packed_linear
from .._ops.quantize import CodeFormat
from .dispatch import array_function
from .gradients import ALL_GRADIENTS, Gradients, gradients
from .log_weights import LogWeights


def quantized_linear(
    x: Array,
    w: Array | LogWeights,
    b: Array | None = None,
    *,
    batch_axes: SupportsIndex | None = None,
    activation: ActivationLike = None,
    out: Array | None = None,
) -> Result:
    """Compute ``q(x) @ q(w).T + b``, where `q` is `log_quantize`.

    Parameters
    ----------
    x : array
        The data.
    w : array of shape (M, K), or LogWeights
        The weights. Packed ones are read as they are, and count as float32.
    b, batch_axes, activation, out
        As for `linear`. The bias is not quantized.

    Returns
    -------
    array of shape (*kept, M)
        With the dtype of `x`, in C order.

    Examples
    --------
    >>> co.quantized_linear([[0.3, 3.0]], [[0.9, -0.6]])
    array([[-0.25]])
    """
    if isinstance(w, LogWeights):
        return _on_codes(x, w._codes, tuple(w._format), batch_axes, activation, b, out=out)
    return _on_floats(x, w, batch_axes, activation, b, out=out)


def quantized_linear_backward(
    gy: Array,
    x: Array,
    w: Array | LogWeights,
    *,
    batch_axes: SupportsIndex | None = None,
    activation: ActivationLike = None,
    y: Array | None = None,
    wrt: Collection[str] = ALL_GRADIENTS,
    out: Sequence[Array | None] | None = None,
    accumulate: bool = False,
    mask_saturated: bool = False,
) -> Gradients:
    """The gradients of `quantized_linear`: ``q(gy) @ q(w)``, ``q(gy).T @ q(x)`` and ``gy.sum(0)``.

    With an activation, `gy` is first multiplied by its derivative.

    Parameters
    ----------
    gy, x, w, batch_axes, activation, y, wrt, out, accumulate
        As for `linear_backward`. Packed weights are unpacked.
    mask_saturated : bool
        Give a zero gradient to each element of `x` and `w` beyond ±1, where `q` is flat. Training
        needs this: without it, such values are pushed on without end.

    Returns
    -------
    Gradients
        The first has the shape of `x`.

    Examples
    --------
    >>> co.quantized_linear_backward([[0.6]], [[0.3, 3.0]], [[0.9, -0.6]], mask_saturated=True)
    Gradients(x=array([[0.5, 0. ]]), w=array([[0.125, 0.5  ]]), b=array([0.6]))
    """
    if isinstance(w, LogWeights):
        w = w.unpack()
    return _backward(
        gy, x, w, batch_axes, activation, wrt, mask_saturated, y, out=out, accumulate=accumulate
    )


# LogWeights are no array, so the public functions take them apart before these see the call.


@array_function("x", "w", "b")
def _on_floats(
    x: Array, w: Array, batch_axes: Any, activation: Any, b: Array = None, *, out: Array
) -> Result:
    layer = quantized(linear_layer((x.dtype, w.dtype), x.shape, w.shape, batch_axes))
    return terms.forward(layer, x, w, b, activation)


@array_function("x", "w", "b")
def _on_codes(
    x: Array,
    w: Array,
    code_format: Any,
    batch_axes: Any,
    activation: Any,
    b: Array = None,
    *,
    out: Array,
) -> Result:
    return packed_linear(x, w, b, CodeFormat(*code_format), batch_axes, activation)


@array_function("gy", "x", "w", "y")
def _backward(
    gy: Array,
    x: Array,
    w: Array,
    batch_axes: Any,
    activation: Any,
    wrt: Any,
    mask_saturated: Any,
    y: Array = None,
    *,
    out: Any,
    accumulate: Any,
) -> Gradients:
    linear = linear_layer((gy.dtype, x.dtype, w.dtype), x.shape, w.shape, batch_axes)
    layer = quantized(linear, mask_saturated)
    return gradients(layer, gy, x, w, activation=activation, y=y, wrt=wrt, out=out)
