"""How much memory a call takes, and what happens when there is none."""

from itertools import product

import pytest
from fresh_python import PRELUDE, run_code
from process_memory import MB, needs_linux

pytestmark = needs_linux

MEASURING = PRELUDE + "from process_memory import MB, bytes_of, capped\n"

# The function, the shapes of x and w, and the options. A copy of x or y would break the bound.
LARGE = {
    "3x3": ("conv", (1, 16, 1000, 1000), (16, 16, 3, 3), {"padding": 1}),
    "3x3x3": ("conv", (1, 16, 4, 500, 500), (16, 16, 3, 3, 3), {"padding": 1}),
    "batch": ("conv", (10_000, 16, 10, 10), (16, 16, 3, 3), {"padding": 1}),
    "wide": ("conv", (1, 4096, 64, 64), (4, 4096, 3, 3), {"padding": 1}),
    "strided": ("conv", (1, 3, 2400, 2400), (12, 3, 5, 5), {"stride": 2}),
    "reflected": (
        "conv",
        (1, 4, 4, 10**6),
        (4, 4, 3, 3),
        {"padding": 1, "padding_mode": "reflect"},
    ),
    "six axes": (
        "conv",
        (1, 1, 8, 8, 8, 8, 8, 16),
        (1, 1, 2, 2, 2, 2, 2, 2),
        {"padding": 2, "dilation": 4, "padding_mode": "circular"},
    ),
    "depthwise": ("conv", (1, 16, 1000, 1000), (16, 1, 3, 3), {"groups": 16}),
    "filter": ("conv", (1, 1, 4000, 4000), (1, 1, 15, 15), {"padding": "same"}),
    "taps": ("conv", (1, 1, 16_000_000), (1, 1, 201), {}),
    "deconv": ("deconv", (1, 16, 10**6), (16, 8, 4), {"stride": 2}),
    "linear": ("linear", (4, 64, 250, 250), (2, 64 * 250 * 250), {}),
    "rows": ("linear", (500_000, 32), (32, 32), {}),
}
# An unfolded input of more than 2**32 elements, and one that would take 14.5 GB.
HUGE = {
    "float32": ("conv", (1, 512, 4, 240, 416), (4, 512, 3, 3, 3), {"padding": 1}),
    "float64": ("conv", (1, 32, 128, 128, 128), (32, 32, 3, 3, 3), {"padding": 1}),
}


def assert_within_the_bound(case, dtype, channels_last, uneven=False):
    """The peak is read in a process of its own, in which every earlier array is still alive."""
    code = f"""
        name, x_shape, w_shape, options = {case}
        co.set_num_threads(2)
        order = [0, *range(2, len(x_shape)), 1] if {channels_last} else range(len(x_shape))
        x = np.ones([x_shape[axis] for axis in order], "{dtype}").transpose(np.argsort(order))
        w = np.ones(w_shape, "{dtype}")
        if {uneven}:
            x[:, :, : x_shape[2] // 3], x[:, :, x_shape[2] // 2] = 1e-9, 1e9
        start = bytes_of("VmRSS")
        y = getattr(co, name)(x, w, **options)
        extra = [bytes_of("VmHWM") - start - y.nbytes]
        gradients = getattr(co, name + "_backward")(y, x, w, **options)
        extra += [bytes_of("VmHWM") - start - sum(a.nbytes for a in (y, *gradients))]
        bound = (32 if w[0, 0].size > 4096 else 8) * w.size * max(w.itemsize, 4) + 2 * 16 * MB
        assert max(extra) <= bound, (extra, bound)
        print(y[tuple(n // 2 for n in y.shape)], y[(-1,) * y.ndim])
    """
    return list(map(float, run_code(code, MEASURING, timeout=3000).split()))


@pytest.mark.parametrize("channels_last", [False, True], ids=["c", "channels_last"])
@pytest.mark.parametrize("name", LARGE)
def test_scratch_does_not_grow_with_the_data(name, channels_last):
    assert_within_the_bound(LARGE[name], "float32", channels_last)


