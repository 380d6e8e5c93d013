"""Filters that are made of passes along one axis each."""

import numbers
from typing import Any

import numpy as np

from .._base.arguments import as_real, cached, show
from .._base.types import Array, Shape
from .._ops.filters import FilterPass
from ._filtering import Terms, apply, as_input
from ._options import as_axes, as_axis, as_index, by_axis, for_each_axis, is_several, span_of

_NARROWEST_GAUSSIAN = 1e-15  # an axis with a smaller sigma is left as it is
_DIFFERENCE, _SECOND_DIFFERENCE = (-1.0, 0.0, 1.0), (1.0, -2.0, 1.0)
_SOBEL_SMOOTHING, _PREWITT_SMOOTHING = (1.0, 2.0, 1.0), (1.0, 1.0, 1.0)


def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    """Smooth an array with a Gaussian, as `scipy.ndimage.gaussian_filter` does.

    `sigma`, `order`, `mode` and `radius` are one for all the axes, or one for each. `correlate`
    describes the other arguments.

    Parameters
    ----------
    sigma
        The standard deviation. An axis where it is 0 is left as it is.
    order
        Which derivative to take.
    truncate
        The filter's radius in standard deviations, unless `radius` gives it in positions.
    """
    x = as_input(input)
    return apply(x, _gaussian(x.ndim, axes, sigma, order, mode, truncate, radius), output, cval)


def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Array:
    """Like `gaussian_filter`, along one axis."""
    x = as_input(input)
    return apply(x, _gaussian_1d(x.ndim, axis, sigma, order, mode, truncate, radius), output, cval)


