"""Arithmetic, comparisons and activations. The compiler fuses their steps into one pass."""

from dataclasses import dataclass
from functools import reduce
from math import inf, isclose, isfinite

import numpy as np
from onnx import helper

from ... import autograd as ag
from ..._arrays.device import Device
from ..._base.dtypes import DType, is_float
from ..._base.types import Array
from ..._ops.arithmetic import Arithmetic
from ..._ops.elementwise import Elementwise, Operation
from ..._ops.formula import Instruction
from ..._ops.op import Term
from ...autograd import Variable
from ...autograd._variable import evaluate
from ...graph._snapshots import without_repeats
from .operands import (
    Table,
    Translation,
    cast,
    is_plain_type,
    node_of,
    number,
    require,
    require_floats,
    variable,
)

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def ufunc(name: str, *operands: Term) -> Variable:
    return evaluate(Arithmetic(name)(*operands))


def _unary(name: str) -> Translation:
    return lambda x: ufunc(name, x)


def _on_floats(function: Translation) -> Translation:
    def translation(x: Variable) -> Variable:
        require_floats(x)
        return function(x)  # type: ignore[no-any-return]

    return translation


def _binary(name: str) -> Translation:
    """It takes any number of operands, from the left."""

    def pair(a: Variable, b: Variable) -> Variable:
        if a.dtype != b.dtype:
            raise TypeError(f"its operands have the dtypes {a.dtype} and {b.dtype}")
        return ufunc(name, _distinct(a, b), _distinct(b, a) if node_of(a) else b)

    return lambda *operands: reduce(pair, operands)


def _distinct(x: Variable, other: Variable) -> Variable:
    """A constant without the repeats that broadcasting brings back, so that it can be a bias."""
    is_repeated = node_of(other) and not node_of(x) and x.shape == other.shape
    return variable(without_repeats(x._value)) if is_repeated else x


def _divide(a: Variable, b: Variable) -> Variable:
    if is_float(a.dtype):
        return _binary("divide")(a, b)  # type: ignore[no-any-return]
    return ufunc("floor_divide", a - ufunc("fmod", a, b), b)  # toward zero


def _power(x: Variable, exponent: Variable) -> Variable:
    require_floats(x)
    if (value := number(exponent)) is not None and exponent.ndim <= x.ndim:
        return x**value
    return cast(x**exponent, x.dtype)


@dataclass(frozen=True)
class _Where(Elementwise):
    name = "where"
    in_place = False

    def result_type(self, *dtypes: DType) -> DType:
        return dtypes[1]

    def run(self, device: Device, out: Array, condition: Array, a: Array, b: Array) -> None:
        np.copyto(out, b)
        np.copyto(out, a, where=condition)


def _cast(x: Variable, *, to: int, saturate: int = 1, round_mode: str = "up") -> Variable:
    """The last two attributes concern only eight-bit floats."""
    dtype = helper.tensor_dtype_to_np_dtype(to)
    require(is_plain_type(dtype))
    return cast(x, dtype)


def _cast_like(x: Variable, like: Variable, *, saturate: int = 1, round_mode: str = "") -> Variable:
    return cast(x, like.dtype)


def _clip(x: Variable, low: Variable | None = None, high: Variable | None = None) -> Variable:
    bounds = -inf if low is None else number(low), inf if high is None else number(high)
    if is_float(x.dtype) and bounds in ((0, 6), (0, inf), (0, _FLOAT32_MAX)):
        return ag.relu6(x) if bounds[1] == 6 else ag.relu(x)
    x = x if low is None else ufunc("maximum", x, cast(low, x.dtype).reshape(()))
    return x if high is None else ufunc("minimum", x, cast(high, x.dtype).reshape(()))


def _relu(x: Variable) -> Variable:
    return ag.relu(x) if is_float(x.dtype) else ufunc("maximum", x, 0)


def _below_zero(x: Variable) -> Variable:
    require_floats(x)
    return ufunc("minimum", x, 0)


