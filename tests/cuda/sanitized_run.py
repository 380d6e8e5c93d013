"""A short run of every kind of kernel, for compute-sanitizer. Each array is its own allocation."""

import cupy
import numpy as np
from each_algorithm import PASSES, run
from gpu_kernels import forced
from test_cupy import DENSE, NARROW, check_exactly, on_gpu, whole_numbers

import pyconvops as co

cupy.cuda.set_allocator(None)  # in the pool, a stray access would land in a neighbour

for dtype in (np.float32, np.float16):
    for channels_last in (False, True):
        for kernel, layers, parts in (
            ("64x64", DENSE, 1),
            ("64x64", DENSE, 2),
            ("stencil", NARROW, 2),
        ):
            for layer in layers:
                check_exactly(layer, dtype, channels_last, kernel, parts)
        x = on_gpu(whole_numbers((2, 12, 10, 14), dtype), channels_last)
        co.max_pool_backward(co.max_pool(x, 3, stride=2), x, 3, stride=2)
        co.avg_pool_backward(co.avg_pool(x, 3, stride=2), x.shape, 3, stride=2)
        co.depth2space(co.space2depth(co.log_quantize(x), 2), 2)
    x, w = on_gpu(whole_numbers((3, 200), dtype)), on_gpu(whole_numbers((52, 200), dtype))
    co.linear_backward(co.linear(x, w), x, w)
    co.quantized_linear_backward(co.quantized_linear(x, w), x, w, mask_saturated=True)
    co.quantized_linear(x, co.pack_log_weights(w))
    co.ctc_loss_and_grad(on_gpu(whole_numbers((20, 2, 7), dtype)), [[1, 2, 2], [6]])
for channels_last in (False, True):
    layer = DENSE[0]
    x, w, _, gy = (on_gpu(whole_numbers(s), channels_last and len(s) > 1) for s in layer.shapes())
    x[0, 0, 0, 0] = np.nan  # for the direct sums
    for which in PASSES:
        with forced("winograd"):
            run(layer, which, x, w, gy)
for layer in DENSE[-1], *NARROW[-2:]:
    x, w = (co.quantize(on_gpu(whole_numbers(s))) for s in (layer.x_shape, layer.w_shape))
    int8_layer = getattr(co, "int8_" + layer.name)
    int8_layer(x, w, **layer.options, dtype=np.uint8, scale=0.5).dequantize()
cupy.cuda.Device().synchronize()
print("Every kind of kernel has run.")