@pytest.mark.parametrize("channels_last", [False, True], ids=["c", "channels_last"])
def test_scratch_of_eight_bit_layers_does_not_grow_with_the_data(channels_last):
    """A copy of x in floats, or of the sums, would break the bound."""
    code = f"""
        co.set_num_threads(2)
        cases, kept = {list(LARGE.values())}, []
        for name, x_shape, w_shape, options in sorted(cases, key=lambda case: np.prod(case[2])):
            order = [0, *range(2, len(x_shape)), 1] if {channels_last} else range(len(x_shape))
            x = np.ones([x_shape[axis] for axis in order], np.uint8).transpose(np.argsort(order))
            operands = co.Quantized(x, 1), co.Quantized(np.ones(w_shape, np.int8), 1)
            start = bytes_of("VmRSS")
            y = getattr(co, "int8_" + name)(*operands, dtype=np.uint8, scale=1, **options).values
            extra = bytes_of("VmHWM") - start - y.nbytes
            assert extra <= 8 * np.prod(w_shape) + 2 * 16 * MB, (x_shape, extra)
            kept += [operands, y]
    """
    run_code(code, MEASURING)


@pytest.mark.parametrize(
    ("name", "order"), [*product(["3x3", "depthwise"], ["c", "channels_last"]), ("filter", "c")]
)
def test_the_bound_holds_under_each_algorithm(name, order):
    """Each runs in a child of a process that has made no call, and so has no scratch."""
    code = f"""
        from each_algorithm import each_algorithm
        from fresh_python import status_of_fork
        from layer_reference import Layer
        from layer_strategies import LAYOUTS

        layer = Layer(*{LARGE[name]})
        x, w, _, gy = (np.ones(shape, np.float32) for shape in layer.shapes())
        x, gy = map(LAYOUTS["{order}"], (x, gy))
        co.set_num_threads(2)

        def fits(call):
            start = bytes_of("VmRSS")
            return call().nbytes + 8 * w.nbytes + 2 * 16 * MB >= bytes_of("VmHWM") - start

        calls = each_algorithm(layer, (x, w, gy), within=4)
        print([label for label, _, call in calls if status_of_fork(fits, call)])
    """
    assert run_code(code, MEASURING) == "[]"


@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [
        ((1, 1, 3_000_000), (1, 1, 65_000)),
        ((1, 1, 1500, 1500), (3, 1, 250, 250)),
        ((1, 3, 1000, 1000), (4, 3, 63, 63)),
        ((1, 1, 3_000_000), (1, 1, 1_100_000)),
        ((1, 1, 2000, 2000), (1, 1, 530, 530)),
        ((1, 1, 200, 200, 200), (1, 1, 70, 70, 70)),
        ((1, 1, 150_000, 20), (1, 1, 100_000, 1)),
    ],
)
def test_long_filters_stay_within_the_bound_on_uneven_data(x_shape, w_shape):
    assert_within_the_bound(("conv", x_shape, w_shape, {}), "float32", False, uneven=True)


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "options", "dtype"),
    [
        ((1, 4, 625_000), (2, 4, 4096), {"dilation": 32, "padding_mode": "reflect"}, "float32"),
        ((1, 1, 2_000_000), (1, 1, 4096), {"dilation": 16, "padding_mode": "circular"}, "float32"),
        ((1, 1, 912, 912), (3, 1, 63, 63), {"stride": 4, "dilation": 2}, "float64"),
    ],
)
def test_one_thread_has_room_for_an_uneven_input_gradient(x_shape, w_shape, options, dtype):
    code = f"""
        co.set_num_threads(1)
        options = dict({options}, padding="same")
        gx, w = np.ones({x_shape}, "{dtype}"), np.ones({w_shape}, "{dtype}")
        gy = np.ones(co.conv_output_shape(gx.shape, w.shape, **options), "{dtype}")
        gy[:, :, : gy.shape[2] // 3], gy.flat[::50_001] = 1e-6, 1e12
        start = bytes_of("VmRSS")
        co.conv_backward_input(gy, w, gx.shape, out=gx, **options)
        print(bytes_of("VmHWM") - start - 8 * w.nbytes)
    """
    assert int(run_code(code, MEASURING)) <= 16 * MB


def test_sixteen_bit_data_is_not_widened_as_a_whole():
    assert_within_the_bound(LARGE["3x3"], "float16", False)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", HUGE)
