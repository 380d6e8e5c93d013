"""Running a plan for a public function: what conv, deconv and linear have in common."""

from typing import Any, NamedTuple, TypeAlias

from ._activations import NO_ACTIVATION, as_activation, times_derivative
from ._arguments import as_choice, cached, check_shape, show
from ._complex import ComplexPasses
from ._cpu import remember
from ._devices import DASK, HOST, Device
from ._dtypes import DType, is_complex, is_double, is_float, result_type
from ._layout import is_channels_last
from ._operands import as_float
from ._plans import ADD, STORE, Epilogue, Plan
from ._results import as_accumulate, as_outs, check_disjoint, deliver, lazily, target
from ._types import Array, Result

ALL_GRADIENTS = ("x", "w", "b")

# A public function's arguments, as `repeat` of csrc/bindings/shortcuts.h takes them.
Call: TypeAlias = tuple[Any, ...] | None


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


def _promote(
    device: Device, plan: Plan, activation: Any, *arrays: Array
) -> tuple[Any, list[Array]]:
    """The passes for operands that are not all floats, and those operands without integers."""
    passes: Any = plan
    if any(array is not None and is_complex(array.dtype) for array in arrays):
        if activation is not None:
            raise TypeError(f"complex operands take no activation, got {show(activation)}")
        passes = ComplexPasses(plan)
    return passes, [as_float(device, array, plan.arithmetic) for array in arrays]


def _finish(
    device: Device, plan: Plan, which: int, epilogue: Epilogue, written: Array, out: Any, call: Call
) -> Array:
    """Deliver the result of the plan's pass number `which`, and leave a shortcut to the next."""
    if device is HOST and call and plan.primitives:
        remember(call, plan.primitives[which], plan.problem, *epilogue[2:], written)
    return deliver(device, written, out)


def forward(
    device: Device,
    plan: Plan,
    x: Array,
    w: Array,
    b: Array,
    activation: Any,
    out: Any,
    call: Call = None,
) -> Array:
    fused = NO_ACTIVATION if activation is None else as_activation(activation)
    if b is not None and b.shape != plan.b_shape:
        check_shape("b", b.shape, plan.b_shape)
    passes, dtype = plan, x.dtype
    if not (plan.all_floats and (b is None or is_float(b.dtype))):
        passes, (x, w, b) = _promote(device, plan, activation, x, w, b)
        dtype = result_type(dtype, plan.arithmetic, passes is not plan)
    if device is DASK:
        return lazily(out).forward(plan, x, w, b, activation, dtype)
    channels_last = plan.has_spatial_axes and is_channels_last(x)
    y = target(device, out, plan.y_shape, dtype, channels_last, (x, w, b))
    epilogue = b, None, fused, False
    passes.forward(device, x, w, y, epilogue)
    return _finish(device, plan, 0, epilogue, y, out, call)


def backward_input(
    device: Device, plan: Plan, gy: Array, w: Array, out: Any, accumulate: Any, call: Call = None
) -> Array:
    accumulate = as_accumulate(accumulate, out)
    check_shape("gy", gy.shape, plan.y_shape)
    passes, dtype = plan, gy.dtype
    if not plan.all_floats:
        passes, (gy, w) = _promote(device, plan, None, gy, w)
        dtype = result_type(dtype, plan.arithmetic, passes is not plan)
    if device is DASK:
        return lazily(out).backward_input(plan, gy, w, dtype)
    gx = target(device, out, plan.x_shape, dtype, is_channels_last(gy), (gy, w), accumulate)
    epilogue = ADD if accumulate else STORE
    passes.backward_input(device, gy, w, gx, epilogue)
    return _finish(device, plan, 1, epilogue, gx, out, call)


def weight_gradient_types(gy: Array, x: Array, dtype: DType | None) -> tuple[DType, ...]:
    """The dtypes to plan a weight gradient with. `dtype` can widen the arithmetic, never narrow."""
    if dtype is None or not is_double(dtype):
        return gy.dtype, x.dtype
    return gy.dtype, x.dtype, dtype


