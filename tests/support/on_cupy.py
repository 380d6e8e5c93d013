"""Runs a public function on CuPy copies of NumPy operands, so that one test serves both devices.

The copies have the originals' strides and alignment, and overlap where those do. They are on
GPU 0, and where there are more GPUs, the tests run with another one current.
"""

import ctypes
import functools
import inspect

import cupy
import numpy as np

from pyconvops import Quantized

OPERANDS = ("x", "w", "b", "gy", "y", "logits")
ALIGNMENT = 256
HOME = 0


def away_from_home():
    return cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1)


def byte_range(array):
    reach = [step * (n - 1) for step, n in zip(array.strides, array.shape, strict=True)]
    start = array.ctypes.data
    return start + sum(min(r, 0) for r in reach), start + sum(
        max(r, 0) for r in reach
    ) + array.itemsize


class Mirror:
    """Device copies of the stretches of host memory that some arrays cover."""

    def __init__(self, arrays):
        ranges = []
        for low, high in sorted(byte_range(array) for array in arrays if array.size):
            if ranges and low < ranges[-1][1]:
                ranges[-1][1] = max(high, ranges[-1][1])
            else:
                ranges.append([low, high])
        self.blocks = []
        for low, high in ranges:
            origin = low - low % ALIGNMENT
            image = np.zeros(high - origin, np.uint8)
            ctypes.memmove(image.ctypes.data + low - origin, low, high - low)
            with cupy.cuda.Device(HOME):
                self.blocks.append((origin, low, high, cupy.asarray(image)))

    def _locate(self, array):
        address = array.ctypes.data
        return next((b, address - start) for start, lo, hi, b in self.blocks if lo <= address < hi)

    def view(self, array):
        if array.size == 0:
            with cupy.cuda.Device(HOME):
                return cupy.empty(array.shape, array.dtype)
        block, offset = self._locate(array)
        return cupy.ndarray(array.shape, array.dtype, block.data + offset, array.strides)

    def read_back(self, array):
        if array.size and array.flags.writeable:
            block, offset = self._locate(array)
            array[...] = np.ndarray(array.shape, array.dtype, to_host(block), offset, array.strides)


def to_host(array):
    """A NumPy copy whose axes lie in the same order."""
    order = np.argsort([-step for step in array.strides], kind="stable").tolist()
    with array.device:
        return array.transpose(order).get().transpose(np.argsort(order))


def with_values(q, values):
    return Quantized(values, q.scale, q.zero_point, q.axis)


def through_cupy(function):
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args, **kwargs):
        arguments = signature.bind(*args, **kwargs).arguments
        quantized = {name: q for name, q in arguments.items() if isinstance(q, Quantized)}
        operands = {name: q.values for name, q in quantized.items()} | {
            name: np.asarray(value)
            for name, value in arguments.items()
            if name in OPERANDS and isinstance(value, (np.ndarray, list))
        }
        out = arguments.get("out")
        several = isinstance(out, (tuple, list))
        outs = [array for array in (out if several else [out]) if isinstance(array, np.ndarray)]
        mirror = Mirror([*operands.values(), *outs])
        views = {id(array): mirror.view(array) for array in outs}
        arguments.update({name: mirror.view(array) for name, array in operands.items()})
        arguments.update({name: with_values(q, arguments[name]) for name, q in quantized.items()})
        if out is not None:
            arguments["out"] = (
                [views.get(id(o), o) for o in out] if several else views.get(id(out), out)
            )
        try:
            result = function(**arguments)
        finally:
            for array in outs:
                mirror.read_back(array)

        def fetch(value):
            if isinstance(value, Quantized):
                return with_values(value, fetch(value.values))
            assert not isinstance(value, np.ndarray), "CuPy operands must give CuPy results"
            if not isinstance(value, cupy.ndarray):
                return value
            assert value.device.id == HOME, "results must be on the operands' GPU"
            given = [array for array in outs if views[id(array)] is value]
            return given[0] if given else to_host(value)

        if isinstance(result, tuple):
            return getattr(result, "_make", tuple)(map(fetch, result))
        return fetch(result)

    return call
