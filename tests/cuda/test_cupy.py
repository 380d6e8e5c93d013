"""What is particular to CuPy arrays. It runs on a GPU, or on the emulator with --emulate-cuda."""

import importlib
import time

import numpy as np
import pytest
from each_algorithm import PASSES, run
from fresh_python import run_code
from gpu_kernels import TILES, forced, tiles_that_fit
from layer_reference import Layer, relative_error, widen
from ml_dtypes import bfloat16

import pyconvops as co


def find_cupy():
    try:
        cupy = importlib.import_module("cupy")
        return cupy if co.config()["cuda"] and cupy.cuda.runtime.getDeviceCount() else None
    except (ImportError, RuntimeError):
        return None


cupy = find_cupy()
pytestmark = pytest.mark.skipif(cupy is None, reason="needs CuPy, a GPU and the CUDA kernels")
needs_gpu = pytest.mark.skipif(
    cupy is not None and cupy.__version__ == "emulated", reason="needs a real GPU"
)

DTYPES = (np.float32, np.float64, np.float16, bfloat16)
DENSE = (
    Layer("conv", (3, 72, 15, 14), (136, 72, 3, 3), {"padding": 1}),
    Layer("conv", (3, 264, 8, 13), (136, 264, 1, 1)),
    Layer("deconv", (2, 21, 9, 7), (21, 5, 3, 4), {"stride": 2, "padding": 1}),
)
NARROW = (
    Layer("conv", (2, 12, 19, 21), (12, 1, 3, 3), {"padding": 1, "stride": 2, "groups": 12}),
    Layer("conv", (2, 8, 19, 21), (8, 1, 7, 9), {"padding": 3, "groups": 8}),
    Layer("conv", (2, 8, 19, 21), (8, 4, 3, 3), {"padding": 2, "groups": 2}),
    Layer("conv", (2, 3, 700), (6, 3, 5), {"padding": 2, "padding_mode": "reflect"}),
)


