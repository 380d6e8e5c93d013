"""Changing a signal's rate by a ratio of whole numbers."""

import numbers
from collections.abc import Callable
from functools import lru_cache
from math import gcd, prod
from typing import Any

import numpy as np

from .._arrays.devices import HOST
from .._base.arguments import as_int, as_number, as_real, normalize_axis, show
from .._base.dtypes import FLOAT32, FLOAT64, is_integer
from .._base.geometry import MAX_POSITION
from .._base.types import Array
from .._ops.filters import Extension, Polyphase, is_half
from ._operands import as_signal

_MODES = {extension.name.lower(): extension for extension in Extension}
_BACKGROUNDS: dict[str, Callable[..., Array]] = {
    "mean": np.mean,
    "median": np.median,
    "minimum": np.min,
    "maximum": np.max,
}
# The default filter has so many zero crossings on each side of its centre.
_ZERO_CROSSINGS = 10


def upfirdn(
    h: Any,
    x: Any,
    up: Any = 1,
    down: Any = 1,
    axis: Any = -1,
    mode: Any = "constant",
    cval: Any = 0,
) -> Array:
    """Spread the samples `up` apart, convolve with `h`, and keep every `down`th output.

    Parameters
    ----------
    mode
        What lies beyond the ends: "constant" (`cval`), "symmetric", "reflect", "edge" or "wrap" as
        in `numpy.pad`; "antisymmetric" or "antireflect"; "smooth", the line through the last two
        samples; or "line", the one through the first and the last.
    """
    h, x = _as_taps("h", h), as_signal("x", x)
    up, down, axis = _as_factor("up", up), _as_factor("down", down), _as_axis(axis, x)
    extension = _MODES.get(mode.lower()) if isinstance(mode, str) else None
    if extension is None:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _MODES))}; got {show(mode)}")
    length = ((x.shape[axis] - 1) * up + len(h) - 1) // down + 1
    return _resample(x, h, axis, length, Polyphase(up, down, 0, extension, as_number("cval", cval)))


def resample_poly(
    x: Any,
    up: Any,
    down: Any,
    axis: Any = 0,
    window: Any = ("kaiser", 5.0),
    padtype: Any = "constant",
    cval: Any = None,
) -> Array:
    """Resample at `up / down` times the rate, through a centred low-pass filter.

    Parameters
    ----------
    window
        The filter's taps as a list or an array, or the window to design them with. Any but Kaiser's
        needs SciPy.
    padtype
        A `mode` of `upfirdn`, or the "mean", "median", "minimum" or "maximum" of each signal.
    cval
        For "constant", by default 0.
    """
    x = as_signal("x", x)
    for name, factor in ("up", up), ("down", down):
        if isinstance(factor, str) or as_real(name, factor) % 1:
            raise ValueError(f"{name} must be an integer, got {show(factor)}")
    up, down = _as_factor("up", up), _as_factor("down", down)
    if not isinstance(padtype, str) or not (padtype in _MODES or padtype in _BACKGROUNDS):
        choices = ", ".join(map(repr, [*_MODES, *_BACKGROUNDS]))
        raise ValueError(f"padtype must be one of {choices}; got {show(padtype)}")
    if cval is not None and padtype != "constant":
        raise ValueError(f"cval={show(cval)} has no effect with padtype={padtype!r}")
    common = gcd(up, down)
    up, down = up // common, down // common
    if up == down:
        return x.copy()

    axis, h = _as_axis(axis, x), _taps_for(window, max(up, down), x) * up
    fill = 0.0 if cval is None else as_number("cval", cval)
    problem = Polyphase(up, down, (len(h) - 1) // 2, _MODES.get(padtype, Extension.CONSTANT), fill)
    length = -(-x.shape[axis] * up // down)
    if padtype in _MODES or not x.size:
        return _resample(x, h, axis, length, problem)
    # The background passes by the filter, which would give it a ripple.
    background = _BACKGROUNDS[padtype](x, axis=axis, keepdims=True)
    dtype = np.promote_types(_wide(x, h), background.dtype)
    y = _resample(np.subtract(x, background, dtype=dtype), h, axis, length, problem)
    y += background
    return y


def _wide(x: Array, h: Array) -> Any:
    return np.result_type(x.dtype, h.dtype, FLOAT32)


def _resample(x: Array, h: Array, axis: int, length: int, problem: Polyphase) -> Array:
    dtype = _wide(x, h)
    if isinstance(problem.fill, complex) and dtype.kind != "c":
        raise TypeError(f"cval must be real for a result of dtype {dtype}, got {problem.fill}")
    if length < 0:
        raise ValueError(f"x is empty along axis {axis}, and h has fewer taps than up={problem.up}")
    if max(x.shape[axis], 1) * problem.up > MAX_POSITION:
        raise ValueError(f"up={problem.up} spreads x over more than {MAX_POSITION} positions")
    outer, inner = x.shape[:axis], x.shape[axis + 1 :]
    y = HOST.empty((*outer, length, *inner), dtype)
    if not (x.size and y.size):
        y[...] = 0
        return y
    if is_half(x.dtype):
        x = x.astype(FLOAT32)
    h = h.astype(dtype if h.dtype.kind == "c" else y.real.dtype, copy=False)
    flat = prod(outer), -1, prod(inner)
    problem.run(y.reshape(flat), x.reshape(flat), h)
    return y


def _as_taps(name: str, value: Any) -> Array:
    h = as_signal(name, value)
    if h.ndim != 1 or not h.size:
        raise ValueError(f"{name} must be 1-D and not empty, got shape {h.shape}")
    return h


def _as_factor(name: str, value: Any) -> int:
    factor = value if type(value) is int else int(as_real(name, value))
    if not 1 <= factor <= MAX_POSITION:
        raise ValueError(f"{name} must be from 1 to {MAX_POSITION}, got {show(value)}")
    return factor


def _as_axis(axis: Any, x: Array) -> int:
    return normalize_axis(axis if type(axis) is int else as_int("axis", axis), x.ndim)


def _taps_for(window: Any, factor: int, x: Array) -> Array:
    if not (isinstance(window, (str, tuple, numbers.Real)) or callable(window)):
        h = _as_taps("window", window)
        return h.astype(np.int64) if is_integer(h.dtype) else h
    if isinstance(window, numbers.Real):
        window = ("kaiser", window)
    if isinstance(window, tuple) and len(window) == 2 and window[0] == "kaiser":
        h = _kaiser_low_pass(factor, as_real("window", window[1]))
    else:
        from scipy.signal import firwin

        h = firwin(2 * _ZERO_CROSSINGS * factor + 1, 1 / factor, window=window)
    return h.astype(FLOAT64 if is_integer(x.dtype) else x.real.dtype, copy=False)


@lru_cache(maxsize=8)
def _kaiser_low_pass(factor: int, beta: float) -> Array:
    """It passes the lowest 1 / factor of the band, and a constant unchanged."""
    reach = _ZERO_CROSSINGS * factor
    h = np.sinc(np.arange(-reach, reach + 1) / factor) * np.kaiser(2 * reach + 1, beta)
    return h / h.sum()
