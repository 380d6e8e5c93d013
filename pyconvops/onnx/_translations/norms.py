"""Normalizations, for inference. Their statistics are in float32 or wider, whatever stash_type."""

import numpy as np

from ... import autograd as ag
from ..._base.dtypes import FLOAT32, arithmetic_type
from ..._base.types import Shape
from ..._ops.norms import Population, mean_of, variance_of
from ..._ops.pool_windows import MAX_AXES
from ..._ops.shapes import Broadcast
from ...autograd import Variable
from ...autograd._variable import evaluate
from .elementwise import ufunc
from .operands import Ints, Table, along, axes_of, axis_of, cast, require, require_floats
from .reductions import norm

_FLOAT = 1  # among ONNX's types


def _wide(x: Variable) -> Variable:
    require_floats(x)
    return cast(x, arithmetic_type(x.dtype))


def _batch_norm(
    x: Variable,
    scale: Variable,
    shift: Variable,
    mean: Variable,
    variance: Variable,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Variable:
    """A gain and an offset, which fold into a layer before them."""
    require(not training_mode and x.ndim > 1)
    gain = _wide(scale) / ufunc("sqrt", _wide(variance) + epsilon)
    offset = _wide(shift) - _wide(mean) * gain
    return x * along(1, cast(gain, x.dtype), x) + along(1, cast(offset, x.dtype), x)


def _group_norm(
    x: Variable,
    scale: Variable,
    shift: Variable,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> Variable:
    require_floats(x)
    # Opset 18 has an entry for each group, and the converter leaves those as they are.
    if scale.shape == shift.shape == (num_groups,):
        repeated = Broadcast((num_groups, x.shape[1] // num_groups))
        scale, shift = (evaluate(repeated(y[:, None])).reshape(-1) for y in (scale, shift))
    return ag.group_norm(x, num_groups, scale, shift, eps=epsilon)


def _instance_norm(
    x: Variable, scale: Variable, shift: Variable, *, epsilon: float = 1e-5
) -> Variable:
    require_floats(x)
    return ag.group_norm(x, x.shape[1], scale, shift, eps=epsilon)


def _moments(x: Variable, axes: Shape) -> tuple[Variable, Variable]:
    require_floats(x)
    population = Population(x.shape, axes)
    mean = evaluate(mean_of(population, x))
    return mean, evaluate(variance_of(population, x, mean))


def _from_axis(x: Variable, axis: int) -> Shape:
    return tuple(range(axis_of(x, axis), x.ndim))


def _layer_norm(
    x: Variable,
    scale: Variable,
    shift: Variable | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> tuple[Variable, ...]:
    mean, variance = _moments(x, _from_axis(x, axis))
    gain = 1 / ufunc("sqrt", variance + epsilon)
    y = (x - mean) * gain * scale
    y = cast(y if shift is None else y + shift, x.dtype)
    return (y, cast(mean, FLOAT32), cast(gain, FLOAT32)) if stash_type == _FLOAT else (y,)


def _rms_norm(
    x: Variable, scale: Variable, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> Variable:
    squares = (_wide(x) ** 2).mean(_from_axis(x, axis), keepdims=True)
    return cast(x / ufunc("sqrt", squares + epsilon) * scale, scale.dtype)


def _mean_variance_norm(x: Variable, *, axes: Ints = (0, 2, 3)) -> Variable:
    mean, variance = _moments(x, tuple(sorted(axes_of(x, axes))))
    return cast((x - mean) / (ufunc("sqrt", variance) + 1e-9), x.dtype)


def _lp_norm(x: Variable, *, axis: int = -1, p: int = 2) -> Variable:
    """A vector of zeros stays one."""
    lengths = norm(_wide(x), (axis_of(x, axis),), p)
    return cast(x / ufunc("maximum", lengths, float(np.finfo(lengths.dtype).tiny)), x.dtype)


def _lrn(
    x: Variable, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Variable:
    """The mean of the squares is a pool along the channels."""
    require(x.ndim - 1 <= MAX_AXES and bias > 0 and alpha >= 0)
    others = x.ndim - 2
    padding = [((size - 1) // 2, size // 2), *[(0, 0)] * others]
    squares = (_wide(x) ** 2)[:, None]
    means = ag.avg_pool(squares, (size, *(1,) * others), stride=1, padding=padding)[:, 0]
    return cast(x * ag.exp(ag.log(means * alpha + bias) * -beta), x.dtype)


TABLE: Table = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "MeanVarianceNormalization": _mean_variance_norm,
    "LpNormalization": _lp_norm,
    "LRN": _lrn,
}
