"""The convolutions and polyphase filters of `scipy.signal`, with its signatures, on our kernels."""

from ._convolutions import convolve, convolve2d, correlate, correlate2d, fftconvolve, oaconvolve
from ._resampling import resample_poly, upfirdn

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "fftconvolve",
    "oaconvolve",
    "resample_poly",
    "upfirdn",
]