def backward_weight(
    device: Device,
    plan: Plan,
    gy: Array,
    x: Array,
    dtype: DType | None,
    out: Any,
    accumulate: Any,
    call: Call = None,
) -> Array:
    accumulate = as_accumulate(accumulate, out)
    check_shape("gy", gy.shape, plan.y_shape)
    passes: Any = plan
    natural = gy.dtype
    if not plan.all_floats:
        passes, (gy, x) = _promote(device, plan, None, gy, x)
        natural = result_type(natural, plan.arithmetic, passes is not plan)
    if dtype is None:
        dtype = natural
    elif is_complex(dtype):
        passes = ComplexPasses(plan)
    if device is DASK:
        return lazily(out).backward_weight(plan, gy, x, dtype)
    gw = target(device, out, plan.w_shape, dtype, False, (gy, x), accumulate)
    passes.backward_weight(device, gy, x, gw, accumulate)
    return _finish(device, plan, 2, ADD if accumulate else STORE, gw, out, call)


@cached
def as_wrt(wrt: Any) -> tuple[bool, ...]:
    """Whether each of the three gradients is wanted."""
    if isinstance(wrt, str):
        wrt = (wrt,)
    if not isinstance(wrt, (tuple, list, set, frozenset)):
        raise TypeError(f"wrt must be a tuple of names from {ALL_GRADIENTS}, got {show(wrt)}")
    names = {as_choice("each name in wrt", name, ALL_GRADIENTS) for name in wrt}
    return tuple(name in names for name in ALL_GRADIENTS)


def backward(
    device: Device,
    plan: Plan,
    gy: Array,
    x: Array,
    w: Array,
    activation: Any,
    y: Array,
    wrt: Any,
    out: Any,
    accumulate: Any,
) -> Gradients:
    wanted = want_x, want_w, want_b = (True, True, True) if wrt is ALL_GRADIENTS else as_wrt(wrt)
    accumulate = as_accumulate(accumulate, out)
    check_shape("gy", gy.shape, plan.y_shape)
    if y is not None:
        check_shape("y", y.shape, plan.y_shape)
    out_x = out_w = out_b = None
    if out is not None:
        outs = out_x, out_w, out_b = as_outs(out, 3)
        for i, name in enumerate(ALL_GRADIENTS):
            if outs[i] is not None and not wanted[i]:
                raise ValueError(f"out[{i}] is given, but wrt={show(wrt)} leaves out {name!r}")
    if activation is not None:
        fused = as_activation(activation)
        if y is None:
            raise ValueError(f"activation={activation!r} needs y, the forward function's result")
    passes = plan
    if not (plan.all_floats and (y is None or is_float(y.dtype))):
        passes, (gy, x, w, y) = _promote(device, plan, activation, gy, x, w, y)

    gx = gw = gb = None
    inputs = (gy, x, w)  # y has been read by the time that anything is written
    if want_x:
        last = plan.has_spatial_axes and is_channels_last(gy)
        gx = target(device, out_x, plan.x_shape, x.dtype, last, inputs, accumulate, "out[0]")
    if want_w:
        gw = target(device, out_w, plan.w_shape, w.dtype, False, inputs, accumulate, "out[1]")
    if want_b:
        dtype = w.dtype
        if passes is not plan and is_complex(getattr(out_b, "dtype", dtype)):
            dtype = result_type(dtype, plan.arithmetic, True)  # a complex bias with real weights
        gb = target(device, out_b, plan.b_shape, dtype, False, inputs, accumulate, "out[2]")
    if out is not None:
        check_disjoint(device, outs)

    if activation is not None:
        gy = times_derivative(device, plan.arithmetic, fused, gy, y)
    if want_x:
        passes.backward_input(device, gy, w, gx, ADD if accumulate and out_x is not None else STORE)
    if want_w:
        passes.backward_weight(device, gy, x, gw, accumulate and out_w is not None)
    if want_b:
        passes.backward_bias(device, gy, gb, accumulate and out_b is not None)
    if out is None:
        return Gradients(gx, gw, gb)
    return Gradients(
        deliver(device, gx, out_x), deliver(device, gw, out_w), deliver(device, gb, out_b)
    )
