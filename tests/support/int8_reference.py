"""Eight-bit operands, and their layers by the definition."""

from dataclasses import replace

import numpy as np

import pyconvops as co

EIGHT_BITS = (np.uint8, np.int8)


def any_values(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def any_quantized(rng, shape, dtype, axis=None, layout=np.array, centered=False):
    entries = () if axis is None else shape[axis]
    zero_point = np.iinfo(dtype).min + 128 if centered else any_values(rng, entries, dtype)
    values = layout(any_values(rng, shape, dtype))
    return co.Quantized(values, rng.uniform(0.01, 0.02, entries), zero_point, axis)


def along_axis(q, entries):
    return entries.reshape(entries.shape + (1,) * (len(q.shape) - 1 - (q.axis or 0)) * entries.ndim)


def less_zero(q):
    return q.values.astype(np.int64) - along_axis(q, q.zero_point)


def reals(q):
    return less_zero(q) * along_axis(q, q.scale).astype(np.float64)


def exact_sums(layer, x, w):
    """The reference works in float64, where every partial sum is a whole number below 2**53."""
    return layer.forward(less_zero(x), less_zero(w)).astype(np.int64)


def run(layer, *operands, **options):
    return replace(layer, name=f"int8_{layer.name}").run(*operands, **options)


def assert_quantizes(result, exact):
    """It may be one step off only within 1e-3 steps of a tie."""
    steps, limits = exact / np.float64(result.scale), np.iinfo(result.values.dtype)
    least, most = (
        np.clip(np.rint(steps + slack) + result.zero_point, limits.min, limits.max)
        for slack in (-1e-3, 1e-3)
    )
    assert result.shape == exact.shape
    assert ((least <= result.values) & (result.values <= most)).all()
