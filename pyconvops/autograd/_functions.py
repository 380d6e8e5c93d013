"""The array functions, on Variables."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import accumulate
from typing import Any, SupportsIndex

from .._activations import as_activation
from .._arguments import as_bool, as_choice, as_int, show
from .._conv_plans import plan_conv, plan_deconv
from .._dtypes import FLOAT32, FLOAT64, DType, arithmetic_type, is_complex, is_integer, result_type
from .._errors import ShapeError
from .._linear_plans import plan_linear
from .._log_weights import LogWeights
from .._plans import Plan
from .._types import ActivationLike, Array, IntsLike, PaddingLike
from . import _ops
from ._ops.base import check_real
from ._variable import Variable, apply, as_axes, as_variable, is_traced


def _as_float(x: Variable, arithmetic: DType) -> Variable:
    return apply(_ops.Cast(arithmetic), x) if is_integer(x.dtype) else x


def _layer(
    name: str, plan: Plan, x: Variable, w: Variable, b: Any, activation: Any, masked: bool = False
) -> Variable:
    operands = [x, w] if b is None else [x, w, as_variable("b", b)]
    fused = as_activation(activation)
    if plan.problem.log_quantize:
        check_real(name, *(operand._spec for operand in operands))
    any_complex = any(is_complex(operand.dtype) for operand in operands)
    if any_complex and activation is not None:
        raise TypeError(f"complex operands take no activation, got {show(activation)}")
    op = _ops.Forward(
        _ops.Layer.of(name, plan, any_complex, masked),
        result_type(x._spec.dtype, plan.arithmetic, any_complex),
        has_bias=b is not None,
        activation=fused,
    )
    return apply(op, *(_as_float(operand, plan.arithmetic) for operand in operands))


def conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    cover_all: bool = False,
    padding_mode: str = "zeros",
    activation: ActivationLike = None,
    algorithm: str = "auto",
) -> Variable:
    """`pyconvops.conv`, with gradients.

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> w = ag.Variable(np.ones((1, 1, 2)))
    >>> ag.conv([[[1.0, 2.0, 3.0]]], w).sum().backward()
    >>> w.grad
    array([[[3., 5.]]])
    """
    x, w = as_variable("x", x), as_variable("w", w)
    options = stride, padding, dilation, groups, cover_all, padding_mode
    plan = plan_conv((x._spec.dtype, w._spec.dtype), algorithm, x.shape, w.shape, options)
    return _layer("conv", plan, x, w, b, activation)


def deconv(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    stride: IntsLike = 1,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    groups: SupportsIndex = 1,
    output_padding: IntsLike = 0,
    output_size: IntsLike | None = None,
    activation: ActivationLike = None,
    algorithm: str = "auto",
) -> Variable:
    """`pyconvops.deconv`, with gradients."""
    x, w = as_variable("x", x), as_variable("w", w)
    options = stride, padding, dilation, groups, output_padding, output_size
    plan = plan_deconv((x._spec.dtype, w._spec.dtype), algorithm, x.shape, w.shape, options)
    return _layer("deconv", plan, x, w, b, activation)


def linear(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    batch_axes: SupportsIndex | None = None,
    activation: ActivationLike = None,
) -> Variable:
    """`pyconvops.linear`, with gradients."""
    x, w = as_variable("x", x), as_variable("w", w)
    plan = plan_linear((x._spec.dtype, w._spec.dtype), x.shape, w.shape, batch_axes)
    return _layer("linear", plan, x, w, b, activation)


def quantized_linear(
    x: Array,
    w: Array | LogWeights,
    b: Array | None = None,
    *,
    batch_axes: SupportsIndex | None = None,
    activation: ActivationLike = None,
    mask_saturated: bool = False,
) -> Variable:
    """`pyconvops.quantized_linear`, with the gradients of `quantized_linear_backward`.

    Set `mask_saturated` for training. `LogWeights` are constants. There is no second derivative.
    """
    x, masked = as_variable("x", x), as_bool("mask_saturated", mask_saturated)
    if not isinstance(w, LogWeights):
        w = as_variable("w", w)
        plan = plan_linear((x._spec.dtype, w._spec.dtype), x.shape, w.shape, batch_axes, True)
        return _layer("quantized_linear", plan, x, w, b, activation, masked)
    operands = [x] if b is None else [x, as_variable("b", b)]
    check_real("quantized_linear", *(operand._spec for operand in operands))
    plan = plan_linear((x._spec.dtype, FLOAT32), x.shape, w.shape, batch_axes, True)
    layer = _ops.Layer.of("quantized_linear", plan, mask_saturated=masked)
    op = _ops.PackedLinear(layer, w, as_activation(activation))
    return apply(op, *(_as_float(operand, plan.arithmetic) for operand in operands))


def log_quantize(
    x: Array, *, max_exponent: SupportsIndex = 0, min_exponent: SupportsIndex | None = None
) -> Variable:
    """`pyconvops.log_quantize`, with the straight-through gradient and no second derivative."""
    least = None if min_exponent is None else as_int("min_exponent", min_exponent)
    return apply(_ops.LogQuantize(as_int("max_exponent", max_exponent), least), as_variable("x", x))


def _rearrange(name: str, x: Any, r: Any, order: Any) -> Variable:
    op = _ops.Rearrange(name, as_int("r", r, 1), as_choice("order", order, ("dcr", "crd")))
    return apply(op, as_variable("x", x))


def space2depth(x: Array, r: SupportsIndex, *, order: str = "dcr") -> Variable:
    """`pyconvops.space2depth`, with gradients."""
    return _rearrange("space2depth", x, r, order)


def depth2space(x: Array, r: SupportsIndex, *, order: str = "dcr") -> Variable:
    """`pyconvops.depth2space`, with gradients."""
    return _rearrange("depth2space", x, r, order)


def max_pool(
    x: Array,
    kernel_size: IntsLike,
    *,
    stride: IntsLike | None = None,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    ceil_mode: bool = False,
) -> Variable:
    """`pyconvops.max_pool`, with gradients."""
    x = as_variable("x", x)
    pooling = _ops.Pooling.of(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    return apply(_ops.MaxPool(pooling), x)


def avg_pool(
    x: Array,
    kernel_size: IntsLike,
    *,
    stride: IntsLike | None = None,
    padding: PaddingLike = 0,
    dilation: IntsLike = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Variable:
    """`pyconvops.avg_pool`, with gradients."""
    x = as_variable("x", x)
    geometry = kernel_size, stride, padding, dilation, ceil_mode
    counts = as_bool("count_include_pad", count_include_pad)
    op = _ops.AvgPool(_ops.Pooling.of(x.shape, *geometry, count_padding=counts))
    return apply(op, _as_float(x, FLOAT64))


def ctc_loss(
    logits: Array,
    labels: Array,
    input_lengths: Array | None = None,
    label_lengths: Array | None = None,
    *,
    blank: SupportsIndex = 0,
) -> Variable:
    """`pyconvops.ctc_loss`, with the gradient of the logits and no second derivative."""
    given = {"labels": labels, "input_lengths": input_lengths, "label_lengths": label_lengths}
    traced = {name: value for name, value in given.items() if is_traced(value)}
    options = {
        name: value.data if isinstance(value, Variable) else value
        for name, value in given.items()
        if name not in traced
    }
    options["blank"] = blank
    if traced or is_traced(logits):  # a plan reads the options later, when they may have changed
        options = deepcopy(options)
    op = _ops.CtcLoss(options, tuple(traced))
    return apply(op, as_variable("logits", logits), *traced.values())


def softmax_cross_entropy(logits: Array, labels: Array) -> Variable:
    """The mean over the batch of ``-log softmax(logits)[label]``.

    Parameters
    ----------
    logits : array of shape (N, V)
    labels : integer array of shape (N,)
        Each is from 0 to V - 1.

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> round(float(ag.softmax_cross_entropy([[0.0, 0.0]], [1])), 4)
    0.6931
    """
    operands = as_variable("logits", logits), as_variable("labels", labels)
    return apply(_ops.SoftmaxCrossEntropy(), *operands)


def concatenate(xs: Sequence[Array], axis: SupportsIndex = 0) -> Variable:
    """Join Variables and arrays along an axis, as `numpy.concatenate` does.

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> ag.concatenate([ag.Variable([1.0]), [2.0, 3.0]])
    Variable(array([1., 2., 3.]))
    """
    parts = [as_variable(f"xs[{i}]", x) for i, x in enumerate(xs)]
    if not parts:
        raise ShapeError("xs must hold at least one array")
    shapes = [part.shape for part in parts]
    (along,) = as_axes("axis", [axis], shapes[0])
    if len({(len(shape), shape[:along], shape[along + 1 :]) for shape in shapes}) > 1:
        raise ShapeError(f"the shapes in xs may differ only along axis {along}, got {show(shapes)}")
    bounds = (0, *accumulate(shape[along] for shape in shapes))
    return apply(_ops.Concatenate(along, bounds), *parts)


def _activate(x: Any, activation: ActivationLike) -> Variable:
    op, x = _ops.Activate(as_activation(activation)), as_variable("x", x)
    return apply(op, _as_float(x, arithmetic_type(x.dtype)))


def relu(x: Array) -> Variable:
    """``max(x, 0)``. The derivative at 0 is 0."""
    return _activate(x, "relu")


def relu6(x: Array) -> Variable:
    """``min(max(x, 0), 6)``. The derivative at 0 and at 6 is 0."""
    return _activate(x, "relu6")


def leaky_relu(x: Array, slope: float = 0.01) -> Variable:
    """`x` where it is positive, and ``slope * x`` elsewhere. The derivative at 0 is `slope`."""
    return _activate(x, ("leaky_relu", slope))


def sigmoid(x: Array) -> Variable:
    """``1 / (1 + exp(-x))``."""
    return _activate(x, "sigmoid")


def tanh(x: Array) -> Variable:
    """The hyperbolic tangent."""
    return _activate(x, "tanh")
