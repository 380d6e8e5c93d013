"""Power-of-two quantization by its definition, in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np


def _quantize_one(value, max_exponent, min_exponent):
    if value == 0 or math.isnan(value):
        return value
    exponent = math.inf
    if math.isfinite(value):
        fraction, exponent = math.frexp(value)
        exponent -= Fraction(fraction) ** 2 < Fraction(1, 2)
    if exponent < min_exponent:
        return math.copysign(0, value)
    exponent = min(exponent, max_exponent)
    return math.copysign(math.ldexp(1, exponent) if exponent < 1024 else math.inf, value)


def quantize(x, max_exponent=0, min_exponent=-math.inf):
    x = np.asarray(x).astype(np.float64)
    powers = [_quantize_one(value, max_exponent, min_exponent) for value in x.ravel().tolist()]
    return np.reshape(powers, x.shape)
