"""Each op's value against the array functions or NumPy, and its gradients against differences."""

import math
from functools import partial

import numpy as np
import pytest
from gradient_checks import assert_close, check_gradients, host, normal, normal_last
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from layer_strategies import FLOATS, LAYOUTS, is_channels_last

import pyconvops as co
from pyconvops import autograd as ag
from pyconvops._arrays.specs import spec_of
from pyconvops._functions.log_weights import pack_log_weights
from pyconvops._ops.shapes import Reshape, Slice

IMAGES = (2, 4, 6, 6)
CONV, DECONV = [IMAGES, (6, 4, 3, 3), (6,)], [IMAGES, (4, 3, 3, 2), (3,)]
ACTIVATIONS = ["relu", "relu6", "leaky_relu", ("leaky_relu", 0.3), "sigmoid", "tanh"]
ACTIVATIONS += ["gelu", "gelu_tanh", "silu", "hardswish", "hardsigmoid"]

# A function's name, its operands' shapes and its options.
FUNCTIONS = [
    ("conv", CONV, {}),
    ("conv", CONV[:2], {"stride": 2, "padding": "same", "algorithm": "direct"}),
    ("conv", CONV, {"stride": (2, 3), "padding": [(1, 0), 2], "cover_all": True}),
    ("conv", [IMAGES, (4, 2, 2, 3), (4,)], {"groups": 2, "dilation": [2, 1]}),
    ("conv", [(2, 3, 7), (3, 1, 3), (3,)], {"groups": 3}),
    ("conv", [(1, 2, 3, 4, 3), (2, 2, 2, 2, 2)], {"padding": "full"}),
    *(
        ("conv", CONV, {"padding": 2, "padding_mode": mode})
        for mode in ("reflect", "symmetric", "replicate", "circular")
    ),
    *(("conv", CONV, {"activation": activation}) for activation in ACTIVATIONS),
    ("deconv", DECONV, {"stride": 2, "output_padding": 1, "activation": "tanh"}),
    ("deconv", DECONV[:2], {"stride": 2, "output_size": (12, 13), "groups": 2}),
    ("deconv", DECONV, {"stride": 3, "padding": "same", "dilation": 2}),
    ("linear", [(5, 4), (3, 4), (3,)], {"activation": "sigmoid"}),
    ("linear", [(4,), (3, 4), (3,)], {}),
    ("linear", [(2, 5, 4), (3, 4), (3,)], {}),
    ("linear", [IMAGES, (3, 144), (3,)], {}),
    ("linear", [IMAGES, (3, 36), (3,)], {"batch_axes": 2}),
    ("max_pool", [IMAGES], {"kernel_size": 2}),
    ("max_pool", [IMAGES], {"kernel_size": [3, 2], "stride": 2, "padding": 1, "ceil_mode": True}),
    ("max_pool", [(2, 3, 9)], {"kernel_size": np.array([2]), "stride": 1, "dilation": 2}),
    ("avg_pool", [IMAGES], {"kernel_size": 3, "stride": 2, "padding": "same"}),
    ("avg_pool", [IMAGES], {"kernel_size": 3, "padding": 1, "count_include_pad": False}),
    *(
        (name, [IMAGES], {"r": 2, "order": order})
        for name in ("space2depth", "depth2space")
        for order in ("dcr", "crd")
    ),
]

# What works on NumPy arrays and on Variables alike, and the operands' shapes.
EXPRESSIONS = {
    "add": (lambda a, b: a + b, [(3, 1, 4), (2, 1)]),
    "subtract": (lambda a, b: a - b, [(4,), (3, 4)]),
    "multiply": (lambda a, b: a * b, [IMAGES, (4, 1, 1)]),
    "divide": (lambda a, b: a / (b * b + 1), [(3, 4), ()]),
    "power": (lambda a, b: (a * a + 1) ** b, [(3, 4), (4,)]),
    "numbers": (lambda a: (2 - a) ** 3 + 2**a - 3 / (a**2 + 1) + -a * 0.5 + (a / 4) ** 1, [(5,)]),
    "slice": (lambda a: a[1, ::-2, None, ..., 1:-1] * a[0, :2, None, :, 2:], [IMAGES]),
    "element": (lambda a: a[1, -1] * a[0, 0], [(2, 3)]),
    "reshape": (lambda a: a.reshape(8, -1).reshape((4, 72)) ** 2, [IMAGES]),
    "transpose": (lambda a: a.transpose(2, 0, -1, 1).transpose() ** 2, [IMAGES]),
    "sum": (lambda a: a.sum() * a.sum(1) * a.sum((0, -1), keepdims=True).sum(axis=1), [IMAGES]),
    "mean": (lambda a: a.mean() * a.mean((2, 3), keepdims=True) * a.mean(axis=0), [IMAGES]),
    "channel sums": (lambda a: a.sum((0, 2, 3)) * a.mean((0, 2, 3)), [IMAGES]),
    "many axes": (lambda a: (a * a).sum(0), [(2, 1, 2, 1, 1, 2, 1, 1, 1, 2)]),
}

