"""Convolutions and products of matrices."""

from ..._base.dtypes import FLOAT32, INT32, DType
from ..._base.geometry import extent
from ..._ops.layers.conv import ConvOptions, DeconvOptions, conv_layer, deconv_layer
from ..._ops.layers.int8 import LONGEST_INT32_SUM
from ..._ops.layers.layer import Layer
from ..._ops.layers.linear import linear_layer
from ..._ops.layers.terms import forward
from ..._ops.pad import Pad
from ...autograd import Variable
from ...autograd._recorded import as_node
from ...autograd._variable import evaluate
from .eight_bits import eight_bit_layer, transposed
from .operands import Ints, Table, node_of, require, require_floats, variable
from .windows import Pairs, explicit_padding, halves, padding_of


def _run(
    layer: Layer, x: Variable, w: Variable, b: Variable | None, sums: DType = FLOAT32
) -> Variable:
    """With `sums` of int32, only the eight bits behind the operands will do."""
    require_floats(x, w, b)
    require(sums != INT32 or layer.longest_sum <= LONGEST_INT32_SUM)
    if (y := eight_bit_layer(layer, x, w, b, sums)) is not None:
        return y
    require(sums != INT32)
    return evaluate(forward(layer, x, w, b, None))


def conv(
    x: Variable,
    w: Variable,
    b: Variable | None = None,
    sums: DType = FLOAT32,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Variable:
    _check_taps(w, kernel_shape)
    padding = padding_of(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    x, padding, mode = _before_padding(x, padding)
    options = ConvOptions(tuple(strides) or 1, padding, tuple(dilations) or 1, group, False, mode)
    return _run(conv_layer((x.dtype, w.dtype), x.shape, w.shape, options, "auto"), x, w, b, sums)


def _check_taps(w: Variable, kernel_shape: Ints) -> None:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weights have shape {w.shape}")


def _before_padding(x: Variable, padding: Pairs) -> tuple[Variable, Pairs, str]:
    """A layer pads as it reads, so it takes over the work of a Pad before it."""
    node = node_of(x)
    if node is None or not isinstance(pad := node.op, Pad):
        return x, padding, "zeros"
    if pad.mode != "zeros" and any(map(any, padding)):
        return x, padding, "zeros"
    sides = zip(padding, pad.before, pad.after, strict=True)
    return variable(node.operands[0]), [(a + c, b + d) for (a, b), c, d in sides], pad.mode


def _conv_transpose(
    x: Variable,
    w: Variable,
    b: Variable | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Variable:
    _check_taps(w, kernel_shape)
    lengths, axes = x.shape[2:], x.ndim - 2
    strides, dilations = tuple(strides or (1,) * axes), tuple(dilations or (1,) * axes)
    steps = zip(
        lengths, strides, w.shape[2:], dilations, output_padding or (0,) * axes, strict=True
    )
    whole = [(n - 1) * s + extent(k, d) + extra for n, s, k, d, extra in steps]
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-axes:] or [n * s for n, s in zip(lengths, strides, strict=True)]
        padding = [halves(max(n - m, 0), auto_pad) for n, m in zip(whole, wanted, strict=True)]
    else:
        padding = explicit_padding(axes, pads, auto_pad)
    sizes = output_shape[-axes:] or [n - sum(pair) for n, pair in zip(whole, padding, strict=True)]
    options = DeconvOptions(strides, padding, dilations, group, output_size=sizes)
    return _run(deconv_layer((x.dtype, w.dtype), x.shape, w.shape, options, "auto"), x, w, b)


def _linear(x: Variable, w: Variable, sums: DType = FLOAT32) -> Variable:
    layer = linear_layer((x.dtype, w.dtype), x.shape, w.shape, x.ndim - 1)
    return _run(layer, x, w, None, sums)


def _gemm(
    a: Variable,
    b: Variable,
    c: Variable | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Variable:
    require(a.ndim == 2 or not transA)
    y = _linear(transposed(a, (1, 0)) if transA else a, b if transB else transposed(b, (1, 0)))
    y = y if alpha == 1 else y * alpha
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)


def matmul(a: Variable, b: Variable, sums: DType = FLOAT32) -> Variable:
    require_floats(a, b)
    if a.ndim > 0 and b.ndim == 2:
        return _linear(a, transposed(b, (1, 0)), sums)
    require(sums != INT32)
    # As nodes, constants are broadcast by the compiler, and not in every trace.
    return variable(as_node(a)) @ variable(as_node(b)) if node_of(a) or node_of(b) else a @ b


TABLE: Table = {"Conv": conv, "ConvTranspose": _conv_transpose, "Gemm": _gemm, "MatMul": matmul}
