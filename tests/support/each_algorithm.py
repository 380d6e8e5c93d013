"""Runs a convolution's passes under each algorithm that applies, on the device under test."""

import math

import gpu_kernels

from pyconvops import _cpu
from pyconvops._ops.layers.conv import ConvOptions, conv_layer
from pyconvops._ops.layers.layer import Pass

PASSES = ("forward", "backward_input", "backward_weight")

on_gpu = False  # conftest.py sets it under --cupy


def run(layer, which, x, w, gy, option="auto"):
    if which == "forward":
        return layer.run(x, w, algorithm=option)
    operand, shape = (w, x.shape) if which == "backward_input" else (x, w.shape)
    return layer.call("_" + which, gy, operand, shape, algorithm=option)


def each_algorithm(layer, arrays, option="auto", within=math.inf):
    """For each pass and algorithm: a label, the pass's number, and a function that runs it.

    `arrays` are x, w and gy. CPU algorithms that cost more than `within` times the best are left
    out. On a GPU, each tile of implicit GEMM counts as an algorithm, and Winograd is left to
    tests/cuda/test_cupy_winograd.py.
    """
    if on_gpu:
        return _each_gpu_kernel(layer, arrays, option)
    return _each_cpu_algorithm(layer, arrays, option, within)


def _each_gpu_kernel(layer, arrays, option):
    x, w, _ = arrays
    tiles = gpu_kernels.tiles_that_fit(x.dtype)
    if gpu_kernels.is_emulated() and w.shape[1] == 1:
        tiles = tiles[-1:]  # One channel fills none of them, and the wider ones would take minutes.
    stencil = ["stencil"] if 1 <= x.ndim - 2 <= 3 else []
    for number, which in enumerate(PASSES):
        for kernel in (*tiles, *stencil):

            def call(*operands, which=which, kernel=kernel):
                with gpu_kernels.forced(kernel):
                    return run(layer, which, *(operands or arrays), option)

            yield f"{which} by {kernel}", number, call


def _each_cpu_algorithm(layer, arrays, option, within):
    x, w, gy = arrays
    resolved = conv_layer(
        (x.dtype, w.dtype), x.shape, w.shape, ConvOptions(**layer.options), option
    )
    for number, which in enumerate(PASSES):
        costs = resolved.estimates(Pass(number), x, w, gy)
        limit = within * min(costs.values())
        for algorithm in (name for name, cost in costs.items() if cost <= limit):

            def call(*operands, which=which, algorithm=algorithm):
                _cpu.force_conv_algorithm(algorithm)
                try:
                    return run(layer, which, *(operands or arrays), option)
                finally:
                    _cpu.force_conv_algorithm("")

            yield f"{which} by {algorithm}", number, call
