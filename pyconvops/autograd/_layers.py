"""The layers of a network, on Variables."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import accumulate
from typing import Any, SupportsIndex

from .._base.activations import NO_ACTIVATION
from .._base.arguments import show
from .._base.dtypes import FLOAT64, gradient_type
from .._base.errors import ShapeError
from .._base.types import ActivationLike, Array, IntsLike, PaddingLike
from .._functions.log_weights import LogWeights
from .._ops import quantize
from .._ops.activations import Activate
from .._ops.copies import as_float
from .._ops.ctc import CtcLoss, Spelling
from .._ops.layers.conv import ConvOptions, DeconvOptions, conv_layer, deconv_layer
from .._ops.layers.linear import linear_layer, quantized
from .._ops.layers.packed import PackedLinear, packed_linear
from .._ops.layers.passes import Forward
from .._ops.layers.terms import forward
from .._ops.op import Call
from .._ops.pad import Pad
from .._ops.pooling import AvgPool, MaxPool, Pooling
from .._ops.rearrange import DepthProblem, DepthToSpace, SpaceToDepth
from .._ops.resize import Resize
from .._ops.shapes import Concatenate
from .._ops.softmax import Softmax, SoftmaxCrossEntropy
from ._recorded import Recorded, as_recorded, is_traced
from ._variable import Variable, as_axes, evaluate


def _layer_operands(x: Any, w: Any, b: Any) -> tuple[Recorded, Recorded, Recorded | None]:
    return as_recorded("x", x), as_recorded("w", w), None if b is None else as_recorded("b", b)


def _evaluate_layer(call: Call) -> Variable:
    """An activation whose gradient needs its input is an op of its own, until it is compiled."""
    op = call.op
    assert isinstance(op, (Forward, PackedLinear))
    if not op.activation.needs_input:
        return evaluate(call)
    if isinstance(op, PackedLinear):
        return evaluate(
            Activate(op.activation)(replace(op, activation=NO_ACTIVATION)(*call.operands))
        )
    sums = replace(op, activation=NO_ACTIVATION, dtype=op.layer.arithmetic)
    return evaluate(Activate(op.activation, op.dtype)(sums(*call.operands)))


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
    x, w, b = _layer_operands(x, w, b)
    options = ConvOptions(stride, padding, dilation, groups, cover_all, padding_mode)
    layer = conv_layer((x.dtype, w.dtype), x.shape, w.shape, options, algorithm)
    return _evaluate_layer(forward(layer, x, w, b, activation))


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
    x, w, b = _layer_operands(x, w, b)
    options = DeconvOptions(stride, padding, dilation, groups, output_padding, output_size)
    layer = deconv_layer((x.dtype, w.dtype), x.shape, w.shape, options, algorithm)
    return _evaluate_layer(forward(layer, x, w, b, activation))


def linear(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    batch_axes: SupportsIndex | None = None,
    activation: ActivationLike = None,
) -> Variable:
    """`pyconvops.linear`, with gradients."""
    x, w, b = _layer_operands(x, w, b)
    layer = linear_layer((x.dtype, w.dtype), x.shape, w.shape, batch_axes)
    return _evaluate_layer(forward(layer, x, w, b, activation))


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
    if isinstance(w, LogWeights):
        operands, code_format = _layer_operands(x, w._codes, b), w._format
        return _evaluate_layer(
            packed_linear(*operands, code_format, batch_axes, activation, mask_saturated)
        )
    x, w, b = _layer_operands(x, w, b)
    layer = linear_layer((x.dtype, w.dtype), x.shape, w.shape, batch_axes)
    return _evaluate_layer(forward(quantized(layer, mask_saturated), x, w, b, activation))


def log_quantize(
    x: Array, *, max_exponent: SupportsIndex = 0, min_exponent: SupportsIndex | None = None
) -> Variable:
    """`pyconvops.log_quantize`, with the straight-through gradient and no second derivative."""
    return evaluate(quantize.log_quantize(as_recorded("x", x), max_exponent, min_exponent))


def space2depth(x: Array, r: SupportsIndex, *, order: str = "dcr") -> Variable:
    """`pyconvops.space2depth`, with gradients."""
    return evaluate(SpaceToDepth(DepthProblem.of(r, order))(as_recorded("x", x)))


def depth2space(x: Array, r: SupportsIndex, *, order: str = "dcr") -> Variable:
    """`pyconvops.depth2space`, with gradients."""
    return evaluate(DepthToSpace(DepthProblem.of(r, order))(as_recorded("x", x)))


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
    x = as_recorded("x", x)
    pooling = Pooling.of(x.shape, kernel_size, stride, padding, dilation, ceil_mode)
    return evaluate(MaxPool(pooling)(x))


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
    x = as_recorded("x", x)
    pooling = Pooling.of(
        x.shape, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad
    )
    return evaluate(AvgPool(pooling)(as_float(x, FLOAT64)))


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
    op = CtcLoss(Spelling(options, tuple(traced)))
    return evaluate(op(as_float(as_recorded("logits", logits), FLOAT64), *traced.values()))


def pad(x: Array, padding: PaddingLike, *, mode: str = "zeros") -> Variable:
    """Pad the spatial axes of `x`, as `conv` does.

    Parameters
    ----------
    x : array of shape (N, C, *spatial)
    padding : int, or an int or a (before, after) pair for each spatial axis
    mode : {"zeros", "reflect", "symmetric", "replicate", "circular"}

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> ag.pad([[[1.0, 2.0, 3.0]]], [(2, 1)], mode="reflect")
    Variable(array([[[3., 2., 1., 2., 3., 2.]]]))
    """
    x = as_recorded("x", x)
    return evaluate(Pad.of(x.shape, padding, mode)(x))


def resize(
    x: Array, size: IntsLike, *, mode: str = "nearest", align_corners: bool = False
) -> Variable:
    """Resize the spatial axes of `x`, as PyTorch's `interpolate` does.

    Parameters
    ----------
    x : array of shape (N, C, *spatial), with 1 to 3 spatial axes
    size : int, or one for each spatial axis
    mode : {"nearest", "linear"}
    align_corners : bool
        With "linear": put the centres of the outermost pixels together, and not their edges.

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> ag.resize([[[0.0, 4.0]]], 4, mode="linear")
    Variable(array([[[0., 1., 3., 4.]]]))
    """
    x = as_recorded("x", x)
    return evaluate(Resize.of(x.shape, size, mode, align_corners)(as_float(x, FLOAT64)))


def softmax(x: Array, axis: SupportsIndex = -1) -> Variable:
    """``exp(x)`` over its sum along an axis. It does not overflow."""
    x = as_recorded("x", x)
    (along,) = as_axes("axis", [axis], x.shape)
    return evaluate(Softmax(along, gradient_type(x.dtype))(as_float(x, FLOAT64)))


def softmax_cross_entropy(logits: Array, labels: Array) -> Variable:
    """The mean of ``-log softmax(logits)[label]``, over the batch and any spatial axes.

    Parameters
    ----------
    logits : array of shape (N, V, *spatial)
    labels : integer array of shape (N, *spatial)
        Each is from 0 to V - 1.

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> round(float(ag.softmax_cross_entropy([[0.0, 0.0]], [1])), 4)
    0.6931
    """
    operands = as_recorded("logits", logits), as_recorded("labels", labels)
    return evaluate(SoftmaxCrossEntropy()(*operands))


def concatenate(xs: Sequence[Array], axis: SupportsIndex = 0) -> Variable:
    """Join Variables and arrays along an axis, as `numpy.concatenate` does.

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> ag.concatenate([ag.Variable([1.0]), [2.0, 3.0]])
    Variable(array([1., 2., 3.]))
    """
    parts = [as_recorded(f"xs[{i}]", x) for i, x in enumerate(xs)]
    if not parts:
        raise ShapeError("xs must hold at least one array")
    shapes = [part.shape for part in parts]
    (along,) = as_axes("axis", [axis], shapes[0])
    if len({(len(shape), shape[:along], shape[along + 1 :]) for shape in shapes}) > 1:
        raise ShapeError(f"the shapes in xs may differ only along axis {along}, got {show(shapes)}")
    bounds = (0, *accumulate(shape[along] for shape in shapes))
    return evaluate(Concatenate(along, bounds)(*parts))
