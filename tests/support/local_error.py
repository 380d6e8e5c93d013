"""The bound on each output's own error, and data that strains it."""

import numpy as np
from layer_reference import NUMPY_MODES, widen

PLAIN_BOUNDS = {4: 5e-5, 8: 1e-12}
WIDER_BOUND, WIDER_STEPS = 20, 8


def _windows(layer, wider):
    """For each axis of a conv: its length n, and sources[output, tap], where n is a zero."""
    for axis, (n, taps) in enumerate(zip(layer.x_shape[2:], layer.w_shape[2:], strict=True)):
        stride, dilation, padding = (
            value[axis] if isinstance(value := layer.options.get(name, default), tuple) else value
            for name, default in (("stride", 1), ("dilation", 1), ("padding", 0))
        )
        offsets = dilation * np.arange(taps)
        more = WIDER_STEPS * max(stride, dilation) * wider
        if wider:
            offsets = np.arange(offsets[-1] + 1 + 2 * more)
        mode = NUMPY_MODES.get(layer.options.get("padding_mode"))
        how = {"mode": mode} if mode else {"constant_values": n}
        padded = np.pad(np.pad(np.arange(n), padding, **how), more, constant_values=n)
        yield n, padded[stride * np.arange(layer.y_shape[2 + axis])[:, None] + offsets]


def local_bounds(layer, data, w, transposed):
    """The error allowed at each output of a conv's forward pass, or of its input gradient."""
    groups = layer.options.get("groups", 1)
    weights = np.abs(widen(w)).reshape(groups, len(w) // groups, w.shape[1], -1)
    wider = weights.shape[1] * weights.shape[2] >= 16
    peaks = np.abs(widen(data)).reshape(len(data), groups, -1, *data.shape[2:]).max(2)
    for n, sources in _windows(layer, wider):
        lines = np.moveaxis(peaks, 2, 0)
        if transposed:
            found = np.zeros((n + 1, *lines.shape[1:]))
            np.maximum.at(found, sources, lines[:, None])
            found = found[:n]
        else:
            found = np.concatenate([lines, np.zeros_like(lines[:1])])[sources].max(1)
        peaks = np.moveaxis(found, 0, -1)
    sums = weights.sum((1 if transposed else 2, 3))
    bounds = peaks[:, :, None] * sums.reshape(*sums.shape, *[1] * (data.ndim - 2))
    share = PLAIN_BOUNDS[data.real.itemsize] * (WIDER_BOUND if wider else 1)
    return share * bounds.reshape(len(data), -1, *bounds.shape[3:])


def _stars(rng, shape, share=0.002):
    return np.where(rng.random(shape) < share, 10 ** rng.uniform(0, 12, shape), 1)


def _patches(rng, shape, levels):
    """Boxes of random sizes, each with one of the levels in all channels."""
    index = [np.cumsum(rng.random(n) < 4 / n) for n in shape[2:]]
    table = rng.choice(levels, (shape[0], 1, *(i[-1] + 1 for i in index)))
    return table[(..., *np.ix_(*index))]


def _fade(rng, shape):
    decades = sum(np.ix_(*(np.linspace(0, 20 / len(shape[2:]), n) for n in shape[2:])))
    return 10.0 ** (rng.choice([-1, 1]) * (decades - 10))


def _scales(rng, shape):
    return 10 ** rng.uniform(-12, 12, (*shape[:2], *[1] * len(shape[2:])))


# Each multiplies normally distributed data, or a constant.
ENVELOPES = {
    "stars": _stars,
    "crowded stars": lambda rng, shape: _stars(rng, shape, 0.1),
    "sparse": lambda rng, shape: rng.random(shape) < 0.002,
    "silences": lambda rng, shape: _patches(rng, shape, [0, 1]),
    "levels": lambda rng, shape: _patches(rng, shape, [0, 1e-9, 1e-4, 0.01, 1, 1e20]),
    "fade": _fade,
    "scales": _scales,
}
