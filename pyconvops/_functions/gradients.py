"""All three gradients of a layer in one call: what the `*_backward` functions have in common."""

from typing import Any, NamedTuple

from .._arrays.results import as_outs
from .._base.activations import NO_ACTIVATION, as_activation
from .._base.arguments import as_choice, check_shape, show
from .._base.dtypes import DType, is_complex, result_type
from .._base.types import Result
from .._ops.layers.layer import Layer
from .._ops.layers.passes import bias_gradient, input_gradient, through_activation, weight_gradient
from .._ops.layers.terms import as_floats, for_operands
from .._ops.nodes import Node, trace_terms

ALL_GRADIENTS = ("x", "w", "b")


class Gradients(NamedTuple):
    """The gradients of a layer's data, weights and bias, with None for those not asked for.

    Examples
    --------
    >>> co.linear_backward([[1.0]], [[2.0, 3.0]], [[4.0, 5.0]], wrt=("w", "b"))
    Gradients(x=None, w=array([[2., 3.]]), b=array([1.]))
    """

    x: Result
    w: Result
    b: Result


Gradients.__module__ = "pyconvops"


def gradients(
    layer: Layer, gy: Node, x: Node, w: Node, *, activation: Any, y: Node | None, wrt: Any, out: Any
) -> Gradients:
    """The terms of those that `wrt` names. They have the dtypes of x, w and w."""
    outs = as_outs(out, len(ALL_GRADIENTS))
    wanted = _wanted(wrt, outs)
    check_shape("gy", gy.shape, layer.y_shape)
    if y is not None:
        check_shape("y", y.shape, layer.y_shape)
    fused = as_activation(activation)
    if fused.needs_input:
        raise ValueError(
            f"the derivative of activation={activation!r} does not follow from y; use "
            "pyconvops.autograd, which keeps the activation's input"
        )
    if fused != NO_ACTIVATION and y is None:
        raise ValueError(f"activation={activation!r} needs y, the forward function's result")

    layer = for_operands(layer, activation, gy, x, w, y)
    is_last = layer.has_spatial_axes and gy.spec.is_channels_last
    gy, x, w = trace_terms(as_floats(layer, gy, x, w))
    upstream: Any = gy
    if fused != NO_ACTIVATION:
        upstream = through_activation(layer, fused, gy, *as_floats(layer, y))
        upstream = upstream.in_order(gy.spec.is_channels_last)
    gx = input_gradient(layer, upstream, x, w, x.dtype).in_order(is_last)
    gw = weight_gradient(layer, upstream, x, w, w.dtype)
    gb = bias_gradient(layer, upstream, _bias_type(layer, w.dtype, outs[2]))
    terms = zip(ALL_GRADIENTS, (gx, gw, gb), strict=True)
    return Gradients._make(term if name in wanted else None for name, term in terms)


def _wanted(wrt: Any, outs: tuple[Any, ...]) -> set[str]:
    names = (wrt,) if isinstance(wrt, str) else wrt
    if not isinstance(names, (tuple, list, set, frozenset)):
        raise TypeError(f"wrt must be a tuple of names from {ALL_GRADIENTS}, got {show(wrt)}")
    wanted = {as_choice("each name in wrt", name, ALL_GRADIENTS) for name in names}
    for i, name in enumerate(ALL_GRADIENTS):
        if outs[i] is not None and name not in wanted:
            raise ValueError(f"out[{i}] is given, but wrt={show(wrt)} leaves out {name!r}")
    return wanted


def _bias_type(layer: Layer, w_type: DType, out: Any) -> DType:
    """A complex `out` stands for a complex bias, which real weights may have."""
    if layer.is_complex and is_complex(getattr(out, "dtype", w_type)):
        return result_type(w_type, layer.arithmetic, complex_result=True)
    return w_type
