"""From a filter and SciPy's `input`, `output` and `cval` to the result."""

import warnings
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .._arrays.devices import HOST, is_cupy, is_dask
from .._arrays.operands import addressable, as_host_array
from .._base.arguments import as_number, as_real
from .._base.dtypes import DType, native
from .._base.layout import overlaps_itself
from .._base.types import Array
from .._ops.filters import FilterPass, Merge, run_filter

# A filter is a sum of terms, and each term a list of passes.
Terms: TypeAlias = Sequence[Sequence[FilterPass]]

_TYPES = {np.dtype(code).type for code in "?bBhHiIlLqQfdFD"}
_PLAIN_TYPES = {np.dtype(code) for code in "bBhHiIlLfdFD"}  # in native byte order


def as_input(input: Any) -> Array:
    x = input if type(input) is np.ndarray or is_dask(input) else as_host_array("input", input)
    if x.dtype.type not in _TYPES:
        raise _unsupported("input", x.dtype)
    return x


def apply(
    x: Array,
    terms: Terms,
    output: Any,
    cval: Any,
    *,
    has_complex_weights: bool = False,
    as_magnitude: bool = False,
) -> Array:
    """The sum of the terms, or with `as_magnitude` the root of the sum of their squares."""
    fill = cval if type(cval) is float else _as_fill(cval, x)
    is_usual = output is None and len(terms) == 1 and not (has_complex_weights or as_magnitude)
    if is_usual and type(x) is np.ndarray and x.dtype in _PLAIN_TYPES and x.flags.aligned:
        run_filter(y := HOST.empty(x.shape, x.dtype), x, terms[0], fill)
        return y
    dtype = _result_type(x, output, has_complex_weights)
    if type(x) is not np.ndarray:
        return _apply_lazily(x, terms, output, dtype, fill, as_magnitude)
    if not isinstance(output, np.ndarray):
        return _filtered(x, terms, dtype, fill, as_magnitude)

    y = _checked_output(output, x)
    operands = [x, *(w for term in terms for _, w, _ in term if w is not None)]
    if HOST.is_addressable(y) and not any(np.may_share_memory(y, other) for other in operands):
        _write(y, x, terms, fill, as_magnitude)
    else:
        y[...] = _filtered(x, terms, native(dtype), fill, as_magnitude)
    return output


def _filtered(x: Array, terms: Terms, dtype: DType, fill: complex, as_magnitude: bool) -> Array:
    if not dtype.isnative:
        return _filtered(x, terms, native(dtype), fill, as_magnitude).astype(dtype)
    y = HOST.empty(x.shape, dtype)
    _write(y, x, terms, fill, as_magnitude)
    return y


def _write(y: Array, x: Array, terms: Terms, fill: complex, as_magnitude: bool) -> None:
    x, kind = addressable(x), y.dtype.kind
    if not terms:
        y[...] = x
    elif as_magnitude and kind == "c":
        y[...] = np.sqrt(sum(_filtered(x, [term], y.dtype, fill, False) ** 2 for term in terms))
    else:
        for i, term in enumerate(terms):
            is_last = i == len(terms) - 1
            run_filter(y, x, term, fill, Merge(as_magnitude, i > 0, as_magnitude and is_last))
    if kind == "b":  # the kernels have written bytes of any value
        np.not_equal(y.view(np.uint8), 0, out=y)


def _apply_lazily(
    x: Array, terms: Terms, output: Any, dtype: DType, fill: complex, as_magnitude: bool
) -> Array:
    from .._dask import lazy_filter  # which imports Dask

    if _is_array(output):
        raise TypeError("output must be a dtype with a Dask array; store the result with .store()")
    # The caller may change the weights before the result is computed.
    terms = deepcopy(terms)
    options = {"terms": terms, "dtype": dtype, "fill": fill, "as_magnitude": as_magnitude}
    spans = [span for term in terms for spans, _, _ in term for span in spans]
    return lazy_filter(partial(_filtered_chunk, **options), x, spans, dtype)


def _filtered_chunk(chunk: Any, **options: Any) -> Array:
    return _filtered(as_host_array("a chunk", chunk), **options)


def _as_fill(cval: Any, x: Array) -> complex:
    return as_number("cval", cval) if x.dtype.kind == "c" else as_real("cval", cval)


def _is_array(output: Any) -> bool:
    return isinstance(output, (np.ndarray, list)) or is_dask(output) or is_cupy(output)


def _result_type(x: Array, output: Any, has_complex_weights: bool) -> DType:
    is_complex = has_complex_weights or x.dtype.kind == "c"
    if output is None:
        return np.promote_types(x.dtype, np.complex64) if is_complex else native(x.dtype)
    if _is_array(output) and not isinstance(output, np.ndarray):
        error = RuntimeError if isinstance(output, list) else TypeError
        raise error(f"output must be a NumPy array or a dtype, got {type(output).__name__}")
    dtype: DType = output.dtype if _is_array(output) else np.dtype(output)
    if is_complex and dtype.kind != "c" and isinstance(output, (type, np.dtype)):
        warnings.warn(f"promoting specified output dtype to complex, from {dtype}", stacklevel=4)
        dtype = np.promote_types(dtype, np.complex64)
    if dtype.type not in _TYPES:
        raise _unsupported("output", dtype)
    if is_complex != (dtype.kind == "c"):
        raise RuntimeError(
            f"output has dtype {dtype}, but the result is {'complex' if is_complex else 'real'}"
        )
    return dtype


def _checked_output(output: Array, x: Array) -> Array:
    y = np.asarray(output)
    if y.shape != x.shape:
        raise RuntimeError(f"output has shape {y.shape}, but must have shape {x.shape}")
    if not y.flags.writeable:
        raise ValueError("output is read-only")
    if overlaps_itself(y):
        raise ValueError(f"output overlaps itself, with shape {y.shape} and strides {y.strides}")
    return y


def _unsupported(name: str, dtype: DType) -> RuntimeError:
    return RuntimeError(
        f"{name} has dtype {dtype}, but must be bool, an integer, float32, float64, complex64 or "
        "complex128"
    )
