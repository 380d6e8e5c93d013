"""A client of pyconvops.cython_api, compiled against whichever pyconvops the tests import."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from fresh_python import run_python
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import pyconvops as co
from pyconvops import _cpu

TESTS = Path(__file__).parent


class Client:
    def __init__(self, module):
        self.module, self.constants = module, module.constants

    def describe(self, array):
        if not isinstance(array, np.ndarray):
            return array
        strides = None if array.flags.c_contiguous else array.strides
        dtype = self.constants[array.dtype.name]
        return {"data": array.ctypes.data, "dtype": dtype, "shape": array.shape, "strides": strides}

    def call(self, function, *arrays, **fields):
        """The status and the message. A tuple sets a field's first axes."""
        problem = self.module.default_problem()
        for name, value in fields.items():
            is_axes = isinstance(value, tuple)
            problem[name] = [*value, *problem[name][len(value) :]] if is_axes else value
        return self.module.call(function, problem, list(map(self.describe, arrays)))

    def run(self, function, *arrays, **fields):
        assert self.call(function, *arrays, **fields) == (self.constants["OK"], "")
        return arrays[-1]

    def log_quantize(self, x, y, *exponents):
        return self.module.log_quantize(self.describe(x), self.describe(y), *exponents)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cython")
    manual = (TESTS.parents[1] / "docs" / "cython.md").read_text()
    (folder / "manual.pxi").write_text(re.search(r"```cython\n(.*?)```", manual, re.DOTALL)[1])
    shutil.copy(TESTS / "cython_client.pyx", folder)
    run_python("-m", "cython", "-3", "--cplus", "cython_client.pyx", cwd=folder)
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-o", "client.so"]
    flags += ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
    subprocess.run([*compiler, *flags, "cython_client.cpp"], cwd=folder, check=True)
    spec = importlib.util.spec_from_file_location("cython_client", folder / "client.so")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return Client(module)


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose direct sums are exact."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def test_the_example_in_the_manual(client):
    x, w = whole(2, 9, 14, 3).transpose(0, 3, 1, 2)[:, :, ::-1], whole(5, 3, 3, 3)
    expected = co.conv(x, w, padding=1, activation="relu")
    assert_allclose(client.module.layer(x, w), expected, atol=1e-3)
    with pytest.raises(ValueError, match=r"w.shape\[1\] must be 3"):
        client.module.layer(x, w[:, :2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("mode", ["zeros", "reflect", "symmetric", "replicate", "circular"])
def test_each_pass_equals_the_python_function(client, dtype, mode):
    common = {"groups": 2, "stride": (2, 1), "dilation": (1, 3)}
    options = {**common, "padding": ((1, 2), (3, 0)), "padding_mode": mode, "algorithm": "direct"}
    fields = {**common, "pad_before": (1, 3), "pad_after": (2, 0), "direct": True}
    fields["padding_mode"] = client.constants[mode]
    x, w, b = (whole(*shape, dtype=dtype) for shape in [(2, 4, 9, 8), (6, 2, 3, 2), (6,)])
    y = co.conv(x, w, b, **options)
    gy = np.asfortranarray(whole(*y.shape, dtype=dtype))
    gx, gw, _ = co.conv_backward(gy, x, w, **options)
    for function, operands, expected in [
        ("conv", (x, w, b), y),
        ("conv_backward_input", (gy, w), gx),
        ("conv_backward_weight", (gy, x), gw),
    ]:
        result = client.run(function, *operands, np.ones_like(expected), **fields)
        assert_array_equal(result, expected)
        client.run(function, *operands, result, accumulate=True, **fields)
        assert_array_equal(result, expected + expected)


@pytest.mark.parametrize("activation", [None, *(name for name, *_ in _cpu.ACTIVATIONS[1:])])
def test_linear(client, activation):
    x, w, b = whole(3, 20), whole(7, 20, dtype=np.float64), whole(7)
    y = np.empty((3, 7))
    client.run("linear", x, w, b, y, activation=client.constants[activation])
    assert_allclose(y, co.linear(x.astype(float), w, b, activation=activation), rtol=1e-13)


def test_log_quantize(client):
    x, y = np.float32([0.3, -0.4, 7, 0.01]), np.empty(4)
    assert client.log_quantize(x, y, -4, 1) == (0, "")
    assert y.tolist() == [0.25, -0.5, 2, 0]
    assert client.log_quantize(x, x, client.constants["NO_MIN_EXPONENT"], 2**31 - 1) == (0, "")
    assert x.tolist() == [0.25, -0.5, 8, 2**-7]
    assert client.log_quantize(x, y, 1, 0)[0] == client.constants["BAD_ARGUMENT"]
    assert client.log_quantize(x, y[:3], 0, 0)[1] == "y must have shape (4); got (3)"


@pytest.mark.parametrize("accumulate", [False, True])
def test_a_result_may_overlap_an_operand(client, accumulate):
    x, w = whole(1, 4, 9000), whole(4, 4, 3)
    expected = co.conv(x, w, padding=1, algorithm="direct")[..., ::-1] + x * accumulate
    fields = {"pad_before": (1,), "pad_after": (1,), "direct": True, "accumulate": accumulate}
    client.run("conv", x, w, None, x[..., ::-1], **fields)
    assert_array_equal(x, expected)


def test_an_empty_batch_has_zero_weight_gradients(client):
    gw = np.ones((2, 3, 2), np.float32)
    assert not client.run("conv_backward_weight", whole(0, 2, 4), whole(0, 3, 5), gw).any()


def test_calls_from_several_threads(client):
    x, w = whole(1, 8, 40, 40), whole(8, 8, 3, 3)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(client.module.layer, [x] * 12, [w] * 12))
    for y in results:
        assert_array_equal(y, client.module.layer(x, w))


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"groups": 0}, "BAD_SHAPE", "groups must be from 1"),
        ({"groups": 3}, "BAD_SHAPE", "groups, 3, must divide the 4 input and 6 output"),
        ({"stride": (0,)}, "BAD_SHAPE", "stride[0] must be from 1"),
        ({"stride": (2,)}, "BAD_SHAPE", "y must have shape (2, 6, 4); got (2, 6, 7)"),
        ({"dilation": (2**48,)}, "BAD_SHAPE", "do not fit spatial axis 0"),
        ({"pad_before": (-1,)}, "BAD_SHAPE", "pad_before[0] must be from 0"),
        ({"pad_after": (2**63 - 1,)}, "BAD_SHAPE", "pad_after[0] must be from 0"),
        ({"padding_mode": 5}, "BAD_ARGUMENT", "padding_mode must be from 0 to 4; got 5"),
        ({"activation": -1}, "BAD_ARGUMENT", "activation must be from 0 to 10; got -1"),
        ({"activation": 3, "slope": np.nan}, "BAD_ARGUMENT", "slope must be"),
        ({"size": 0}, "BAD_ARGUMENT", "start from default_problem()"),
        ({"x": {"dtype": 4}}, "BAD_ARGUMENT", "x.dtype must be from 0 to 3; got 4"),
        ({"x": {"data": 0}}, "BAD_ARGUMENT", "x.data is NULL"),
        ({"x": {"data": 4098}}, "BAD_ARGUMENT", "x.data must be aligned"),
        ({"x": {"shape": (4, 9)}}, "BAD_SHAPE", "needs as many axes as w"),
        ({"x": {"shape": (1,) * 9}}, "BAD_SHAPE", "x.ndim must be from 0 to 8; got 9"),
        ({"x": {"shape": (2, 4, -9)}}, "BAD_SHAPE", "x.shape[2] must be from 0"),
        ({"x": {"shape": (2**40, 4, 2**40)}}, "BAD_SHAPE", "x.shape[2] must be from 0"),
        ({"x": {"strides": (144, 36, 3)}}, "BAD_ARGUMENT", "multiple of 4 bytes; got 3"),
        ({"x": {"strides": (144, 36, -(2**63))}}, "BAD_ARGUMENT", "x.strides[2] must be from"),
        ({"w": {"shape": (6, 4)}}, "BAD_SHAPE", "w.ndim must be from 3 to 8; got 2"),
        ({"w": {"shape": (6, 4, 0)}}, "BAD_SHAPE", "w's 0 taps"),
        ({"b": {"shape": (5,)}}, "BAD_SHAPE", "b must have shape (6); got (5)"),
        ({"y": {"strides": (0, 28, 4)}}, "BAD_ARGUMENT", "y may overlap itself"),
        ({"y": {"strides": (168, 24, 4)}}, "BAD_ARGUMENT", "y may overlap itself"),
    ],
)
def test_a_bad_call_writes_nothing(client, change, status, message):
    arrays = {"x": whole(2, 4, 9), "w": whole(6, 4, 3), "b": whole(6), "y": whole(2, 6, 7)}
    described = [client.describe(array) | change.get(name, {}) for name, array in arrays.items()]
    fields = {name: value for name, value in change.items() if name not in arrays}
    actual, text = client.call("conv", *described, **fields)
    assert actual == client.constants[status]
    assert message in text
    assert_array_equal(arrays["y"], whole(2, 6, 7))


def test_a_gradient_takes_no_activation_and_no_call_a_null_problem(client):
    arrays = whole(1, 1, 3), whole(1, 1, 2), whole(1, 1, 4)
    assert "no activation" in client.call("conv_backward_input", *arrays, activation=1)[1]
    described = list(map(client.describe, arrays))
    assert "NULL" in client.module.call("conv_backward_input", None, described)[1]


def test_a_temporary_that_cannot_be_allocated_is_a_status(client):
    x = whole(1, 1, 1)
    y = as_strided(x, (1, 1, 2**47 + 1), (0, 0, 4))
    status, _ = client.call("conv", x, x, None, y, pad_after=(2**47,))
    assert status == client.constants["OUT_OF_MEMORY"]


def test_a_newer_struct_works_unless_it_uses_its_new_fields(client):
    size = client.module.default_problem()["size"]
    assert size == 232  # compiled clients depend on it
    arrays = whole(2, 3), whole(4, 3), None, whole(2, 4)
    assert_array_equal(client.run("linear", *arrays, size=size + 8), arrays[0] @ arrays[1].T)
    assert "does not have" in client.call("linear", *arrays, size=size + 8, new_field=1)[1]
