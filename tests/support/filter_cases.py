"""Random arrays and options for the SciPy functions, and comparisons with SciPy's."""

import inspect

import numpy as np

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
INTEGERS = ("u1", "i1", "u2", "i2", "u4", "i4", "i8")
FLOATS = ("f4", "f4", "f8")
COMPLEXES = ("c8", "c16")


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng, ndim, size=20_000):
    """Sides from 1 to some hundreds, so that lines, channels and tiles all occur."""
    shape = [int(pick(rng, (1, 2, 3, 4, 5, 9, 16, 17, 33, 70, 131, 300))) for _ in range(ndim)]
    while np.prod(shape) > size:
        shape[rng.integers(ndim)] = int(rng.integers(1, 9))
    return tuple(shape)


def random_values(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return rng.integers(max(info.min, -(10**9)), min(info.max, 10**9), shape, dtype, True)
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def in_any_layout(rng, array):
    """The same values: in C order, or permuted, reversed, with gaps or byte-swapped."""
    if rng.random() < 0.4 or not array.ndim:
        return array
    order = rng.permutation(array.ndim)
    steps = [int(pick(rng, (1, 1, 1, -1, 2))) for _ in order]
    dtype = array.dtype.newbyteorder() if rng.random() < 0.1 else array.dtype
    room = np.zeros(
        [array.shape[a] * abs(step) for a, step in zip(order, steps, strict=True)], dtype
    )
    view = room[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = array
    return view


def random_array(rng, dtypes, ndim=None, size=20_000):
    shape = random_shape(rng, int(rng.integers(1, 5)) if ndim is None else ndim, size)
    return in_any_layout(rng, random_values(rng, shape, pick(rng, dtypes)))


def random_axes(rng, ndim):
    """None, or some of the axes in any order. And how many that makes."""
    if rng.random() < 0.5:
        return None, ndim
    count = int(rng.integers(1, ndim + 1))
    return tuple(int(a) - ndim * int(rng.integers(2)) for a in rng.permutation(ndim)[:count]), count


def random_origin(rng, taps):
    return int(rng.integers(-(taps // 2), (taps - 1) // 2 + 1))


def assert_like(ours, theirs, scale=None):
    """Integers are equal, and floats differ by some roundings of `scale`."""
    assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
    if ours.dtype.kind in "biu":
        return np.testing.assert_array_equal(ours, theirs)
    if scale is None:
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    tolerance = {2: 2e-3, 4: 4e-6, 8: 1e-12}[ours.real.itemsize]
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * float(scale))


def parameters_of(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
