"""Weights that are powers of two, stored in 4 or 8 bits each."""

import math
import os
from typing import Any, NoReturn, SupportsIndex

from .. import _weights_file
from .._arrays.devices import HOST, cuda_device, device_of, is_cupy_device
from .._arrays.operands import as_operands, real_dtype
from .._arrays.transfers import download, upload
from .._base.arguments import as_int, show
from .._base.dtypes import FLOAT32, is_integer
from .._base.errors import ShapeError
from .._base.types import Array, Result
from .._ops.copies import Cast
from .._ops.quantize import CodeFormat, LargestMagnitude, PackWeights, UnpackWeights
from .._ops.running import compute
from .._weights_file import BIT_WIDTHS, LEAST_EXPONENT, Packed


class LogWeights:
    """A matrix of weights that `pack_log_weights` has quantized and packed. It never changes.

    `quantized_linear` takes it in place of `w`.

    Examples
    --------
    >>> packed = co.pack_log_weights(np.full((10, 64), 0.3))
    >>> packed
    <LogWeights of shape (10, 64), 4 bits each, on the host>
    >>> packed.nbytes
    320
    """

    __module__ = "pyconvops"
    _description: Packed

    def __init__(self) -> None:
        raise TypeError("LogWeights come from pack_log_weights or LogWeights.load")

    @classmethod
    def _of(cls, description: Packed) -> "LogWeights":
        weights = cls.__new__(cls)
        weights._description = description
        return weights

    @property
    def _codes(self) -> Array:
        return self._description.codes

    @property
    def _format(self) -> CodeFormat:
        _, columns, bits, top_exponent = self._description
        return CodeFormat(columns, bits, top_exponent)

    @property
    def shape(self) -> tuple[int, int]:
        """(M, K), as the weights had."""
        return self._codes.shape[0], self._description.columns

    @property
    def bits(self) -> int:
        """The bits that each weight takes: 4 or 8."""
        return self._description.bits

    @property
    def nbytes(self) -> int:
        """The bytes that all the weights take."""
        return int(self._codes.size)

    def unpack(self) -> Result:
        """The stored weights, as a new float32 array on the same device."""
        return compute(UnpackWeights(self._format), [self._codes])

    def to_device(self, device: Any) -> "LogWeights":
        """The same weights on `device`, which is "cpu" or a `cupy.cuda.Device`."""
        if is_cupy_device(device):
            destination = cuda_device(device.id)
        elif isinstance(device, str) and device == "cpu":
            destination = HOST
        else:
            error = ValueError if isinstance(device, str) else TypeError
            raise error(f"device must be 'cpu' or a cupy.cuda.Device, got {show(device)}")
        if destination is device_of(self._codes):
            return self
        codes = upload(destination, download(self._codes))
        return self._of(self._description._replace(codes=codes))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned .npz file at exactly `path`. If that fails, an old file stays whole."""
        _weights_file.save(path, self._description._replace(codes=download(self._codes)))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "LogWeights":
        """Read what `save` wrote, onto the host. Any other file raises `ValueError`."""
        return cls._of(_weights_file.load(path))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("only quantized_linear reads LogWeights; unpack() gives an array")

    def __repr__(self) -> str:
        where = device_of(self._codes).name
        return f"<LogWeights of shape {self.shape}, {self.bits} bits each, on {where}>"


def pack_log_weights(w: Array, bits: SupportsIndex = 4) -> LogWeights:
    """Quantize a matrix of weights as `log_quantize` does, and store it in `bits` bits a weight.

    Each weight keeps its sign and one of the ``2**(bits - 1) - 1`` exponents that count down from
    the largest in the matrix. A smaller weight, or one too small for float32, becomes zero. One
    beyond ±1 saturates to ±1.

    Parameters
    ----------
    w : array of shape (M, K)
        The weights, with no NaN.
    bits : {4, 8}
        4 bits hold 7 exponents, and 8 bits hold 127.

    Returns
    -------
    LogWeights
        On the device of `w`.

    Examples
    --------
    >>> co.pack_log_weights([[0.9, -0.3, 0.02, 0.01]]).unpack()
    array([[ 1.      , -0.25    ,  0.015625,  0.      ]], dtype=float32)
    """
    w = as_operands({"w": w}, real_dtype)["w"]
    bits = as_int("bits", bits)
    if bits not in BIT_WIDTHS:
        raise ValueError(f"bits must be 4 or 8, got {bits}")
    if w.ndim != 2:
        raise ShapeError(f"w has shape {w.shape}, but must be a matrix (M, K)")
    if is_integer(w.dtype):
        w = compute(Cast(FLOAT32), [w])
    largest = float(download(compute(LargestMagnitude(), [w]))[0])
    code_format = CodeFormat(w.shape[1], bits, _top_exponent(largest))
    return LogWeights._of(code_format.with_codes(compute(PackWeights(code_format), [w])))


def _top_exponent(largest: float) -> int:
    """The exponent that `largest` is quantized to."""
    if math.isnan(largest):
        raise ValueError("w holds NaN, which packed weights cannot store")
    if largest == 0 or largest >= 1:
        return 0
    fraction, exponent = math.frexp(largest)
    # This float is the first above the square root of a half.
    return max(exponent - (fraction < math.sqrt(0.5)), LEAST_EXPONENT)