def _leaky_relu(x: Variable, *, alpha: float = 0.01) -> Variable:
    require_floats(x)
    if alpha >= 0 and isfinite(alpha):
        return ag.leaky_relu(x, alpha)
    return ag.relu(x) + _below_zero(x) * alpha


def _prelu(x: Variable, slope: Variable) -> Variable:
    if (alpha := number(slope)) is not None and slope.ndim <= x.ndim:
        return _leaky_relu(x, alpha=alpha)
    return _below_zero(x) * slope + ag.relu(x)


def _elu(x: Variable, *, alpha: float = 1.0) -> Variable:
    return (ag.exp(_below_zero(x)) - 1) * alpha + ag.relu(x)


def _selu(x: Variable, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Variable:
    return _elu(x, alpha=alpha) * gamma


def _celu(x: Variable, *, alpha: float = 1.0) -> Variable:
    return (ag.exp(_below_zero(x) / alpha) - 1) * alpha + ag.relu(x)


def _hard_sigmoid(x: Variable, *, alpha: float = 0.2, beta: float = 0.5) -> Variable:
    """Ours has 1/6 and 1/2, and the difference folds into the layer before it."""
    require_floats(x)
    x = x if isclose(6 * alpha, 1, rel_tol=1e-6) else x * (6 * alpha)
    return ag.hardsigmoid(x if beta == 0.5 else x + (6 * beta - 3))


def _gelu(x: Variable, *, approximate: str = "none") -> Variable:
    require_floats(x)
    return ag.gelu(x, approximate=approximate)


def _softplus(x: Variable) -> Variable:
    return ufunc("log1p", ag.exp(-ufunc("absolute", x))) + ag.relu(x)


def _swish(x: Variable, *, alpha: float = 1.0) -> Variable:
    return ag.silu(x) if alpha == 1 else x * ag.sigmoid(x * alpha)


TABLE: Table = {
    "Add": _binary("add"),
    "Sub": _binary("subtract"),
    "Mul": _binary("multiply"),
    "Div": _divide,
    "Mod": lambda a, b, *, fmod=0: _binary("fmod" if fmod else "remainder")(a, b),
    "Pow": _power,
    "Sum": _binary("add"),
    "Mean": lambda *operands: _binary("add")(*operands) / len(operands),
    "Max": _binary("maximum"),
    "Min": _binary("minimum"),
    "Neg": lambda x: -x,
    "Abs": _unary("absolute"),
    "Reciprocal": _on_floats(lambda x: 1 / x),
    "Sqrt": _on_floats(_unary("sqrt")),
    "Exp": _on_floats(ag.exp),
    "Log": _on_floats(ag.log),
    "Erf": _on_floats(lambda x: evaluate(Instruction(Operation.ERF)(x))),
    "Sin": _on_floats(_unary("sin")),
    "Cos": _on_floats(_unary("cos")),
    "Floor": _on_floats(_unary("floor")),
    "Ceil": _on_floats(_unary("ceil")),
    "Round": _on_floats(_unary("rint")),
    "Equal": _binary("equal"),
    "Less": _binary("less"),
    "LessOrEqual": _binary("less_equal"),
    "Greater": _binary("greater"),
    "GreaterOrEqual": _binary("greater_equal"),
    "And": _binary("logical_and"),
    "Or": _binary("logical_or"),
    "Not": _unary("logical_not"),
    "Where": lambda condition, a, b: evaluate(_Where()(condition, a, b)),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "Relu": _relu,
    "LeakyRelu": _leaky_relu,
    "PRelu": _prelu,
    "Elu": _elu,
    "Selu": _selu,
    "Celu": _celu,
    "Sigmoid": _on_floats(ag.sigmoid),
    "Tanh": _on_floats(ag.tanh),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _on_floats(ag.hardswish),
    "Gelu": _gelu,
    "Swish": _swish,
    "Softplus": _on_floats(_softplus),
    "Softsign": _on_floats(lambda x: x / (ufunc("absolute", x) + 1)),
    "Mish": _on_floats(lambda x: x * ag.tanh(_softplus(x))),
}
