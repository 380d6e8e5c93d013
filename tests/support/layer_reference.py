"""Conv, deconv and linear by their definitions, in double precision, sharing no code with ours."""

import math
from dataclasses import dataclass, field

import numpy as np

import pyconvops as co

NUMPY_MODES = {
    "reflect": "reflect",
    "symmetric": "symmetric",
    "replicate": "edge",
    "circular": "wrap",
}


def widen(array):
    array = np.asarray(array)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


@dataclass
class Layer:
    """A call's shapes and geometry. `run` and `run_backward` call the library."""

    name: str
    x_shape: tuple
    w_shape: tuple
    options: dict = field(default_factory=dict)

    def call(self, suffix, *args, **kwargs):
        return getattr(co, self.name + suffix)(*args, **self.options, **kwargs)

    def run(self, *args, **kwargs):
        return self.call("", *args, **kwargs)

    def run_backward(self, *args, **kwargs):
        return self.call("_backward", *args, **kwargs)

    @property
    def channel_axis(self):
        return -1 if self.name == "linear" else 1

    @property
    def y_shape(self):
        if self.name == "linear":
            return (*self.x_shape[: self._batch_axes()], self.w_shape[0])
        if self.name == "conv":
            return (self.x_shape[0], self.w_shape[0], *(len(s) for _, s in self._axes()))
        return (self.x_shape[0], self.w_shape[1] * self._groups(), *(n for n, _ in self._axes()))

    def shapes(self):
        """Those of x, w, b and y."""
        return self.x_shape, self.w_shape, (self.y_shape[self.channel_axis],), self.y_shape

    def forward(self, x, w, b=None):
        x, w = widen(x), widen(w)
        if self.name == "linear":
            y = self._matrix(x) @ w.T
            return y.reshape(self.y_shape) + (0 if b is None else widen(b))
        y = self._gather(x, w) if self.name == "conv" else self._scatter(x, w)
        return y if b is None else y + widen(b).reshape(-1, *[1] * (y.ndim - 2))

    def backward(self, gy, x, w):
        gy, x, w = widen(gy), widen(x), widen(w)
        if self.name == "linear":
            gy = self._matrix(gy)
            return (gy @ w.conj()).reshape(x.shape), gy.T @ self._matrix(x).conj(), gy.sum(0)
        gb = gy.sum((0, *range(2, gy.ndim)))
        if self.name == "conv":
            return self._scatter(gy, w.conj()), self._correlate(gy, x.conj()), gb
        return self._gather(gy, w.conj()), self._correlate(x.conj(), gy), gb

    def _batch_axes(self):
        default = len(self.x_shape) - 1 if self.x_shape[-1] == self.w_shape[1] else 1
        return self.options.get("batch_axes", default)

    def _matrix(self, array):
        kept = self._batch_axes()
        return array.reshape(math.prod(array.shape[:kept]), math.prod(array.shape[kept:]))

    def _groups(self):
        return self.options.get("groups", 1)

    def _option(self, name, axis, default):
        value = self.options.get(name, default)
        return value[axis] if isinstance(value, (tuple, list)) else value

    def _axes(self):
        """The convolution's input length n, and sources[output, tap], where n stands for a zero."""
        for axis, (n, k) in enumerate(zip(self.x_shape[2:], self.w_shape[2:], strict=True)):
            s, d = self._option("stride", axis, 1), self._option("dilation", axis, 1)
            e = d * (k - 1) + 1
            padding = self._option("padding", axis, 0)
            size = self._option("output_size", axis, None)
            if padding == "same":
                length = n if self.name == "conv" else size or n * s
                total = max((math.ceil(length / s) - 1) * s + e - length, 0)
                before, after, size = total // 2, total - total // 2, length
            else:
                padding = {"valid": 0, "full": e - 1}.get(padding, padding)
                before, after = padding if isinstance(padding, tuple) else (padding, padding)
            if self.name == "conv":
                rounded = math.ceil if self.options.get("cover_all") else math.floor
                m = rounded((n + before + after - e) / s) + 1
            else:
                extra = self._option("output_padding", axis, 0)
                m, n = n, size or s * (n - 1) + e - before - after + extra
            mode = NUMPY_MODES.get(self.options.get("padding_mode"))
            how = {"mode": mode} if mode else {"constant_values": n}
            padded = np.append(np.pad(np.arange(n), (before, after), **how), n)
            positions = s * np.arange(m)[:, None] + d * np.arange(k)
            yield n, padded[np.minimum(positions, len(padded) - 1)]

    def _taps(self):
        """Each tap's index into the filter, and into the input with a zero after each axis."""
        sources = [s for _, s in self._axes()]
        for tap in np.ndindex(self.w_shape[2:]):
            yield (..., *tap), (..., *np.ix_(*(s[:, t] for s, t in zip(sources, tap, strict=True))))

    def _grouped(self, data):
        g = self._groups()
        return data.reshape(len(data), g, data.shape[1] // g, math.prod(data.shape[2:]))

    def _blocks(self, matrix):
        return matrix.reshape(self._groups(), len(matrix) // self._groups(), matrix.shape[1])

    def _gather(self, x, w):
        x = np.pad(x, [(0, 0)] * 2 + [(0, 1)] * (x.ndim - 2))
        y = sum(self._blocks(w[tap]) @ self._grouped(x[read]) for tap, read in self._taps())
        return y.reshape(len(x), len(w), *(len(s) for _, s in self._axes()))

    def _scatter(self, y, w):
        lengths = [n for n, _ in self._axes()]
        leading = (len(y), w.shape[1] * self._groups())
        x = np.zeros((*leading, *(n + 1 for n in lengths)), np.result_type(y, w))
        for tap, read in self._taps():
            part = self._blocks(w[tap]).swapaxes(1, 2) @ self._grouped(y)
            np.add.at(x, read, part.reshape(leading + y.shape[2:]))
        return x[(..., *map(slice, lengths))]

    def _correlate(self, y, x):
        x = np.pad(x, [(0, 0)] * 2 + [(0, 1)] * (x.ndim - 2))
        w = np.zeros(self.w_shape, np.result_type(y, x))
        for tap, read in self._taps():
            products = self._grouped(y) @ self._grouped(x[read]).swapaxes(2, 3)
            w[tap] = products.sum(0).reshape(self.w_shape[:2])
        return w


def relative_error(result, exact):
    assert result.shape == exact.shape
    return np.abs(widen(result) - exact).max() / np.abs(exact).max()


def assert_matches(result, exact, dtype=None, tolerance=0.0):
    """`result` is `exact` rounded to its dtype, or within `tolerance` and a rounding of that."""
    assert result.shape == exact.shape
    assert dtype is None or result.dtype == dtype
    if result.dtype.kind != "c":
        exact = exact.real
    if tolerance == 0:
        np.testing.assert_array_equal(widen(result), widen(exact.astype(result.dtype)))
    else:
        rounding = {2: 2.0**-7 if result.dtype != np.float16 else 2.0**-10}.get(
            result.itemsize, 2e-7
        )
        scale = max(np.abs(exact).max(initial=0), 10)
        np.testing.assert_allclose(widen(result), exact, rtol=rounding, atol=tolerance * scale)
