"""What is particular to gradients and compiled graphs on CuPy arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gradient_checks import assert_close, flat, normal
from test_cupy import cupy, needs_gpu, pytestmark  # noqa: F401

from pyconvops import autograd as ag
from pyconvops import graph


def make_step(w, scale):
    def loss(x):
        for _ in range(3):
            x = ag.tanh(ag.conv(x, w, padding=1) * scale + x)
        return (ag.max_pool(x, 2) ** 2).mean()

    return graph.compile(loss, grad=(0,))


X, W, SCALE = normal(2, 4, 8, 8), normal(4, 4, 3, 3) / 6, normal(4, 1, 1)


def test_each_device_has_its_own_plan():
    compiled = graph.compile(lambda x: ag.relu(x * 2))
    assert type(compiled(X)) is np.ndarray
    assert_close(compiled(cupy.asarray(X)), compiled(X))
    assert type(compiled(cupy.asarray(X))) is cupy.ndarray


def test_a_16_bit_network_is_reordered_once_and_not_in_each_layer():
    def network(x, w):
        for _ in range(4):
            x = ag.conv(x, w, padding=1)
        return x

    plan = graph.compile(network).plan(cupy.asarray(X, np.float16), cupy.asarray(W, np.float16))
    assert plan.ops == ["reorder", *["conv"] * 4, "reorder"]


def test_a_constant_on_the_host_is_refused():
    with pytest.raises(TypeError, match="move one of them"):
        make_step(W, SCALE)(cupy.asarray(X))


def test_a_device_that_is_not_the_current_one():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        x, w, scale = map(cupy.asarray, (X, W, SCALE))
    for result, expected in zip(
        flat(make_step(w, scale)(x)), flat(make_step(W, SCALE)(X)), strict=True
    ):
        assert result.device.id == 1
        assert_close(result, expected)


@needs_gpu
def test_threads_with_streams_of_their_own():
    step = make_step(cupy.asarray(W), cupy.asarray(SCALE))
    cupy.cuda.Device().synchronize()

    def work(factor):
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.asarray(factor * X)
            return [step(x)[1][0] for _ in range(20)][-1].get()

    with ThreadPoolExecutor(4) as pool:
        for factor, result in enumerate(pool.map(work, range(1, 5)), 1):
            assert_close(result, make_step(W, SCALE)(factor * X)[1][0])


def test_one_function_on_two_gpus():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        far = cupy.asarray(X)
    results = graph.compile(lambda a, b: (ag.relu(a * 2) + 1, ag.relu(b * 2) + 1))(
        cupy.asarray(X), far
    )
    assert [result.device.id for result in results] == [0, 1]
    for result in results:
        assert_close(result, np.maximum(2 * X, 0) + 1)
