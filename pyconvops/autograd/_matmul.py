"""The `@` operator, on the layers' kernels."""

from math import prod
from typing import Any

import numpy as np

from .._base.dtypes import DType, is_integer
from .._base.errors import ShapeError
from .._base.types import Shape
from .._ops.arithmetic import multiply
from .._ops.copies import Cast
from .._ops.layers.conv import ConvOptions, conv_layer
from .._ops.layers.linear import linear_layer
from .._ops.layers.terms import forward
from .._ops.matmul import MatMul
from .._ops.op import Call
from .._ops.shapes import Broadcast, Reshape, Transpose
from ._recorded import Recorded, as_recorded, evaluated


def matmul(left: Any, right: Any) -> Call:
    """With NumPy's shapes and dtypes."""
    a, b = as_recorded("the left operand", left), as_recorded("the right operand", right)
    shape = _result_shape(a.shape, b.shape)
    dtype = multiply.result_type(a.dtype, b.dtype)
    a = evaluated(Reshape((1, *a.shape))(a)) if a.ndim == 1 else a
    b = evaluated(Reshape((*b.shape, 1))(b)) if b.ndim == 1 else b
    if is_integer(dtype) or 0 in a.shape + b.shape:
        product = MatMul()(a, b)
    elif b.ndim == 2:
        product = _as_linear(_cast(a, dtype), _cast(b, dtype))
    else:
        product = _as_groups(_cast(a, dtype), _cast(b, dtype))
    return Reshape(shape)(product)


def _result_shape(a: Shape, b: Shape) -> Shape:
    mismatch = ShapeError(f"@ cannot multiply shapes {a} and {b}")
    if not (a and b) or a[-1] != b[-2:][0]:
        raise mismatch
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise mismatch from None
    return (*batch, *a[-2:-1], *b[-1:] * (len(b) > 1))


def _cast(x: Recorded, dtype: DType) -> Recorded:
    return x if x.dtype == dtype else Recorded._evaluate(Cast(dtype)(x))


def _as_linear(a: Recorded, b: Recorded) -> Call:
    w = evaluated(Transpose((1, 0))(b))
    return forward(linear_layer((a.dtype, w.dtype), a.shape, w.shape, a.ndim - 1), a, w, None, None)


def _as_groups(a: Recorded, b: Recorded) -> Call:
    """Each product of the batch is one group of a 1-D convolution, whose weights are `a`."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    groups, (rows, depth), columns = prod(batch), a.shape[-2:], b.shape[-1]
    w = evaluated(Reshape((groups * rows, depth, 1))(Broadcast((*batch, rows, depth))(a)))
    x = evaluated(Reshape((1, groups * depth, columns))(Broadcast((*batch, depth, columns))(b)))
    layer = conv_layer((x.dtype, w.dtype), x.shape, w.shape, ConvOptions(groups=groups), "direct")
    return forward(layer, x, w, None, None).in_order(False)