def test_inputs_too_large_to_unfold(dtype):
    channels = HUGE[dtype][1][1]
    middle_and_corner = assert_within_the_bound(HUGE[dtype], dtype, False)
    assert middle_and_corner == pytest.approx([27 * channels, 8 * channels], rel=5e-5)


@pytest.mark.slow
def test_offsets_pass_32_bits():
    code = """
        x = np.zeros((1, 1, 2**31 + 100), np.float16)
        x[..., -3:] = 1, 2, 3
        y = co.conv(x, np.ones((1, 1, 2), np.float16))
        print(y[0, 0, -4:], co.conv_backward_weight(y, x, (1, 1, 2)).ravel())
    """
    assert run_code(code, timeout=3000) == "[0. 1. 3. 5.] [13. 22.]"


def test_a_failed_allocation_is_an_exception_and_the_next_call_works():
    code = """
        co.set_num_threads(1)
        x, w = np.ones((4, 256, 32, 32), np.float32), np.ones((256, 256, 3, 3), np.float32)
        out, outcomes = np.empty((4, 256, 30, 30), np.float32), []
        for given in out, None:  # the scratch fails, and then the result
            try:
                with capped(0):
                    co.conv(x, w, out=given)
            except MemoryError:
                outcomes.append("MemoryError")
        print(*outcomes, round(co.conv(x, w).min()))
    """
    assert run_code(code, MEASURING) == "MemoryError MemoryError 2304"


def test_a_failed_thread_start_is_an_exception_and_the_next_call_works():
    code = """
        x, w = np.ones((8, 32, 64, 64), np.float32), np.ones((32, 32, 3, 3), np.float32)
        co.set_num_threads(1)
        y = co.conv(x, w)
        expected = y.copy()
        co.set_num_threads(4)
        with capped(1 * MB):  # less than a thread's stack
            try:
                co.conv(x, w, out=y)
            except RuntimeError as error:
                print(str(error).partition(":")[0])
            y[...] = 0
            co.conv(x, w, out=y)
        print(np.array_equal(y, expected), np.array_equal(co.conv(x, w), expected))
    """
    assert run_code(code, MEASURING) == "could not start a worker thread\nTrue True"


def test_any_cap_ends_in_a_result_or_an_exception():
    """Caps that let a thread start, but leave it little or nothing to work with."""
    code = """
        from fresh_python import status_of_fork
        x, w = np.ones((4, 64, 32, 32), np.float32), np.ones((64, 64, 3, 3), np.float32)
        co.set_num_threads(3)

        def survives(more):
            try:
                with capped(more):
                    co.conv_backward(co.conv(x, w), x, w)
            except (MemoryError, RuntimeError):
                pass
            return abs(co.conv(x, w) - 576).max() < 0.1

        print([more for more in range(0, 24 * MB, MB // 8) if status_of_fork(survives, more)])
    """
    assert run_code(code, MEASURING) == "[]"


@pytest.mark.parametrize("count", [20_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_many_calls_over_changing_shapes_leave_memory_flat(count):
    code = f"""
        rng, memory = np.random.default_rng(0), np.ones(10**6, np.float32)
        array = lambda *shape: memory[: shape[0] * shape[1] * shape[2]].reshape(shape)

        def calls(count):
            for c, n, k, p in rng.integers(1, [5, 400, 6, 20], (count // 5, 4)).tolist():
                x, w = array(1, c, n + k if p > 1 else 50 * n), array(c, c, k)
                y = co.conv(x, w, padding=p, activation="relu")
                co.conv_backward(y, x, w, padding=p, activation="relu", y=y)
                co.max_pool(co.deconv(y, w, stride=2), k)
                try:
                    co.linear(x, w[0])
                except co.ShapeError:
                    pass
            return bytes_of("VmRSS")

        settled = calls(20_000)
        print(calls({count}) - settled)
    """
    assert int(run_code(code, MEASURING)) < 2 * MB + 20 * count


def test_little_of_the_freed_results_is_kept():
    code = """
        x, w = np.ones((1, 1, 10**7), np.float32), np.ones((1, 1, 1), np.float32)
        start = bytes_of("VmRSS")
        results = [co.conv(x, w) for _ in range(10)]
        del results
        print(bytes_of("VmRSS") - start)
    """
    assert int(run_code(code, MEASURING)) < 2**27 + 16 * MB
