"""Bad input gets the right exception, which names the argument, and nothing is written."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import pyconvops as co
from pyconvops import ShapeError
from pyconvops._arrays import devices as _devices

ones = np.ones
X, W, Y = (1, 4, 6, 6), (4, 4, 3, 3), (1, 4, 4, 4)
VALID = {
    "conv": {"x": X, "w": W, "out": Y},
    "conv_backward": {"gy": Y, "x": X, "w": W},
    "conv_backward_input": {"gy": Y, "w": W, "out": X},
    "conv_backward_weight": {"gy": Y, "x": X, "out": W},
    "deconv": {"x": Y, "w": W, "out": X},
    "deconv_backward": {"gy": X, "x": Y, "w": W},
    "linear": {"x": (2, 3, 4), "w": (5, 4), "out": (2, 3, 5)},
}
SHAPES = {"conv_backward_input": {"input_shape": X}, "conv_backward_weight": {"weight_shape": W}}

# The function, what is wrong with the call, the exception, and a pattern in its message.
# ruff: noqa: E501
# fmt: off
MISTAKES = [
    ("conv", {"x": ones((6, 6))}, ShapeError, r"x has shape \(6, 6\).*x\[None, None\]"),
    ("conv", {"x": ones((4, 6, 6))}, ShapeError, r"x\[None\].*x\[:, None\]"),
    ("conv", {"w": ones((3, 3))}, ShapeError, r"w has shape \(3, 3\).*w\[None, None\]"),
    ("conv", {"x": ones((1,) * 9), "w": ones((1,) * 9)}, ShapeError, "1 to 6 spatial axes"),
    ("conv", {"w": ones((4, 3, 3, 3))}, ShapeError, r"w.shape\[1\] == 4"),
    ("conv", {"w": ones((4, 4, 0, 3))}, ShapeError, "at least one tap"),
    ("conv", {"w": ones((3, 2, 3, 3)), "groups": 2}, ShapeError, "groups=2 .* 3 output channels"),
    ("conv", {"b": ones(3)}, ShapeError, r"b has shape \(3,\).*\(4,\)"),
    ("conv", {"b": 1.0}, ShapeError, r"b has shape \(\)"),
    ("conv", {"groups": 0}, ShapeError, "groups must be at least 1, got 0"),
    ("conv", {"stride": (1, 0)}, ShapeError, "stride must be at least 1, got 0"),
    ("conv", {"stride": (1, 1, 1)}, ShapeError, r"stride .* 2 spatial axes; got \(1, 1, 1\)"),
    ("conv", {"dilation": -1}, ShapeError, "dilation must be at least 1, got -1"),
    ("conv", {"dilation": 3}, ShapeError, "length 0 along spatial axis 0.*dilation 3"),
    ("conv", {"padding": [0, (0, -1)]}, ShapeError, "padding must be at least 0, got -1"),
    ("conv", {"padding": [0, (1, 2, 3)]}, ShapeError, r"padding .* pair, got \(1, 2, 3\)"),
    ("conv", {"padding": (1, 1, 1, 1)}, ShapeError, r"padding .* got \(1, 1, 1, 1\)"),
    ("conv", {"padding": 2**63}, ShapeError, "2\\*\\*48 positions"),
    ("conv", {"x": ones((1, 4, 0, 6)), "padding": 2, "padding_mode": "reflect"}, ShapeError, "padding_mode='reflect'"),
    ("conv", {"padding": 2**24, "out": None}, MemoryError, r"shape \(1, 4, 33554436, 33554436\)"),
    ("conv", {"padding": 2**40, "out": None}, MemoryError, "cannot allocate"),
    ("conv", {"stride": 1.5}, TypeError, "stride takes integers, got 1.5"),
    ("conv", {"stride": "1"}, TypeError, "stride takes integers, got '1'"),
    ("conv", {"padding": None}, TypeError, "padding takes integers, got None"),
    ("conv", {"cover_all": "no"}, TypeError, "cover_all must be True or False, got 'no'"),
    ("conv", {"padding": "SAME"}, ValueError, "padding .* 'same'.*got 'SAME'"),
    ("conv", {"padding_mode": "wrap"}, ValueError, "padding_mode .* 'circular'; got 'wrap'"),
    ("conv", {"algorithm": "fft"}, ValueError, "algorithm .* 'direct'; got 'fft'"),
    ("conv", {"padding": "same", "cover_all": True}, ValueError, "'same'.*cover_all"),
    ("conv", {"activation": "mish"}, ValueError, "activation .* 'relu'.*got 'mish'"),
    ("conv", {"activation": ("relu", 1)}, ValueError, r"activation .* got \('relu', 1\)"),
    ("conv", {"activation": ("leaky_relu", -1)}, ValueError, "slope .* got -1"),
    ("conv", {"activation": ("leaky_relu", np.nan)}, ValueError, "slope .* got nan"),
    ("conv", {"activation": ("leaky_relu", "1")}, TypeError, "slope .* got '1'"),
    ("conv", {"activation": np.tanh}, TypeError, "activation .* got <ufunc 'tanh'>"),
    ("conv", {"x": None}, TypeError, "x must be an array, got None"),
    ("conv", {"w": None}, TypeError, "w must be an array, got None"),
    ("conv", {"x": ones(X, object)}, TypeError, "x has dtype object"),
    ("conv", {"w": ones(W, str)}, TypeError, "w has dtype <U1"),
    ("conv", {"b": np.zeros(4, "m8[s]")}, TypeError, "b has dtype timedelta64"),
    ("conv", {"x": np.zeros(X, "V2")}, TypeError, r"x has dtype \|V2"),
    ("conv", {"x": np.ma.ones(X)}, TypeError, "x is a masked array"),
    ("conv", {"x": [[1], [1, 2]]}, ValueError, "x cannot be read as an array"),
    ("conv", {"out": ones(X)}, ShapeError, r"out has shape \(1, 4, 6, 6\).*\(1, 4, 4, 4\)"),
    ("conv", {"out": ones(Y, int)}, TypeError, "out has dtype int64"),
    ("conv", {"out": ones(Y, complex)}, TypeError, "out has dtype complex128"),
    ("conv", {"out": ones(Y).tolist()}, TypeError, "out must be .* got list"),
    ("conv", {"out": np.ma.ones(Y)}, TypeError, "out must be .* got MaskedArray"),
    ("conv", {"out": np.frombuffer(bytes(512)).reshape(Y)}, ValueError, "out is read-only"),
    ("conv", {"out": as_strided(ones(64), Y, (0, 128, 24, 8))}, ValueError, "out overlaps itself"),
    ("conv_backward", {"gy": ones(X)}, ShapeError, r"gy has shape \(1, 4, 6, 6\)"),
    ("conv_backward", {"activation": "relu"}, ValueError, "activation='relu' needs y"),
    ("conv_backward", {"activation": "relu", "y": ones(X)}, ShapeError, "y has shape"),
    ("conv_backward", {"wrt": ("x", "bias")}, ValueError, "wrt .* got 'bias'"),
    ("conv_backward", {"wrt": None}, TypeError, "wrt .* got None"),
    ("conv_backward", {"wrt": ("x", "b")}, ValueError, r"out\[1\] is given.*'w'"),
    ("conv_backward", {"out": ones(X)}, TypeError, "out must be a tuple of 3"),
    ("conv_backward", {"out": (None, None)}, ValueError, "out must have 3 entries, got 2"),
    ("conv_backward", {"out": (np.full(X, 7.0), None, ones(5))}, ShapeError, r"out\[2\] has shape"),
    ("conv_backward", {"out": None, "accumulate": True}, ValueError, "accumulate=True .* out is None"),
    ("conv_backward_input", {"input_shape": (1, 4, 7, 6)}, ShapeError, "gy has shape"),
    ("conv_backward_input", {"input_shape": (1, 4, -6, 6)}, ShapeError, "input_shape .* -6"),
    ("conv_backward_input", {"input_shape": 6}, TypeError, "input_shape .* got 6"),
    ("conv_backward_input", {"accumulate": "yes"}, TypeError, "accumulate .* got 'yes'"),
    ("conv_backward_weight", {"weight_shape": (4, 4, 3.0, 3)}, TypeError, "weight_shape .* 3.0"),
    ("conv_backward_weight", {"dtype": int}, TypeError, "dtype .* got int64"),
    ("conv_backward_weight", {"dtype": "real"}, TypeError, "dtype .* got 'real'"),
    ("deconv", {"w": ones((3, 4, 3, 3))}, ShapeError, r"w.shape\[0\] == 4"),
    ("deconv", {"groups": 3}, ShapeError, "groups=3 .* 4 channels"),
    ("deconv", {"padding": 3}, ShapeError, "length 0 along spatial axis 0"),
    ("deconv", {"stride": 2, "output_padding": 2}, ShapeError, "output_padding must be below.*got 2"),
    ("deconv", {"output_padding": -1}, ShapeError, "output_padding must be at least 0"),
    ("deconv", {"stride": 2, "output_size": 7}, ShapeError, "output_size has length 7.*8 to 10"),
    ("deconv", {"stride": 2, "output_size": 11}, ShapeError, "output_size has length 11.*8 to 10"),
    ("deconv", {"stride": 2, "padding": "same", "output_size": 9}, ShapeError, "7 to 8"),
    ("deconv", {"stride": 2, "output_padding": 1, "output_size": 10}, ValueError, "output_padding must be 0 with output_size"),
    ("deconv", {"stride": 2, "output_padding": 1, "padding": "same"}, ValueError, "output_padding must be 0 with padding='same'"),
    ("deconv_backward", {"gy": ones((1, 4, 6, 7))}, ShapeError, "gy has length 7"),
    ("deconv_backward", {"gy": ones((4, 6, 6))}, ShapeError, r"gy has shape \(4, 6, 6\)"),
    ("deconv_backward", {"gy": ones((1, 4, 9, 9)), "stride": 2, "output_padding": 1}, ShapeError, "gy has shape"),
    ("deconv_backward", {"gy": ones((1, 4, 9, 9)), "stride": 2, "output_size": 8}, ShapeError, "gy has shape"),
    ("linear", {"w": ones(4)}, ShapeError, r"w has shape \(4,\).*\(M, K\)"),
    ("linear", {"w": ones((5, 7))}, ShapeError, "takes 7 features.*has 12"),
    ("linear", {"x": ones(3)}, ShapeError, "takes 4 features.*has 3"),
    ("linear", {"x": 1.0}, ShapeError, r"x has shape \(\)"),
    ("linear", {"batch_axes": 4}, ShapeError, "batch_axes must be from 0 to 3.*got 4"),
    ("linear", {"batch_axes": -1}, ShapeError, "batch_axes .* got -1"),
    ("linear", {"batch_axes": 2.0}, TypeError, "batch_axes takes integers, got 2.0"),
]
# fmt: on


def valid_arguments(name):
    arguments = {key: np.full(shape, 7.0) for key, shape in VALID[name].items()}
    if "out" not in arguments:
        arguments["out"] = (arguments["x"].copy(), arguments["w"].copy(), np.full(4, 7.0))
    return arguments | SHAPES.get(name, {})


@pytest.mark.parametrize(
    ("name", "mistake", "error", "message"),
    MISTAKES,
    ids=[f"{m[0]}-{'-'.join(m[1])}" for m in MISTAKES],
)
def test_mistake(name, mistake, error, message):
    getattr(co, name)(**valid_arguments(name))  # whose cached plan must not hide the mistake
    arguments = valid_arguments(name) | mistake
    before = pickle.dumps(arguments["out"])
    with pytest.raises(error, match=message) as caught:
        getattr(co, name)(**arguments)
    assert (caught.type is ShapeError) == (error is ShapeError)
    assert pickle.dumps(arguments["out"]) == before


@pytest.mark.parametrize(
    ("valid", "equal"), [(1, 1.0), (1, True), ((1, 1), (1, 1.0)), ([1, 1], [True, 1])]
)
def test_an_option_that_only_equals_a_valid_one_is_refused(valid, equal):
    co.conv(ones(X), ones(W), stride=valid)
    with pytest.raises(TypeError, match="stride takes integers"):
        co.conv(ones(X), ones(W), stride=equal)


def test_an_option_that_contains_itself():
    padding = [0]
    padding.append(padding)
    with pytest.raises(TypeError, match="padding takes integers"):
        co.conv(ones(X), ones(W), padding=padding)


def test_shape_error_is_both_kinds_and_can_cross_processes():
    error = pickle.loads(pickle.dumps(ShapeError("why")))
    assert isinstance(error, ValueError)
    assert isinstance(error, TypeError)
    assert type(error) is ShapeError


def test_a_cupy_array_without_the_cuda_kernels_says_how_to_get_them(monkeypatch):
    class OnGpu:
        device, data = SimpleNamespace(id=0), SimpleNamespace(ptr=0)
        dtype, shape, strides = np.dtype(float), (), ()

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=OnGpu))
    monkeypatch.setattr(_devices, "has_cuda", lambda: False)
    with pytest.raises(RuntimeError, match="PYCONVOPS_CUDA=1 pip install"):
        co.conv(OnGpu(), OnGpu())
