"""Calls beside other threads, forks, signals and floating-point modes."""

import ctypes
import ctypes.util
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fresh_python import PRELUDE, run_code

import pyconvops as co

# Each takes many seconds, on little memory.
LONG_CALLS = {
    "conv": "conv(ones(1, 256, 256, 256), ones(32, 256, 63, 63), algorithm='direct')",
    "deconv": "deconv(ones(1, 256, 200, 200), ones(256, 32, 63, 63), algorithm='direct')",
    "weight": "conv_backward_weight(ones(10**7, 64, 98), ones(10**7, 64, 100), (64, 64, 3))",
    "bias": "conv_backward(ones(10**6, 1, 10**6), ones(10**6, 1, 10**6), ones(1, 1, 1), wrt='b')",
    "wrapped": "conv_backward_input(ones(1, 1, 4), ones(1, 1, 10**6), (1, 1, 4), padding='same', "
    "padding_mode='circular')",
    "linear": "linear_backward(ones(10**10, 64), ones(10**10, 64), ones(64, 64), wrt='w')",
}


def test_many_threads_may_call_at_once():
    rng = np.random.default_rng(0)
    w = rng.standard_normal((16, 16, 3, 3), np.float32)
    inputs = [rng.standard_normal((2, 16, n, n), np.float32) for n in range(8, 32)]

    def step(x):
        y = co.conv(x, w)
        return [array.tobytes() for array in (y, *co.conv_backward(y, x, w))]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(step, inputs * 3)) == list(map(step, inputs)) * 3


def test_a_forked_child_gets_the_same_bits():
    code = """
        import threading
        from fresh_python import status_of_fork
        co.set_num_threads(3)
        x = np.random.default_rng(0).standard_normal((4, 16, 32, 32), np.float32)
        step = lambda: co.conv(x, x[:, :, :3, :3]).tobytes()
        expected, done = step(), threading.Event()

        def keep_the_pool_busy():
            while not done.is_set():
                step()

        statuses = [status_of_fork(lambda: step() == expected)]
        threading.Thread(target=keep_the_pool_busy).start()
        statuses += [status_of_fork(lambda: step() == expected) for _ in range(5)]
        done.set()
        print(statuses)
    """
    assert run_code(code) == str([0] * 6)


def test_a_child_may_be_forked_during_a_trace():
    code = """
        import threading
        from fresh_python import status_of_fork
        from pyconvops import graph
        tracing, forked = threading.Event(), threading.Event()

        @graph.compile
        def double(x):
            if threading.current_thread() is not threading.main_thread():
                tracing.set()
                forked.wait()
            return 2 * x

        threading.Thread(target=double, args=(np.ones(1),)).start()
        tracing.wait()
        print(status_of_fork(lambda: double(np.ones(1)) == 2))
        forked.set()
    """
    assert run_code(code) == "0"


def test_a_child_may_be_forked_while_weights_are_packed():
    """The first call of this plan spends most of its time on that."""
    code = """
        import threading, time
        from fresh_python import status_of_fork
        from pyconvops import autograd as ag, graph
        x = np.random.default_rng(0).standard_normal((1, 512, 8, 8), np.float32)
        w = np.random.default_rng(1).standard_normal((512, 512, 3, 3), np.float32)
        expected, statuses = graph.compile(lambda x: ag.conv(x, w))(x), []
        for delay in (0.0005, 0.001, 0.002, 0.004, 0.008):
            compiled = graph.compile(lambda x: ag.conv(x, w))
            compiled.plan(x)
            (thread := threading.Thread(target=compiled, args=(x,))).start()
            time.sleep(delay)
            statuses.append(status_of_fork(lambda: np.array_equal(compiled(x), expected)))
            thread.join()
        print(statuses)
    """
    assert run_code(code) == str([0] * 5)


# The signal comes from a Python thread, which runs only if the call has released the GIL. The delay
# is in CPU time, which a busy machine does not stretch: under a second on each of two threads.
INTERRUPTING = f"""{PRELUDE}
import os, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
co.set_num_threads(2)
ones = lambda *shape: np.broadcast_to(np.float32(1), shape)

def stops_promptly(call):
    sent = []
    interrupt = lambda: (sent.append(time.process_time()), os.kill(os.getpid(), signal.SIGINT))
    threading.Timer(0.05, interrupt).start()
    try:
        call()
    except KeyboardInterrupt:
        in_time = time.process_time() - sent[0] < 2
        return in_time and co.linear(ones(300, 300), ones(300, 300)).min() == 300
"""


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_ends_a_long_call(name):
    code = f"print(stops_promptly(lambda: co.{LONG_CALLS[name]}))"
    assert run_code(code, INTERRUPTING, timeout=60) == "True"


@pytest.mark.parametrize("groups", [1, 256])
def test_ctrl_c_ends_a_long_eight_bit_call(groups):
    code = f"""
        filled = lambda *shape: co.Quantized(np.broadcast_to(np.int8(1), shape), 1)
        x, w = filled(64, 256, 70, 70), filled(256, 256 // {groups}, {9 if groups == 1 else 61}, 61)
        print(stops_promptly(lambda: co.int8_conv(x, w, padding="same", groups={groups})))
    """
    assert run_code(code, INTERRUPTING, timeout=60) == "True"


@pytest.mark.parametrize("groups", [1, 32])
def test_ctrl_c_ends_a_long_sum_under_each_algorithm(groups):
    """A weight gradient has the fewest tasks, and so the longest."""
    code = f"""
        from each_algorithm import each_algorithm
        from layer_reference import Layer

        groups = {groups}
        layer = Layer("conv", (10**7, 32, 34, 34), (32, 32 // groups, 3, 3), dict(groups=groups))
        x, w, _, gy = layer.shapes()
        late = []
        for order in "CF":  # Fortran order has the channels innermost
            x1, gy1 = (np.broadcast_to(np.ones(s[1:], np.float32, order), s) for s in (x, gy))
            for label, number, call in each_algorithm(layer, (x1, ones(*w), gy1)):
                if number == 2 and not stops_promptly(call):
                    late.append(label)
        print(late)
    """
    assert run_code(code, INTERRUPTING, timeout=120) == "[]"


@pytest.mark.skipif(
    platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc",
    reason="knows glibc's fenv_t on x86-64",
)
def test_kernels_run_in_the_default_float_mode_and_restore_the_callers():
    libm, state = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    flush_and_round_up = 0x8040 | 0x4000

    def swap_mxcsr(value):
        libm.fegetenv(state)
        old, state[7] = state[7], value
        libm.fesetenv(state)
        return old

    x = np.random.default_rng(0).standard_normal((4, 8, 32, 32), np.float32)
    x[0], w = 1e-41, x[1:, :, :3, :3].copy()
    expected = co.conv(x, w, algorithm="direct")
    assert 0 < np.abs(expected[0]).max() < np.finfo(np.float32).tiny
    default = swap_mxcsr(0x1F80 | flush_and_round_up)
    try:
        y = co.conv(x, w, algorithm="direct")
    finally:
        after = swap_mxcsr(default)
    assert after & ~0x3F == 0x1F80 | flush_and_round_up
    assert y.tobytes() == expected.tobytes()


def test_the_interpreter_may_exit_while_a_daemon_thread_calls():
    code = """
        import threading, time
        x = np.ones((2, 8, 32, 32), np.float32)

        def work():
            while True:
                co.conv(x, x[:, :, :3, :3])

        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    assert run_code(code) == "done"
