"""SciPy's six convolutions, as choices of which outputs to keep and of their dtype."""

import operator
from typing import Any

import numpy as np

from .._base.arguments import as_choice, cached, show
from .._base.dtypes import FLOAT32, FLOAT64, DType, is_integer
from .._base.types import Array, Shape
from .._ops.filters import Extension
from ._operands import as_signal
from ._plans import Plan
from ._runners import Convolution

_MODES = ("full", "valid", "same")
_BOUNDARIES = {
    "fill": Extension.CONSTANT,
    "pad": Extension.CONSTANT,
    "wrap": Extension.WRAP,
    "circular": Extension.WRAP,
    "symm": Extension.SYMMETRIC,
    "symmetric": Extension.SYMMETRIC,
}


def convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Array:
    """Convolve two arrays with as many axes, as `scipy.signal.convolve` does.

    Parameters
    ----------
    mode
        "full" keeps every output, "same" a centred part of the shape of `in1`, and "valid" those
        for which one array lies wholly within the other.
    method
        "direct" only sums products. With "auto" or "fft", the fastest algorithm runs.
    """
    a, b = as_signal("in1", in1), as_signal("in2", in2)
    return _plan(a.shape, b.shape, a.dtype, b.dtype, mode, method).run(a, b)


def correlate(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Array:
    """Like `convolve`, with `in2` reversed and conjugated."""
    a, b = as_signal("in1", in1), as_signal("in2", in2)
    plan = _plan(a.shape, b.shape, a.dtype, b.dtype, mode, method)
    return plan.run(a, plan.adjoint(b))


def fftconvolve(in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Array:
    """Like `convolve`, along `axes` and with a float result. The other axes are broadcast.

    The fastest algorithm runs, whether or not that is an FFT.
    """
    a, b = as_signal("in1", in1), as_signal("in2", in2)
    if a.ndim == b.ndim and not (a.size and b.size):
        return np.empty(0)
    return _float_plan(a.shape, b.shape, a.dtype, b.dtype, mode, axes).run(a, b)


def oaconvolve(in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Array:
    """The same as `fftconvolve`, which already works in blocks where that is faster."""
    return fftconvolve(in1, in2, mode, axes)


def convolve2d(
    in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
) -> Array:
    """Like `convolve`, for two matrices.

    Parameters
    ----------
    boundary
        What lies beyond ``a b c`` in `in1`: "fill" (`fillvalue`), "wrap" (``a b c``) or "symm"
        (``c b a``).
    """
    a, b = as_signal("in1", in1), as_signal("in2", in2)
    plan = _plan_2d(a.shape, b.shape, a.dtype, b.dtype, mode, boundary, False)
    return plan.run(a, b, _as_fill(fillvalue, plan.convolution))


def correlate2d(
    in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
) -> Array:
    """Like `convolve2d`, with `in2` reversed and conjugated.

    Where `in2` has an even length, "same" starts one output later than in `correlate`.
    """
    a, b = as_signal("in1", in1), as_signal("in2", in2)
    plan = _plan_2d(a.shape, b.shape, a.dtype, b.dtype, mode, boundary, True)
    return plan.run(a, plan.adjoint(b), _as_fill(fillvalue, plan.convolution))


@cached
def _plan(a: Shape, b: Shape, a_type: DType, b_type: DType, mode: Any, method: Any, /) -> Plan:
    _check_ranks(a, b)
    if 0 in a + b:
        raise ValueError(f"in1 and in2 cannot be empty, got shapes {a} and {b}")
    is_direct = _as_flag("method", method, ("auto", "direct", "fft")) == "direct"
    first, shape = _kept_outputs(a, b, mode, range(len(a)))
    dtype = np.result_type(a_type, b_type)
    return Plan(Convolution(a, b, a_type, b_type, first, shape, dtype, is_direct=is_direct))


@cached
def _float_plan(a: Shape, b: Shape, a_type: DType, b_type: DType, mode: Any, axes: Any, /) -> Plan:
    _check_ranks(a, b)
    chosen = range(len(a)) if axes is None else _as_axes(axes, len(a))
    long = [axis for axis in range(len(a)) if a[axis] > 1 and b[axis] > 1]
    convolved = [axis for axis in long if axis in chosen]
    paired = tuple(axis for axis in long if axis not in chosen)
    if any(a[axis] != b[axis] for axis in paired):
        raise ValueError(f"incompatible shapes for in1 and in2: {a} and {b}, with axes={axes}")
    first, shape = _kept_outputs(a, b, mode, convolved, paired)
    dtypes = [a_type, b_type]
    if convolved:  # if not, SciPy only multiplies
        dtypes = [FLOAT32, *(FLOAT64 if is_integer(dtype) else dtype for dtype in dtypes)]
    return Plan(
        Convolution(a, b, a_type, b_type, first, shape, np.result_type(*dtypes), paired=paired)
    )


@cached
def _plan_2d(
    a: Shape, b: Shape, a_type: DType, b_type: DType, mode: Any, boundary: Any, is_late: bool, /
) -> Plan:
    if not len(a) == len(b) == 2:
        raise ValueError(f"in1 and in2 must both be 2-D arrays, got shapes {a} and {b}")
    extension = _BOUNDARIES[_as_flag("boundary", boundary, tuple(_BOUNDARIES))]
    first, shape = _kept_outputs(a, b, mode, range(2))
    if mode == "same" and is_late:
        first = tuple(length // 2 for length in b)
    if mode == "valid" or 0 in a:
        extension = Extension.CONSTANT
    dtype = np.result_type(a_type, b_type)
    if dtype.kind == "b" or dtype == np.float16:
        raise ValueError(f"in1 and in2 cannot both be bool or float16, got {a_type} and {b_type}")
    takes_fill = mode != "valid" and _BOUNDARIES[boundary] is Extension.CONSTANT
    return Plan(
        Convolution(a, b, a_type, b_type, first, shape, dtype, extension, takes_fill=takes_fill)
    )


def _check_ranks(a: Shape, b: Shape) -> None:
    if len(a) != len(b):
        raise ValueError(f"in1 and in2 should have the same dimensionality, got shapes {a} and {b}")


def _as_flag(name: str, value: Any, choices: tuple[str, ...]) -> str:
    """SciPy raises a ValueError for a flag of any type."""
    return as_choice(name, value if isinstance(value, str) else show(value), choices)


def _as_axes(axes: Any, ndim: int) -> list[int]:
    try:
        given = list(map(operator.index, axes if np.ndim(axes) else [axes]))
    except (TypeError, ValueError):
        raise ValueError(
            f"axes must be a scalar or iterable of integers, got {show(axes)}"
        ) from None
    if not given:
        raise ValueError("when provided, axes cannot be empty")
    if not all(-ndim <= axis < ndim for axis in given):
        raise ValueError(f"axes exceeds dimensionality of input, which is {ndim}; got {show(axes)}")
    resolved = [axis % ndim for axis in given]
    if len(set(resolved)) < len(resolved):
        raise ValueError(f"all axes must be unique, got {show(axes)}")
    return resolved


def _kept_outputs(
    a: Shape, b: Shape, mode: Any, convolved: Any, paired: Shape = ()
) -> tuple[Shape, Shape]:
    """The first of the full convolution's outputs that a mode keeps, and how many."""
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(f"acceptable mode flags are 'valid', 'same', or 'full'; got {show(mode)}")
    excesses = [a[axis] - b[axis] for axis in convolved]
    if mode == "valid" and min(excesses, default=0) < 0 < max(excesses):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension; "
            f"got shapes {a} and {b}"
        )
    full = [max(n + k - 1, 0) for n, k in zip(a, b, strict=True)]
    for axis in paired:
        full[axis] = a[axis]
    valid = [abs(n - k) + 1 for n, k in zip(a, b, strict=True)]
    if mode == "valid":
        shape = tuple(valid[axis] if axis in convolved else full[axis] for axis in range(len(a)))
    else:
        shape = a if mode == "same" else tuple(full)
    return tuple((whole - kept) // 2 for whole, kept in zip(full, shape, strict=True)), shape


def _as_fill(fillvalue: Any, convolution: Convolution) -> complex:
    if not convolution.takes_fill or (type(fillvalue) is int and fillvalue == 0):
        return 0.0
    given, dtype = np.asarray(fillvalue), convolution.dtype
    if given.size != 1:
        raise ValueError(
            f"`fillvalue` must be scalar or an array with one element, got {show(fillvalue)}"
        )
    try:
        fill: complex = np.array(given.item(), dtype).item()
    except (TypeError, ValueError, OverflowError):
        raise ValueError(
            f"could not cast `fillvalue` directly to the output type, {dtype}; "
            f"got {show(fillvalue)}"
        ) from None
    return fill