def whole_numbers(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def on_gpu(array, channels_last=False):
    if not channels_last:
        return cupy.asarray(array)
    return cupy.moveaxis(cupy.asarray(np.ascontiguousarray(np.moveaxis(array, 1, -1))), -1, 1)


def check_exactly(layer, dtype, channels_last, kernel, parts):
    """Run each pass on one kernel. With several parts, C-order 16-bit data is reordered too."""
    shapes = layer.x_shape, layer.w_shape, layer.y_shape
    x, w, gy = (whole_numbers(shape, dtype, seed) for seed, shape in enumerate(shapes))
    moved = on_gpu(x, channels_last), on_gpu(w), on_gpu(gy, channels_last)
    for which in PASSES:
        with forced(kernel, parts, reorders=parts > 1):
            result = run(layer, which, *moved)
        exact = run(layer, which, x, w, gy, "direct")
        np.testing.assert_array_equal(widen(result.get()), widen(exact), which)
    gb, exact = (layer.call("_backward", c, a, b, wrt="b").b for a, b, c in (moved, (x, w, gy)))
    np.testing.assert_array_equal(widen(gb.get()), widen(exact))


@needs_gpu
@pytest.mark.parametrize(
    ("dtype", "kernel"),
    [(dtype, name) for dtype in DTYPES for name in (*TILES[np.dtype(dtype).itemsize], "stencil")],
)
def test_each_kernel_is_exact_on_whole_numbers(dtype, kernel):
    if kernel not in (*tiles_that_fit(dtype), "stencil"):
        pytest.skip("this GPU may lack the shared memory")
    for layer in NARROW if kernel == "stencil" else DENSE:
        for channels_last, parts in ((False, 1), (True, 1), (False, 3), (True, 2)):
            check_exactly(layer, dtype, channels_last, kernel, parts)


@pytest.mark.parametrize("kernel", ["64x64", "stencil"])
def test_each_algorithm_is_exact_on_a_small_layer(kernel):
    """This one is quick enough for the emulator."""
    for layer in DENSE[-1], NARROW[-1]:
        check_exactly(layer, np.float16, channels_last=False, kernel=kernel, parts=2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_kernel_for_few_rows(dtype):
    x, w, gy = (whole_numbers(shape, dtype) for shape in ((5, 2048), (132, 2048), (5, 132)))
    with forced("few_rows"):
        y = co.linear(on_gpu(x), on_gpu(w))
    with forced("few_rows"):
        gx = co.linear_backward(on_gpu(gy), on_gpu(x), on_gpu(w), wrt="x").x
    np.testing.assert_array_equal(widen(y.get()), widen((widen(x) @ widen(w).T).astype(dtype)))
    np.testing.assert_array_equal(widen(gx.get()), widen((widen(gy) @ widen(w)).astype(dtype)))


@needs_gpu
@pytest.mark.parametrize("groups", [1, 32])
@pytest.mark.parametrize(
    ("dtype", "bound"), [(np.float64, 1e-13), (np.float32, 1e-5), (np.float16, 1e-5)]
)
def test_long_sums_are_accurate_and_repeat_bit_for_bit(dtype, bound, groups):
    rng = np.random.default_rng(0)
    x, gy = rng.standard_normal((2, 32, 32, 100, 100)).astype(dtype)
    call = {"weight_shape": (32, 32 // groups, 3, 3), "padding": 1, "groups": groups}
    exact = co.conv_backward_weight(widen(gy), widen(x), **call, algorithm="direct")
    x, gy, wide = on_gpu(x), on_gpu(gy), np.promote_types(dtype, np.float32)
    first, *others = (co.conv_backward_weight(gy, x, **call, dtype=wide).get() for _ in range(5))
    assert relative_error(first, exact) < bound
    assert all(other.tobytes() == first.tobytes() for other in others)


def test_host_and_device_operands_do_not_mix():
    x, w = whole_numbers((1, 1, 4)), whole_numbers((1, 1, 2))
    with pytest.raises(TypeError, match="x is on GPU 0 but w is on the host"):
        co.conv(on_gpu(x), w)
    with pytest.raises(TypeError, match="x is on the host but w is on GPU 0"):
        co.conv(x, on_gpu(w))
    with pytest.raises(TypeError, match="out is on the host"):
        co.conv(on_gpu(x), on_gpu(w), out=np.empty((1, 1, 3), np.float32))


def test_work_goes_to_the_device_of_its_arrays():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    x, w = whole_numbers((2, 9, 8)), whole_numbers((9, 9, 2))
    with cupy.cuda.Device(1):
        far_x, far_w = on_gpu(x), on_gpu(w)
    y = co.conv(far_x, far_w)
    assert (y.device.id, cupy.cuda.get_device_id()) == (1, 0)
    with y.device:
        np.testing.assert_array_equal(y.get(), co.conv(x, w))
    with pytest.raises(TypeError, match="x is on GPU 1 but w is on GPU 0"):
        co.conv(far_x, on_gpu(w))
    kernels = importlib.import_module("pyconvops._cuda")
    with pytest.raises(TypeError, match="operands are on GPU 1 and on GPU 0"):
        kernels.largest_magnitude(far_x[0], cupy.empty(1))


def test_the_interpreter_may_exit_while_a_daemon_thread_calls(request):
    code = f"""
        import threading
        if build := {request.config.getoption("--emulate-cuda")!r}:
            import fake_cupy
            fake_cupy.install(build)
        import cupy
        x, started = cupy.ones((2, 8, 12, 12), np.float32), threading.Event()

        def work():
            while True:
                co.conv(x, x[:, :, :3, :3], padding=1, padding_mode="reflect")
                started.set()

        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        print(started.wait(60))
    """
    assert run_code(code) == "True"


def test_a_result_that_the_device_cannot_hold_is_a_memory_error():
    x, w = on_gpu(whole_numbers((1, 1, 4))), on_gpu(whole_numbers((1, 1, 2)))
    with pytest.raises(MemoryError):
        co.conv(x, w, padding=2**42)
    assert co.conv(x, w).shape == (1, 1, 3)


@needs_gpu
def test_importing_loads_neither_cupy_nor_the_driver():
    code = """
        import sys
        assert co.config()["cuda"]
        co.conv(np.ones((1, 1, 4)), np.ones((1, 1, 2)))
        print("cupy" in sys.modules, "libcuda" in open("/proc/self/maps").read())
    """
    assert run_code(code) == "False False"


@needs_gpu
def test_calls_queue_on_the_current_stream_and_do_not_wait():
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long cycles) {'
        "  for (long long start = clock64(); clock64() - start < cycles;) {} }",
        "spin",
    )
    x, w = whole_numbers((8, 16, 30, 30)), whole_numbers((16, 16, 3, 3))
    options = {"padding": 1, "padding_mode": "reflect", "activation": "relu", "algorithm": "direct"}

    def step(x, w):
        y = co.conv(x, w, **options)
        return co.max_pool(y, 2), *co.conv_backward(x, x, w, y=y, **options)

    source, weights = on_gpu(x), on_gpu(w)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        data = cupy.zeros_like(source)
        step(data, weights)  # loading a kernel, or growing the pool, may wait
        data[...] = 0 * source
        stream.synchronize()
        spin((1,), (1,), (np.int64(10**9),))
        data[...] = source
        start = time.perf_counter()
        results = step(data, weights)
        assert not stream.done, f"the calls waited, for {time.perf_counter() - start:.2f} s"
        stream.synchronize()
    for result, exact in zip(results, step(x, w), strict=True):
        np.testing.assert_array_equal(result.get(), exact)


@needs_gpu
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (16, 1), (16, 16)])
def test_an_array_past_2_to_the_31_elements(channels, groups, channels_last):
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.Device().mem_info[0] < 10 * 2**30:
        pytest.skip("needs 10 GB")
    # All zeros, but for the two ends. The CPU works on those alone.
    length, end = 2**31 // channels + 1000, 64
    shape = (1, length, channels) if channels_last else (1, channels, length)
    x = cupy.zeros(shape, np.float16)
    x = x.transpose(0, 2, 1) if channels_last else x
    ends = whole_numbers((1, channels, 2 * end), np.float16)
    ends[..., end - 4 : end + 4] = 0
    x[..., :end], x[..., -end:] = on_gpu(ends[..., :end]), on_gpu(ends[..., end:])
    w = whole_numbers((channels, channels // groups, 3), np.float16)
    options = {"padding": 1, "groups": groups, "algorithm": "direct"}

    def check(function):
        result, exact = function(x, on_gpu(w)), function(ends, w)
        if result.shape == x.shape:
            result = cupy.concatenate([result[..., :end], result[..., -end:]], axis=-1)
        np.testing.assert_array_equal(result.get(), exact)

    check(lambda x, w: co.conv(x, w, **options))
    check(lambda x, w: co.conv_backward_input(x, w, x.shape, **options))
    check(lambda x, w: co.conv_backward_weight(x, x, w.shape, **options))
    check(lambda x, w: co.conv_backward(x, x, w, wrt="b", **options).b)
    check(lambda x, w: co.log_quantize(x))


@needs_gpu
@pytest.mark.parametrize("padding_mode", ["zeros", "reflect"])
def test_scratch_is_bounded(padding_mode):
    x, w = cupy.ones((2, 32, 64, 128, 128), np.float32), cupy.ones((32, 32, 3, 3, 3), np.float32)
    options = {"padding": 1, "padding_mode": padding_mode}
    pool, peak = cupy.cuda.MemoryPool(), 0

    def allocate(size):
        nonlocal peak
        block = pool.malloc(size)
        peak = max(peak, pool.used_bytes())
        return block

    y, gw = cupy.empty_like(x), cupy.empty_like(w)
    with cupy.cuda.using_allocator(allocate):
        co.conv(x, w, out=y, **options)
        co.conv_backward(x, x, w, wrt=("x", "w"), out=(y, gw, None), **options)
    assert 0 < peak <= 8 * w.nbytes + 32 * 2**20