def gaussian_laplace(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The sum of the second derivatives that `gaussian_filter` gives, which takes `kwargs`.

    Of several modes, each serves the derivative along its own axis.
    """
    x = as_input(input)
    return apply(x, _derivatives(x.ndim, axes, sigma, 2, mode, *_extent(kwargs)), output, cval)


def gaussian_gradient_magnitude(
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    **kwargs: Any,
) -> Array:
    """The length of the gradient that `gaussian_filter` gives, which takes `kwargs`.

    Of several modes, each serves the derivative along its own axis.
    """
    x = as_input(input)
    terms = _derivatives(x.ndim, axes, sigma, 1, mode, *_extent(kwargs))
    return apply(x, terms, output, cval, as_magnitude=True)


def uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The mean over a box, as `scipy.ndimage.uniform_filter` gives it.

    `size`, `mode` and `origin` are one for all the axes, or one for each. `correlate` describes the
    other arguments.
    """
    x = as_input(input)
    return apply(x, _uniform(x.ndim, axes, size, mode, origin), output, cval)


def uniform_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Array:
    """Like `uniform_filter`, along one axis."""
    x = as_input(input)
    return apply(x, _uniform_1d(x.ndim, axis, size, mode, origin), output, cval)


def sobel(
    input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Array:
    """The differences (-1, 0, 1) along an axis, smoothed by (1, 2, 1) along all the others."""
    x = as_input(input)
    return apply(x, _edges(x.ndim, axis, mode, _SOBEL_SMOOTHING), output, cval)


def prewitt(
    input: Any, axis: Any = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0
) -> Array:
    """The differences (-1, 0, 1) along an axis, smoothed by (1, 1, 1) along all the others."""
    x = as_input(input)
    return apply(x, _edges(x.ndim, axis, mode, _PREWITT_SMOOTHING), output, cval)


def laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Array:
    """The sum of the second differences (1, -2, 1) along each of the axes."""
    x = as_input(input)
    return apply(x, _second_differences(x.ndim, axes, mode), output, cval)


def _pass_of(weights: Any, axis: int, mode: Any) -> FilterPass:
    return [span_of(axis, len(weights), mode)], np.asarray(weights), False


def _gaussian_weights(sigma: Any, order: Any, truncate: Any, radius: Any) -> Array:
    sigma, order = as_real("sigma", sigma), as_index("order", order or 0)
    if sigma == 0:
        raise ZeroDivisionError("sigma must not be 0")
    if order < 0:
        raise ValueError(f"order must not be negative, got {order}")
    if radius is None:
        radius = int(as_real("truncate", truncate) * sigma + 0.5)
    if not isinstance(radius, numbers.Integral) or radius < 0:
        raise ValueError(
            f"radius must be an integer from 0 up, got {show(radius)} with sigma={sigma} and "
            f"truncate={show(truncate)}"
        )
    distances = np.arange(-int(radius), int(radius) + 1) / sigma
    weights = np.exp(-0.5 * distances**2)
    # Each derivative is the Gaussian times a Hermite polynomial, and follows from the last two.
    lower, weights = 0.0, weights / weights.sum()
    for n in range(order):
        lower, weights = weights, (distances * weights - n / sigma * lower) / sigma
    return weights


def _extent(kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """`truncate` and `radius`."""
    if unknown := kwargs.keys() - {"truncate", "radius"}:
        raise TypeError(f"only truncate and radius go on to gaussian_filter, got {min(unknown)}")
    return kwargs.get("truncate", 4.0), kwargs.get("radius")


def _gaussian_passes(
    axes: Shape, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any
) -> list[FilterPass]:
    options = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    columns = [for_each_axis(name, value, axes) for name, value in options.items()]
    return [
        _pass_of(_gaussian_weights(sigma, order, truncate, radius), axis, mode)
        for axis, sigma, order, mode, radius in zip(axes, *columns, strict=True)
        if as_real("sigma", sigma) > _NARROWEST_GAUSSIAN
    ]


@cached
def _gaussian(
    ndim: int, axes: Any, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any, /
) -> Terms:
    passes = _gaussian_passes(as_axes(axes, ndim), sigma, order, mode, truncate, radius)
    return [passes] if passes else []


@cached
def _gaussian_1d(
    ndim: int, axis: Any, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any, /
) -> Terms:
    return [
        [_pass_of(_gaussian_weights(sigma, order, truncate, radius), as_axis(axis, ndim), mode)]
    ]


@cached
def _derivatives(
    ndim: int, axes: Any, sigma: Any, order: int, mode: Any, truncate: Any, radius: Any, /
) -> Terms:
    axes = as_axes(axes, ndim)
    every = tuple(range(ndim))
    # Given one sigma, SciPy's gradient also smooths along the axes that it does not differentiate.
    sigmas = by_axis("sigma", sigma, every if order == 1 and not is_several(sigma) else axes, ndim)
    radii = by_axis("radius", radius, axes if is_several(radius) else every, ndim)
    sigma, radius = [sigmas.get(a, 0) for a in every], [radii.get(a) for a in every]
    return [
        _gaussian_passes(every, sigma, [order * (a == axis) for a in every], own, truncate, radius)
        for axis, own in zip(axes, for_each_axis("mode", mode, axes), strict=True)
    ]


@cached
def _uniform(ndim: int, axes: Any, size: Any, mode: Any, origin: Any, /) -> Terms:
    axes = as_axes(axes, ndim)
    options = {"size": size, "mode": mode, "origin": origin}
    columns = [for_each_axis(name, value, axes) for name, value in options.items()]
    passes = [
        ([span_of(axis, int(size), mode, origin)], None, False)
        for axis, size, mode, origin in zip(axes, *columns, strict=True)
        if as_real("size", size) > 1
    ]
    return [passes] if passes else []


@cached
def _uniform_1d(ndim: int, axis: Any, size: Any, mode: Any, origin: Any, /) -> Terms:
    axis = as_axis(axis, ndim)
    if (size := as_index("size", size)) < 1:
        raise RuntimeError(f"size must be at least 1, got {size}")
    return [[([span_of(axis, size, mode, origin)], None, False)]]


@cached
def _edges(ndim: int, axis: Any, mode: Any, smoothing: tuple[float, ...], /) -> Terms:
    """The differences come first, so that the sums are free of any offset in the data."""
    axis, modes = as_axis(axis, ndim), for_each_axis("mode", mode, tuple(range(ndim)))
    across = [_pass_of(smoothing, a, modes[a]) for a in range(ndim) if a != axis]
    return [[_pass_of(_DIFFERENCE, axis, modes[axis]), *across]]


@cached
def _second_differences(ndim: int, axes: Any, mode: Any, /) -> Terms:
    axes = as_axes(axes, ndim)
    modes = for_each_axis("mode", mode, axes)
    return [[_pass_of(_SECOND_DIFFERENCE, *pair)] for pair in zip(axes, modes, strict=True)]
