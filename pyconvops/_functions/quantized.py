"""Arrays of eight bits, with the scale and the zero point that say what they stand for."""

from typing import Any, NoReturn, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._arrays.devices import device_of, is_cupy
from .._arrays.operands import as_array, as_operands, real_dtype
from .._arrays.transfers import download, upload
from .._base.dtypes import (
    FLOAT64,
    FLOAT_NAMES,
    DType,
    arithmetic_type,
    as_dtype,
    is_eight_bit,
    is_float,
)
from .._base.quantization import as_axis, as_eight_bit_type, as_scales, as_zero_points, spanning
from .._base.types import Array, Result, Shape
from .._ops.affine import Dequantize, Quantize
from .._ops.copies import as_float
from .._ops.op import Call
from .dispatch import array_function


class Quantized:
    """The real numbers ``(values - zero_point) * scale``.

    Parameters
    ----------
    values : array of int8 or uint8
        It is held as it is, with any strides and on either device.
    scale : float, or one for each index along `axis`
        Positive and finite. It is kept as a read-only float32 NumPy array.
    zero_point : int, or one for each index along `axis`
        The value that stands for 0. It is kept as a read-only int32 NumPy array.
    axis : int, optional
        It is kept counted from the front.

    Examples
    --------
    >>> q = co.Quantized(np.uint8([10, 12, 30]), scale=0.5, zero_point=10)
    >>> q
    <Quantized uint8 of shape (3,), scale 0.5, zero point 10>
    >>> q.dequantize()
    array([ 0.,  1., 10.], dtype=float32)
    """

    __module__ = "pyconvops"
    __slots__ = ("_axis", "_scale", "_values", "_zero_point")

    def __init__(
        self,
        values: Array,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        axis: SupportsIndex | None = None,
    ) -> None:
        values = as_array("values", values)
        if not is_eight_bit(values.dtype):
            raise TypeError(f"values has dtype {values.dtype}, but must be int8 or uint8")
        self._values, self._axis = values, as_axis(axis, values.shape)
        self._scale, self._zero_point = as_quantization(
            scale, zero_point, values.dtype, values.shape, self._axis
        )

    @classmethod
    def _of(
        cls, values: Array, scale: Array, zero_point: Array, axis: int | None = None
    ) -> "Quantized":
        """Of parts that have been checked."""
        new = cls.__new__(cls)
        new._values, new._scale, new._zero_point, new._axis = values, scale, zero_point, axis
        return new

    @property
    def values(self) -> Result:
        return self._values

    @property
    def scale(self) -> Result:
        return self._scale

    @property
    def zero_point(self) -> Result:
        return self._zero_point

    @property
    def axis(self) -> int | None:
        return self._axis

    @property
    def shape(self) -> Shape:
        shape: Shape = self._values.shape
        return shape

    def dequantize(self, dtype: DTypeLike = np.float32) -> Result:
        """The real numbers, as a new array of a float dtype on the device of `values`."""
        if not is_float(real := as_dtype("dtype", dtype)):
            raise TypeError(f"dtype must be {FLOAT_NAMES}; got {real}")
        scale, zero_point = beside(self._values, self._scale, self._zero_point)
        return _dequantize(self._values, scale, zero_point, real, self._axis)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("only the int8 layers read a Quantized; dequantize() gives an array")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._values, self._scale, self._zero_point, self._axis)

    def __repr__(self) -> str:
        meaning = f"scale {self._scale!s}, zero point {self._zero_point!s}"
        if self._scale.ndim or self._zero_point.ndim:
            meaning = f"by index along axis {self._axis}"
        return f"<Quantized {self._values.dtype} of shape {self.shape}, {meaning}>"


def quantize(
    x: Array,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
    *,
    dtype: DTypeLike = np.int8,
    axis: SupportsIndex | None = None,
) -> Quantized:
    """Round ``x / scale`` to the nearest even, add the zero point, and saturate.

    This is ONNX's QuantizeLinear. NaN gives the zero point.

    Parameters
    ----------
    x : array
        The real numbers.
    scale, zero_point : optional
        As for `Quantized`. With `scale` alone the zero point is 0. With neither, they are chosen
        to hold all of `x`, which must be finite: int8 gets ``max|x| / 127`` and 0, and uint8
        spreads ``min(x, 0)`` to ``max(x, 0)`` over 0 to 255.
    dtype : int8 or uint8
        The type of the values.
    axis : int, optional
        Each index along it may have a scale and a zero point of its own.

    Returns
    -------
    Quantized
        On the device of `x`, and channels-last if `x` is.

    Examples
    --------
    >>> co.quantize([-1.0, 0.25, 0.75, 99.0], scale=0.5).values
    array([ -2,   0,   2, 127], dtype=int8)
    >>> co.quantize([[-127.0, 3.0], [0.5, 254.0]], axis=0).scale
    array([1., 2.], dtype=float32)
    """
    x = as_operands({"x": x}, real_dtype)["x"]
    stored, along = as_eight_bit_type("dtype", dtype), as_axis(axis, x.shape)
    if scale is None and zero_point is not None:
        raise ValueError("zero_point has been given without a scale")
    if scale is None:
        scale, zero_point = spanning(*_extremes(x, along), stored)
    entries = as_quantization(
        scale, 0 if zero_point is None else zero_point, stored, x.shape, along
    )
    scale, zero_point = beside(x, *entries)
    return Quantized._of(_quantize(x, scale, zero_point, stored, along), *entries, along)


def as_quantization(
    scale: Any, zero_point: Any, dtype: DType, shape: Shape = (), axis: int | None = None
) -> tuple[Array, Array]:
    """The two as a `Quantized` keeps them."""
    return (
        as_scales(download(as_array("scale", scale)), shape, axis),
        as_zero_points(download(as_array("zero_point", zero_point)), dtype, shape, axis),
    )


def beside(array: Array, *entries: Array) -> tuple[Array, ...]:
    """Scales and zero points on the device of `array`."""
    if not is_cupy(array):
        return entries
    return tuple(upload(device_of(array), x) for x in entries)


def _extremes(x: Array, axis: int | None) -> tuple[Array, Array]:
    """The least and the greatest value, at each index along `axis`, as float64 on the host."""
    if x.size == 0:
        zeros = np.zeros(() if axis is None else x.shape[axis])
        return zeros, zeros
    others, device = tuple(a for a in range(x.ndim) if a != axis), device_of(x)
    with device.current(), np.errstate(invalid="ignore"):
        low, high = (device.xp.asarray(y).astype(FLOAT64) for y in (x.min(others), x.max(others)))
    return download(low), download(high)


@array_function("x", "scale", "zero_point")
def _quantize(x: Array, scale: Array, zero_point: Array, dtype: DType, axis: int | None) -> Call:
    return Quantize(dtype, axis)(as_float(x, arithmetic_type(x.dtype)), scale, zero_point)


@array_function("values", "scale", "zero_point")
def _dequantize(
    values: Array, scale: Array, zero_point: Array, dtype: DType, axis: int | None
) -> Call:
    return Dequantize(dtype, axis)(values, scale, zero_point)
