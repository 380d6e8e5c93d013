"""The fully connected layer on powers of two, and its gradients."""

from collections.abc import Collection, Sequence
from typing import Any, SupportsIndex, cast

from . import _layers
from ._activations import as_activation
from ._arguments import as_bool, check_shape
from ._devices import Device
from ._dtypes import FLOAT32, result_type
from ._layers import ALL_GRADIENTS, Gradients
from ._layout import is_channels_last
from ._linear_plans import LinearPlan, plan_linear
from ._log_weights import LogWeights
from ._operands import as_float, gather
from ._plans import ADD, STORE, Epilogue, Plan
from ._quantize import mask_saturated as zero_saturated
from ._quantize import reshaped
from ._results import deliver, target
from ._types import ActivationLike, Array, Result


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
        return _packed_linear(x, w, b, batch_axes, activation, out)
    device, (x, w, b) = gather("x w b?", x, w, b)
    plan = plan_linear((x.dtype, w.dtype), x.shape, w.shape, batch_axes, True)
    return _layers.forward(device, plan, x, w, b, activation, out)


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
    masked = as_bool("mask_saturated", mask_saturated)
    if isinstance(w, LogWeights):
        w = w.unpack()
    device, (gy, x, w, y) = gather("gy x w y?", gy, x, w, y)
    linear = plan_linear((gy.dtype, x.dtype, w.dtype), x.shape, w.shape, batch_axes, True)
    plan = cast(Plan, _MaskedPlan(linear, x, w)) if masked else linear
    return _layers.backward(device, plan, gy, x, w, activation, y, wrt, out, accumulate)


class _MaskedPlan:
    """A plan whose gradients are zero wherever these operands are saturated."""

    def __init__(self, plan: LinearPlan, x: Array, w: Array) -> None:
        self._plan, self._x, self._w = plan, x, w

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plan, name)

    def backward_input(
        self, device: Device, gy: Array, w: Array, gx: Array, epilogue: Epilogue
    ) -> None:
        accumulate = epilogue is ADD
        unmasked = self._workspace(device, gx, accumulate)
        self._plan.backward_input(device, gy, w, unmasked, STORE)
        self._mask(device, unmasked, self._x, gx, accumulate)

    def backward_weight(
        self, device: Device, gy: Array, x: Array, gw: Array, accumulate: bool
    ) -> None:
        unmasked = self._workspace(device, gw, accumulate)
        self._plan.backward_weight(device, gy, x, unmasked, False)
        self._mask(device, unmasked, self._w, gw, accumulate)

    def _workspace(self, device: Device, gradient: Array, accumulate: bool) -> Array:
        """What is already in `gradient` must not be masked, so a sum is made apart from it."""
        if not accumulate:
            return gradient
        return device.empty(gradient.shape, self._plan.arithmetic, is_channels_last(gradient))

    def _mask(
        self, device: Device, unmasked: Array, operand: Array, gradient: Array, accumulate: bool
    ) -> None:
        arithmetic = self._plan.arithmetic
        operand = as_float(device, operand, arithmetic)
        zero_saturated(device, arithmetic, unmasked, operand, gradient, 0, accumulate)


def _packed_linear(
    x: Array, w: LogWeights, b: Array, batch_axes: Any, activation: Any, out: Any
) -> Array:
    device, (x, _, b) = gather("x w b?", x, w._codes, b)
    plan = plan_linear((x.dtype, FLOAT32), x.shape, w.shape, batch_axes, True)
    fused = as_activation(activation)
    if b is not None:
        check_shape("b", b.shape, plan.b_shape)
    y = target(device, out, plan.y_shape, result_type(x.dtype, plan.arithmetic), False, (x, b))
    outputs, inputs = w.shape
    x = device.reshape(as_float(device, x, plan.arithmetic), (plan.rows, inputs))
    epilogue = as_float(device, b, plan.arithmetic), None, fused, False
    with reshaped(device, y, (plan.rows, outputs)) as view:
        device.kernels.packed_linear(plan.problem.arithmetic, x, w._description, view, epilogue)
    return deliver(device, y, out)
