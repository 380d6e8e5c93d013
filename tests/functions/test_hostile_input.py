"""Any argument of any public function ends in a right result or a clear error.

Every argument in turn, and then several at once, is replaced by something that a caller should not
pass. A call that succeeds must agree with the same call on tidy copies of its arrays.
"""

import inspect
import itertools
import pickle
import re
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from layer_strategies import LAYOUTS, byte_swapped, rngs, whole_numbers
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal
from process_memory import MB, capped, needs_linux

import pyconvops as co
from pyconvops import autograd as ag
from pyconvops import graph

pytestmark = [needs_linux, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

X, W, Y, POOLED = (2, 4, 6, 6), (4, 4, 3, 3), (2, 4, 4, 4), (2, 4, 3, 3)
ROWS, MATRIX, LOGITS = (2, 3, 4), (4, 4), (6, 2, 4)
LABELS = {"labels": np.array([[1, 2], [3, 3]]), "input_lengths": [6, 5], "label_lengths": [2, 1]}
# For each function: the shapes of its arrays, and the other arguments that it needs.
VALID = {
    "conv": ({"x": X, "w": W, "b": (4,), "out": Y}, {}),
    "conv_backward": ({"gy": Y, "x": X, "w": W, "y": Y, "out": [X, W, (4,)]}, {}),
    "conv_backward_input": ({"gy": Y, "w": W, "out": X}, {"input_shape": X}),
    "conv_backward_weight": ({"gy": Y, "x": X, "out": W}, {"weight_shape": W}),
    "conv_output_shape": ({}, {"input_shape": X, "weight_shape": W}),
    "deconv": ({"x": Y, "w": W, "b": (4,), "out": X}, {}),
    "deconv_backward": ({"gy": X, "x": Y, "w": W, "y": X, "out": [Y, W, (4,)]}, {}),
    "deconv_backward_input": ({"gy": X, "w": W, "out": Y}, {"input_shape": Y}),
    "deconv_backward_weight": ({"gy": X, "x": Y, "out": W}, {"weight_shape": W}),
    "deconv_output_shape": ({}, {"input_shape": Y, "weight_shape": W}),
    "linear": ({"x": ROWS, "w": MATRIX, "b": (4,), "out": ROWS}, {}),
    "linear_backward": (
        {"gy": ROWS, "x": ROWS, "w": MATRIX, "y": ROWS, "out": [ROWS, MATRIX, (4,)]},
        {},
    ),
    "log_quantize": ({"x": X, "out": X}, {}),
    "log_quantize_backward": ({"gy": X, "x": X, "out": X}, {}),
    "pack_log_weights": ({"w": MATRIX}, {}),
    "space2depth": ({"x": X, "out": (2, 16, 3, 3)}, {"r": 2}),
    "depth2space": ({"x": X, "out": (2, 1, 12, 12)}, {"r": 2}),
    "max_pool": ({"x": X, "out": POOLED}, {"kernel_size": 2}),
    "avg_pool": ({"x": X, "out": POOLED}, {"kernel_size": 2}),
    "max_pool_backward": ({"gy": POOLED, "x": X, "out": X}, {"kernel_size": 2}),
    "avg_pool_backward": ({"gy": POOLED, "out": X}, {"input_shape": X, "kernel_size": 2}),
    "ctc_loss": ({"logits": LOGITS, "out": (2,)}, LABELS),
    "ctc_loss_and_grad": ({"logits": LOGITS}, LABELS),
    "ctc_loss_backward": ({"gy": (2,), "logits": LOGITS, "out": LOGITS}, LABELS),
}
VALID["quantize"] = ({"x": MATRIX}, {"scale": np.ones(4), "zero_point": [1, 2, 3, 4], "axis": 0})
for _name in "conv", "deconv", "linear":
    VALID[f"int8_{_name}"] = (VALID[_name][0], {"dtype": np.dtype(np.int8), "scale": 0.5})
VALID["quantized_linear"] = VALID["linear"]
VALID["quantized_linear_backward"] = VALID["linear_backward"]

HUGE = [2**31 - 1, 2**32 + 1, 2**47, 2**62, 2**63 - 1, 2**63, 2**64 + 1, 10**400]
NUMBERS = [-(2**63), -1, 0, 1, 2, 3, 7, np.uint64(2**63), np.int8(-128), *HUGE]
OTHERS = [None, True, 1.5, float("nan"), 1j, "", "same", "full", "reflect", "relu", b"1", object()]
OTHERS += [(), [[]], {}, {1}, range(2), ("leaky_relu", 1e308), np.ones(2), np.ones((2, 2), int)]
VALUES = [*NUMBERS, *OTHERS, *((1, n) for n in NUMBERS), *([(n, 0), (0, n)] for n in NUMBERS)]
DTYPES = ["f2", "f8", "g", "i1", "u8", "?", "c8", "O", "U1", "M8[s]", "V4"]


def variations(value):
    """Things that resemble a valid argument."""
    if isinstance(value, np.ndarray):
        yield from (layout(value) for layout in (*LAYOUTS.values(), byte_swapped))
        yield from (
            np.zeros(value.shape, t) if t in "V4 M8[s]" else value.astype(t) for t in DTYPES
        )
        yield from (value[0], value[None], value[:0], value[..., :0], value[..., 1:], value.T)
        yield from (value.ravel(), np.array(value.flat[0]), value.tolist(), np.ma.array(value))
        yield np.broadcast_to(value[:1], value.shape)
        yield as_strided(value.copy(), strides=[value.itemsize] * value.ndim)
        yield as_strided(value.copy(), (2**40, *value.shape[1:], 0), [0] * (value.ndim + 1))
        yield value.reshape(value.shape + (1,) * 20)
    elif isinstance(value, co.Quantized):
        arrays = [x for x in variations(value.values) if type(x) is np.ndarray]
        yield from (co.Quantized(x, 0.5, 1) for x in arrays if x.dtype == np.int8)
        yield from (
            value.values,
            co.Quantized(value.values, 3e38),
            co.Quantized(value.values, 1e-45),
        )
        for axis, length in enumerate(value.shape):
            yield co.Quantized(value.values, np.ones(length), np.arange(length), axis)
    elif isinstance(value, np.dtype):
        yield from (*DTYPES, "u1", "i4", ">i4", ">f4")
    elif isinstance(value, (tuple, list)):
        yield from (value[1:], (*value, 1), value[::-1], [value[0]] * len(value))
        for i, entry in enumerate(value):
            for other in variations(entry) if isinstance(entry, np.ndarray) else NUMBERS:
                yield (*value[:i], other, *value[i + 1 :])


def valid_call(name):
    rng, (shapes, options) = np.random.default_rng(0), VALID[name]

    def array(shape):
        return tuple(map(array, shape)) if isinstance(shape, list) else whole_numbers(rng, shape)

    arrays = {key: array(shape) for key, shape in shapes.items()}
    if name.startswith("int8"):
        arrays |= {key: co.Quantized(arrays[key].astype(np.int8), 0.5, 1) for key in "xw"}
        arrays["out"] = arrays["out"].astype(np.int8)
    return arrays | options


def replacements(name):
    """Each argument's name, with each value to try for it."""
    arguments = valid_call(name)
    for key in inspect.signature(getattr(co, name)).parameters:
        for value in *VALUES, *variations(arguments.get(key)):
            yield key, value


def tidied(value):
    if isinstance(value, tuple):
        return tuple(map(tidied, value))
    if isinstance(value, co.Quantized):
        return co.Quantized(tidied(value.values), value.scale, value.zero_point, value.axis)
    if isinstance(value, np.ndarray):
        return value.astype(value.dtype.newbyteorder("="), order="C")
    return value


def flattened(result):
    if isinstance(result, co.LogWeights):
        return [result.unpack()]
    if isinstance(result, co.Quantized):
        return [result.values, result.scale, result.zero_point]
    return [r for r in (result if isinstance(result, tuple) else [result]) if r is not None]


def check(name, arguments):
    """Whether the call succeeded."""
    tidy = {key: tidied(value) for key, value in arguments.items()}
    before = pickle.dumps(tidy.get("out"))
    try:
        results = flattened(getattr(co, name)(**arguments))
    except (TypeError, ValueError, MemoryError) as error:
        names = inspect.signature(getattr(co, name)).parameters.keys()
        is_clear = isinstance(error, (MemoryError, co.ShapeError))
        assert is_clear or names & set(re.findall(r"\w+", str(error))), "no argument is named"
        assert "incompatible function arguments" not in str(error)
        assert pickle.dumps(tidied(arguments.get("out"))) == before
        return False
    for result, expected in zip(results, flattened(getattr(co, name)(**tidy)), strict=True):
        if isinstance(result, np.ndarray) and result.dtype.kind in "fc":
            assert_allclose(result, expected, rtol=1e-2, atol=1e-2)
        else:
            assert_array_equal(result, expected)
    return True


def check_with(name, changes):
    arguments = valid_call(name) | changes
    try:
        with capped(1000 * MB):
            return check(name, arguments)
    except Exception as error:
        shown = {
            key: getattr(value, "__array_interface__", value) for key, value in changes.items()
        }
        raise AssertionError(f"{name} with {shown}") from error


def test_every_function_on_arrays_is_listed():
    functions = {name for name in co.__all__ if inspect.isfunction(getattr(co, name))}
    assert functions - set(VALID) == {"config", "get_num_threads", "set_num_threads"}


@pytest.mark.parametrize("name", VALID)
def test_one_bad_argument(name):
    assert check_with(name, {})
    # A given out would stop most geometry at the check of its shape.
    no_out = {"out": None} if "out" in valid_call(name) else {}
    for key, value in replacements(name):
        check_with(name, no_out | {key: value})


@pytest.mark.parametrize("name", VALID)
def test_several_odd_arguments(name):
    rng, choices = np.random.default_rng(0), list(replacements(name))
    for _ in range(300):
        check_with(name, dict(choices[i] for i in rng.integers(len(choices), size=2)))


@pytest.mark.parametrize("name", [name for name in VALID if "out" in VALID[name][0]])
def test_an_out_that_overlaps_each_operand(name):
    for key, shift in itertools.product(VALID[name][0].keys() - {"out"}, (0, 1, 5)):
        arguments, memory = valid_call(name), np.zeros(2000, np.float32)
        several = isinstance(out := arguments["out"], tuple)
        first = out[0] if several else out
        shared = memory[shift:].view(first.dtype)[: first.size].reshape(first.shape)
        values = getattr(given := arguments[key], "values", given)
        operand = memory.view(values.dtype)[: values.size].reshape(values.shape)
        operand[...] = values
        if isinstance(given, co.Quantized):
            operand = co.Quantized(operand, given.scale, given.zero_point)
        assert check_with(name, {key: operand, "out": (shared, *out[1:]) if several else shared})


def outcome(call, *others):
    """The call's arrays, or None if it is refused."""
    try:
        with capped(1000 * MB):
            return call()
    except (TypeError, ValueError, MemoryError, *others):
        return None


def assert_eager_and_compiled_agree(function, x, expected, label):
    """`expected` is None where `function` must refuse."""

    def eager():
        y = function(variable := ag.Variable(x))
        return y.data, ag.grad(y.sum(), [variable])[0].data

    def compiled():
        step = graph.compile(lambda x: function(x).sum(), grad=(0,))
        return graph.compile(function)(x), step(x)[1][0]

    first, second = outcome(eager), outcome(compiled)
    assert (first is None) == (second is None) == (expected is None), label
    if expected is not None:
        for result, exact in (first[0], expected), (second[0], expected), (second[1], first[1]):
            assert_allclose(result, exact, rtol=1e-2, atol=1e-2, err_msg=label)


@pytest.mark.parametrize("name", sorted(VALID.keys() & ag.__all__))
def test_autograd_and_graphs_take_what_the_array_functions_take(name):
    (first, x), *others = valid_call(name).items()
    others = {key: value for key, value in others if key != "out"}
    for key, value in replacements(name):
        if key not in (first, "out"):
            options = others | {key: value}
            expected = outcome(partial(getattr(co, name), x, **options))
            function = partial(getattr(ag, name), **options)
            assert_eager_and_compiled_agree(function, x, expected, f"{key}={value!r}")


# What only autograd has, written for either NumPy or autograd as `module`.
NUMPY_LIKE = {
    "reshape": lambda module, x, value: x.reshape(value),
    "transpose": lambda module, x, value: x.transpose(value),
    "sum": lambda module, x, value: x.sum(value),
    "mean": lambda module, x, value: x.mean(value),
    "slice": lambda module, x, value: x[value:, ::value],
    "index": lambda module, x, value: x[value],
    "times": lambda module, x, value: x * value,
    "concatenate": lambda module, x, value: module.concatenate([x, x], value),
}


@pytest.mark.parametrize("name", NUMPY_LIKE)
def test_variables_refuse_or_do_as_numpy_does(name):
    x = np.arange(6.0).reshape(2, 3)
    for value in VALUES:
        function = partial(NUMPY_LIKE[name], ag, value=value)
        if outcome(partial(function, ag.Variable(x)), IndexError, OverflowError) is not None:
            expected = NUMPY_LIKE[name](np, x, tuple(value) if isinstance(value, range) else value)
            assert_eager_and_compiled_agree(function, x, expected.astype(complex), repr(value))


def source_of(position, n, before, after, mode):
    """The element that a position holds, in Python's unbounded integers; None for a zero."""
    if 0 <= position < n:
        return position
    if mode == "zeros" or not -before <= position < n + after:
        return None
    cycles = {
        "circular": [*range(n)],
        "reflect": [*range(n), *range(n - 2, 0, -1)],
        "symmetric": [*range(n), *range(n - 1, -1, -1)],
        "replicate": [0 if position < 0 else n - 1],
    }
    return cycles[mode][position % len(cycles[mode])]


@given(rngs)
def test_huge_steps_over_huge_padding(rng):
    """A few outputs, from positions that pass 32 bits."""
    n, k, m = rng.integers(1, 6, 3).tolist()
    stride, dilation = (int(rng.choice([1, 2**31, 2**32 + 1, 2**43])) for _ in range(2))
    before = int(rng.integers(m)) * stride + int(rng.integers(k)) * dilation
    after = max((m - 1) * stride + (k - 1) * dilation + 1 - before - n, 0)
    mode = str(rng.choice(["zeros", "zeros", "circular", "reflect", "symmetric", "replicate"]))
    layout = LAYOUTS[rng.choice(["c", "channels_last"])]
    channels, groups = [(1, 1), (3, 1), (20, 1), (20, 20)][rng.integers(4)]
    options = {"stride": stride, "dilation": dilation, "padding": [(before, after)]}
    options |= {"padding_mode": mode, "groups": groups}
    x = layout(whole_numbers(rng, (1, channels, n)))
    w = whole_numbers(rng, (channels, channels // groups, k))

    with capped(1000 * MB):
        y = co.conv(x, w, **options)
        gy = layout(whole_numbers(rng, y.shape))
        gx, gw, _ = co.conv_backward(gy, x, w, **options)
    expected = np.zeros(y.shape)
    for o, t in np.ndindex(y.shape[2], k):
        source = source_of(o * stride + t * dilation - before, n, before, after, mode)
        if source is not None:
            matrix = w[..., t] if groups == 1 else np.diag(w[:, 0, t])
            expected[0, :, o] += matrix @ x[0, :, source]
    assert_allclose(y, expected, atol=1e-2)
    assert_allclose([np.vdot(gx, x), np.vdot(gw, w)], np.vdot(gy, expected), atol=0.1)