each_function = pytest.mark.parametrize(("name", "shapes", "options"), FUNCTIONS, ids=str)
each_expression = pytest.mark.parametrize(("fn", "shapes"), EXPRESSIONS.values(), ids=EXPRESSIONS)


def operands(shapes, make=normal, **options):
    return [
        (make if len(shape) > 2 else normal)(*shape, seed=i, **options)
        for i, shape in enumerate(shapes)
    ]


@each_function
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_function_gives_what_the_array_function_does(name, shapes, options, layout):
    arrays = [LAYOUTS[layout](array) for array in operands(shapes, dtype=np.float32)]
    result = getattr(ag, name)(*map(ag.Variable, arrays), **options).data
    expected = getattr(co, name)(*arrays, **options)
    np.testing.assert_array_equal(result, expected, strict=True)
    assert is_channels_last(result) == is_channels_last(expected)


@pytest.mark.any_device
@each_function
@pytest.mark.parametrize("make", [normal, normal_last])
def test_functions_to_second_order(name, shapes, options, make, put):
    fn = partial(getattr(ag, name), **options)
    check_gradients(lambda *xs: fn(*xs) ** 2, operands(shapes, make), put, order=2)


@pytest.mark.any_device
@each_expression
@pytest.mark.parametrize("make", [normal, normal_last])
def test_expressions_as_in_numpy_and_to_second_order(fn, shapes, make, put):
    arrays = operands(shapes, make)
    assert_close(fn(*(ag.Variable(put(array)) for array in arrays)), np.asarray(fn(*arrays)))
    check_gradients(fn, arrays, put, order=2)


