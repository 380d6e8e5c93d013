"""Batch, group and layer normalization, on Variables."""

from math import isfinite
from numbers import Real
from typing import Any, SupportsIndex

from .._base.arguments import as_int, check_shape, show
from .._base.dtypes import arithmetic_type
from .._base.errors import ShapeError
from .._base.types import Array
from .._ops.copies import as_float
from .._ops.norms import Population, mean_of, normalized, variance_of
from .._ops.op import check_one_device, check_real
from .._ops.shapes import Reshape
from ._recorded import Recorded, as_recorded, evaluated
from ._variable import Variable, as_axes, evaluate


def batch_norm(
    x: Array, scale: Array | None = None, shift: Array | None = None, *, eps: float = 1e-5
) -> tuple[Variable, Variable, Variable]:
    """Normalize each channel by its mean and variance over the batch and the spatial axes.

    Parameters
    ----------
    x : array of shape (N, C, *spatial)
    scale, shift : arrays of shape (C,), optional
    eps : float
        Added to the variance.

    Returns
    -------
    y : Variable
        ``(x - mean) / sqrt(variance + eps) * scale + shift``
    mean, variance : Variables of shape (C,)
        The variance is biased, and no gradient flows through either. They are float32 for 16-bit
        data.

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> y, mean, variance = ag.batch_norm([[1.0], [5.0]], eps=0)
    >>> y.data.tolist(), mean.data.tolist(), variance.data.tolist()
    ([[-1.0], [1.0]], [3.0], [4.0])
    """
    x = _with_channels(x)
    population = Population(x.shape, (0, *range(2, x.ndim)))
    y, *moments = _normalize("batch_norm", population, x, 1, scale, shift, eps)
    mean, variance = (moment.detach().reshape(x.shape[1]) for moment in moments)
    return y, mean, variance


def group_norm(
    x: Array,
    groups: SupportsIndex,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    eps: float = 1e-5,
) -> Variable:
    """Normalize each sample over each of `groups` runs of channels, and the spatial axes.

    `scale` and `shift` have one entry for each channel.
    """
    x, count = _with_channels(x), as_int("groups", groups, 1)
    if x.shape[1] % count:
        raise ShapeError(f"groups={count} does not divide the {x.shape[1]} channels of x")
    population = Population(x.shape, tuple(range(2, x.ndim)), x.shape[1] // count or 1)
    return _normalize("group_norm", population, x, 1, scale, shift, eps)[0]


def layer_norm(
    x: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    *,
    axis: SupportsIndex = -1,
    eps: float = 1e-5,
) -> Variable:
    """Normalize along one axis, whose length `scale` and `shift` have."""
    x = as_recorded("x", x)
    (along,) = as_axes("axis", [axis], x.shape)
    return _normalize("layer_norm", Population(x.shape, (along,)), x, along, scale, shift, eps)[0]


def _with_channels(x: Any) -> Recorded:
    data = as_recorded("x", x)
    if data.ndim < 2:
        raise ShapeError(f"x has shape {data.shape}, but must be (N, C) or (N, C, *spatial)")
    return data


def _normalize(
    name: str, population: Population, x: Recorded, axis: int, scale: Any, shift: Any, eps: Any
) -> tuple[Variable, Variable, Variable]:
    """The result, the mean and the variance. The parameters lie along `axis`."""
    if isinstance(eps, bool) or not isinstance(eps, Real):
        raise TypeError(f"eps must be a number, got {show(eps)}")
    if not (isfinite(eps) and float(eps) >= 0):
        raise ValueError(f"eps must be finite and at least 0, got {eps}")
    given = {"x": x, "scale": scale, "shift": shift}
    operands = {label: as_recorded(label, v) for label, v in given.items() if v is not None}
    for label, operand in operands.items():
        check_real(f"{label} of {name}", operand)
        check_one_device(name, x._spec, operand._spec)
    x = evaluated(as_float(x, arithmetic_type(*(operand.dtype for operand in operands.values()))))
    shape = tuple(n if i == axis else 1 for i, n in enumerate(x.shape))

    def parameter(label: str) -> Recorded | None:
        if label not in operands:
            return None
        check_shape(label, operands[label].shape, (shape[axis],))
        return Recorded._evaluate(Reshape(shape)(as_float(operands[label], x.dtype)))

    parameters = parameter("scale"), parameter("shift")
    mean = evaluate(mean_of(population, x))
    variance = evaluate(variance_of(population, x, mean))
    y = normalized(name, population, x, (mean, variance), float(eps), *parameters)
    return evaluate(y), mean, variance
