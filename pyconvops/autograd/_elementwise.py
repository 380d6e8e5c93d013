"""The activations and the other functions of single elements, on Variables."""

from typing import Any

from .._base.activations import as_activation
from .._base.arguments import as_choice
from .._base.dtypes import FLOAT64
from .._base.types import ActivationLike, Array
from .._ops import arithmetic
from .._ops.activations import Activate
from .._ops.copies import as_float
from ._recorded import as_recorded
from ._variable import Variable, evaluate


def _activate(x: Any, activation: ActivationLike) -> Variable:
    op, x = Activate(as_activation(activation)), as_recorded("x", x)
    return evaluate(op(as_float(x, FLOAT64)))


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


def gelu(x: Array, *, approximate: str = "none") -> Variable:
    """`x` times the standard normal distribution function, or with "tanh" its approximation."""
    is_exact = as_choice("approximate", approximate, ("none", "tanh")) == "none"
    return _activate(x, "gelu" if is_exact else "gelu_tanh")


def silu(x: Array) -> Variable:
    """``x * sigmoid(x)``, also called swish."""
    return _activate(x, "silu")


def hardswish(x: Array) -> Variable:
    """``x * hardsigmoid(x)``. The derivative is 0 at -3, and 1 at 3."""
    return _activate(x, "hardswish")


def hardsigmoid(x: Array) -> Variable:
    """``relu6(x + 3) / 6``. The derivative at -3 and at 3 is 0."""
    return _activate(x, "hardsigmoid")


def exp(x: Array) -> Variable:
    """The exponential."""
    return evaluate(arithmetic.exp(as_float(as_recorded("x", x), FLOAT64)))


def log(x: Array) -> Variable:
    """The natural logarithm."""
    return evaluate(arithmetic.log(as_float(as_recorded("x", x), FLOAT64)))