@pytest.mark.any_device
@pytest.mark.parametrize("shape", [(), (50,), IMAGES, (2,) * 9])
@pytest.mark.parametrize(
    ("fn", "formula"),
    [
        (ag.relu, lambda x: np.maximum(x, 0)),
        (ag.relu6, lambda x: np.clip(x, 0, 6)),
        (ag.leaky_relu, lambda x: np.where(x > 0, x, 0.01 * x)),
        (partial(ag.leaky_relu, slope=0.5), lambda x: np.where(x > 0, x, 0.5 * x)),
        (ag.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (ag.tanh, np.tanh),
        (ag.gelu, lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2),
        (
            partial(ag.gelu, approximate="tanh"),
            lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        ),
        (ag.silu, lambda x: x / (1 + np.exp(-x))),
        (ag.hardswish, lambda x: x * np.clip(x + 3, 0, 6) / 6),
        (ag.hardsigmoid, lambda x: np.clip(x + 3, 0, 6) / 6),
    ],
)
def test_activations(fn, formula, shape, put):
    x = np.asarray(4 * normal(*shape))
    assert_close(fn(put(x)), np.asarray(formula(x)))
    check_gradients(fn, [x], put, order=2)


def test_third_order():
    def fn(x, w):
        return ag.max_pool(ag.conv(x, w, activation="tanh"), 2) ** 3

    check_gradients(fn, operands([(1, 2, 6), (2, 2, 3)]), lambda array: array, order=3)


@pytest.mark.any_device
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concatenate(axis, put):
    arrays = operands([IMAGES] * 3, normal_last)
    joined = ag.concatenate([put(array) for array in arrays], axis)
    assert_close(joined, np.concatenate(arrays, axis))
    assert is_channels_last(joined.data)
    check_gradients(lambda a, b: ag.concatenate([a, b, a], axis) ** 2, arrays[:2], put, order=2)


@pytest.mark.any_device
def test_softmax_cross_entropy(put):
    logits, labels = normal(5, 7), np.array([0, 6, 3, 3, 1], np.uint8)
    exact = np.mean(np.log(np.exp(logits).sum(1)) - logits[range(5), labels])
    assert_close(ag.softmax_cross_entropy(put(logits + 1000), put(labels)), exact)
    check_gradients(lambda x: ag.softmax_cross_entropy(x, put(labels)), [logits], put, order=3)


def test_softmax_cross_entropy_with_an_impossible_class():
    logits = ag.Variable([[0, -np.inf, 0]])
    loss = ag.softmax_cross_entropy(logits, [2])
    loss.backward()
    assert_close(loss, np.log(2))
    assert_close(logits.grad, np.array([[0.5, 0, -0.5]]))


@pytest.mark.any_device
def test_ctc_loss(put):
    logits, spelling = normal(9, 3, 5), ([[1, 2, 2], [], [3]], [9, 4, 7])
    assert_close(
        ag.ctc_loss(put(logits), *spelling, blank=4), co.ctc_loss(logits, *spelling, blank=4)
    )
    check_gradients(lambda x: ag.ctc_loss(x, *spelling, blank=4), [logits], put)


@pytest.mark.any_device
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("activation", [None, "tanh", ("leaky_relu", 0.2)])
@pytest.mark.parametrize("packed", [False, True])
def test_quantized_linear_has_the_backward_function_s_gradients(masked, activation, packed, put):
    x, w, b, gy = operands([(5, 8), (3, 8), (3,), (5, 3)], dtype=np.float32)
    vx, vw, vb = (ag.Variable(put(array)) for array in (x, w, b))
    if packed:
        vw = pack_log_weights(put(w))
        w = host(vw.unpack())
    y = ag.quantized_linear(vx, vw, vb, activation=activation, mask_saturated=masked)
    assert_close(y, co.quantized_linear(x, w, b, activation=activation))
    expected = co.quantized_linear_backward(
        gy, x, w, activation=activation, y=host(y), mask_saturated=masked
    )
    for calls in (1, 2):
        y.backward(put(gy))
        assert_close(vx.grad, calls * expected.x)
        assert_close(vb.grad, calls * expected.b)
        if not packed:
            assert_close(vw.grad, calls * expected.w)


@pytest.mark.any_device
def test_log_quantize_is_straight_through(put):
    x = ag.Variable(put(np.array([0.01, -0.7, 1.9, 2.5])))
    y = ag.log_quantize(x, max_exponent=1, min_exponent=-3)
    y.backward(put(np.array([1.0, 2, 3, 4])))
    assert host(y).tolist() == [0, -0.5, 2, 2]
    assert host(x.grad).tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(
    ("name", "fn"),
    [
        ("log_quantize", ag.log_quantize),
        ("quantized_linear", lambda x: ag.quantized_linear(x, normal(2, 3), activation="relu")),
        ("quantized_linear", lambda x: ag.quantized_linear(x, co.pack_log_weights(normal(2, 3)))),
        ("ctc_loss", lambda x: ag.ctc_loss(x, [[1]])),
    ],
)
def test_second_derivatives_that_are_refused(name, fn):
    x = ag.Variable(normal(4, 1, 3))
    (gx,) = ag.grad(fn(x).sum(), [x], create_graph=True)
    with pytest.raises(NotImplementedError, match=f"{name} has no second derivative"):
        gx.sum().backward()


@pytest.mark.any_device
@pytest.mark.parametrize("is_complex", [(1, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1)], ids=str)
@pytest.mark.parametrize(("fn", "shapes"), [(ag.conv, CONV), (ag.linear, [(5, 4), (3, 4), (3,)])])
def test_complex_layers(fn, shapes, is_complex, put):
    arrays = [
        array + 1j * normal(*array.shape, seed=9) if flag else array
        for array, flag in zip(operands(shapes), is_complex, strict=True)
    ]
    check_gradients(fn, arrays, put)
    if all(is_complex):
        check_gradients(lambda *xs: fn(*xs) ** 2, arrays, put, order=2)


def test_complex_arithmetic(put):
    a, b = normal(4) + 1j * normal(4, seed=1), normal(3, 1) + 2j
    check_gradients(lambda a, b: (a * b + a / b + b**a * 2j).mean(0), [a, b], put, order=2)


def test_powers_of_zero_have_finite_gradients():
    x, p = ag.Variable([0.0, 0.0, 0.0]), ag.Variable([0.0, 1.0, 2.0])
    gx, gp = ag.grad((x**p + x**0).sum(), [x, p])
    assert (gx.data.tolist(), gp.data.tolist()) == ([0, 1, 0], [0, 0, 0])


@pytest.mark.any_device
@pytest.mark.parametrize("x_type", [*FLOATS, np.dtype(np.uint8)], ids=str)
@pytest.mark.parametrize("w_type", FLOATS, ids=str)
def test_a_gradient_has_its_variable_s_dtype(x_type, w_type, put):
    x, w, b = operands(CONV)
    x, w, b = np.abs(x).astype(x_type), w.astype(w_type), b.astype(w_type)
    variables = [ag.Variable(put(array)) for array in (x, w, b)]
    y = ag.conv(*variables, activation="relu")
    assert_close(y, co.conv(x, w, b, activation="relu"))
    y.sum().backward()
    expected = co.conv_backward(np.ones_like(host(y)), x, w, activation="relu", y=host(y))
    for variable, gradient in zip(variables, expected, strict=True):
        assert_close(variable.grad, gradient)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_numbers_do_not_widen_and_sums_do_not_stall(dtype):
    x = ag.Variable(np.ones((512, 256), dtype))
    mean = (2 * x / 4 + 0.5).mean()
    mean.backward(1024)
    assert (mean.dtype, float(mean)) == (dtype, 1)
    assert_close(x.grad, np.full(x.shape, 1 / 256, dtype), 0)
    assert x[:, :8].reshape(512, 2, 4).sum(0).data.tolist() == [[512] * 4] * 2


def test_mixed_dtypes_promote_as_in_numpy():
    image, x = np.array([200, 100], np.uint8), ag.Variable(np.float32([1, 2]))
    assert_close(ag.Variable(image) / 256, image / 256.0)
    assert_close(ag.Variable(image).sum(), image.sum())
    assert_close(ag.Variable(image).mean(), image.mean())
    assert (x * image).dtype == np.float32
    y = x * np.float64([3, 4])
    y.sum().backward()
    assert y.dtype == np.float64
    assert_close(x.grad, np.float32([3, 4]))


@pytest.mark.any_device
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_pools_of_integers(name, put):
    image = np.array([[[2**40, 2**40 + 1, 7, 3]]])
    x = ag.Variable(put(image))
    y = getattr(ag, name)(x, 2)
    assert_close(y, getattr(co, name)(image, 2))
    y.sum().backward()
    assert host(x.grad).ravel().tolist() == ([0, 1, 1, 0] if name == "max_pool" else [0.5] * 4)


@pytest.mark.any_device
def test_an_empty_batch_gives_zero_weight_gradients(put):
    w, b = (ag.Variable(put(array)) for array in operands(CONV)[1:])
    logits = ag.max_pool(ag.conv(put(normal(0, 4, 6, 6)), w, b), 2).mean((2, 3))
    ag.softmax_cross_entropy(logits, put(np.zeros(0, int))).backward()
    assert_close(w.grad, np.zeros(w.shape))
    assert_close(b.grad, np.zeros(b.shape))


@given(st.data())
def test_the_strides_of_views_are_foreseen(data):
    x = normal(*data.draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)))
    x = x.transpose(data.draw(st.permutations(range(x.ndim))))
    key = data.draw(hnp.basic_indices(x.shape, allow_newaxis=True))
    op = Slice.of(x.shape, key)
    part = op.view(x)
    np.testing.assert_array_equal(part, x[key], strict=True)
    assert op.result(spec_of(x)) == spec_of(part)

    lengths = [n for length in part.shape for n in ((2, 2) if length == 4 else (length,))]
    cut = data.draw(st.integers(0, len(lengths)))
    lengths = data.draw(st.permutations(lengths))
    reshape = Reshape((*lengths[:cut], int(np.prod(lengths[cut:]))))
    reshaped = reshape.view(part)
    assert reshape.result(spec_of(part)) == spec_of(reshaped)
    is_view = part.size == 0 or np.shares_memory(part, reshaped)
    assert (reshape.strides(spec_of(part)) is not None) == is_view
