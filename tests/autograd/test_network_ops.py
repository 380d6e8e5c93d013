"""Norms, softmax, pad, resize and @, against NumPy in float64, PyTorch and finite differences."""

from functools import partial

import numpy as np
import pytest
from gradient_checks import assert_close, check_gradients, host, normal, normal_last
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from layer_reference import NUMPY_MODES
from layer_strategies import FLOATS, LAYOUTS, is_channels_last
from thread_counts import has_the_same_bits

import pyconvops as co
from pyconvops import autograd as ag

IMAGES = (3, 6, 5, 4)
each_order = pytest.mark.parametrize("make", [normal, normal_last])


def standardized(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def by_groups(x, groups):
    return standardized(x.reshape(len(x), groups, -1), 2).reshape(x.shape)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


# Ours, the same without a scale and a shift in NumPy, and the axis of those two.
NORMS = {
    "batch": (lambda *xs: ag.batch_norm(*xs)[0], partial(standardized, axes=(0, 2, 3)), 1),
    "group": (lambda x, *xs: ag.group_norm(x, 2, *xs), partial(by_groups, groups=2), 1),
    "instance": (lambda x, *xs: ag.group_norm(x, 6, *xs), partial(by_groups, groups=6), 1),
    "layer": (ag.layer_norm, partial(standardized, axes=3), 3),
    "channels": (partial(ag.layer_norm, axis=1), partial(standardized, axes=1), 1),
}
each_norm = pytest.mark.parametrize(("norm", "reference", "axis"), NORMS.values(), ids=NORMS)

# Functions of one array of IMAGES.
UNARY = {
    **{name: (norm, reference) for name, (norm, reference, _) in NORMS.items()},
    **{f"softmax {a}": (partial(ag.softmax, axis=a), partial(softmax, axis=a)) for a in (0, 1, -1)},
    "pad": (
        partial(ag.pad, padding=[(2, 1), 3], mode="reflect"),
        partial(np.pad, pad_width=[(0, 0), (0, 0), (2, 1), (3, 3)], mode="reflect"),
    ),
    "resize": (partial(ag.resize, size=(10, 12)), lambda x: x.repeat(2, 2).repeat(3, 3)),
    "exp": (ag.exp, np.exp),
    "log": (lambda x: ag.log(ag.exp(x) + 1), lambda x: np.logaddexp(x, 0)),
}
each_unary = pytest.mark.parametrize(("fn", "reference"), UNARY.values(), ids=UNARY)


@pytest.mark.any_device
@each_unary
@each_order
def test_values_order_and_second_derivatives(fn, reference, make, put):
    x = make(*IMAGES)
    y = fn(ag.Variable(put(x)))
    assert_close(y, reference(x))
    assert is_channels_last(y.data) == (make is normal_last)
    check_gradients(lambda x: fn(x) ** 3, [x], put, order=2)


@each_unary
def test_any_dtype_and_strides(fn, reference):
    for dtype in FLOATS:
        x = normal(*IMAGES).astype(dtype)
        for layout in LAYOUTS.values():
            variable = ag.Variable(layout(x))
            y = fn(variable)
            assert_close(y, reference(x.astype(float)).astype(dtype))
            (gx,) = ag.grad(y, [variable], x.flat[0] * np.ones(y.shape, dtype))
            assert (gx.shape, gx.dtype) == (x.shape, dtype)
    whole = np.arange(360).reshape(IMAGES) % 7
    np.testing.assert_allclose(fn(whole).data, reference(whole.astype(float)), atol=1e-12)


@pytest.mark.any_device
@each_unary
def test_an_empty_batch(fn, reference, put):
    x = ag.Variable(put(normal(0, *IMAGES[1:])))
    with np.errstate(invalid="ignore"):
        if fn is UNARY["softmax 0"][0] or fn(x).shape[0] == 0:
            assert ag.grad(fn(x).sum(), [x])[0].shape == x.shape


@pytest.mark.any_device
@each_norm
@each_order
def test_scale_and_shift(norm, reference, axis, make, put):
    x, scale, shift = make(*IMAGES), normal(IMAGES[axis]), normal(IMAGES[axis], seed=1)
    shape = [-1 if i == axis else 1 for i in range(4)]
    expected = reference(x) * scale.reshape(shape) + shift.reshape(shape)
    assert_close(norm(*map(put, (x, scale, shift))), expected)
    check_gradients(lambda *xs: norm(*xs) ** 3, [x, scale, shift], put, order=2)
    check_gradients(lambda x, scale: norm(x, scale) ** 2, [x, scale], put)
    check_gradients(lambda x, shift: norm(x, None, shift) ** 2, [x, shift], put)


@pytest.mark.any_device
@each_norm
@each_order
def test_a_large_mean_costs_no_variance(norm, reference, axis, make, put):
    x = make(4, 6, 90, 70, dtype=np.float32) + np.float32(1e4)
    assert np.abs(host(norm(put(x))) - reference(x.astype(float))).max() < 5e-3


@pytest.mark.any_device
@pytest.mark.parametrize("shape", [(50, 3), (4, 3, 9), (8, 70, 31, 33), (2, 600, 3, 2, 3)])
@each_order
def test_batch_norm_returns_its_statistics_as_constants(shape, make, put):
    x = ag.Variable(put(make(*shape, dtype=np.float32) + np.float32(1e4)))
    axes, exact = (0, *range(2, len(shape))), host(x).astype(float)
    _, mean, variance = ag.batch_norm(x)
    assert_close(mean, exact.mean(axes).astype("f"), 1e-7)
    assert_close(variance, exact.var(axes).astype("f"), 1e-5)
    assert not host(ag.grad((mean + variance).sum() + 0 * x.sum(), [x])[0]).any()


@each_order
def test_the_same_bits_on_any_number_of_threads(make):
    x = ag.Variable(make(8, 6, 90, 70, dtype=np.float32))

    def gradients():
        ys = [fn(x) for fn, _ in UNARY.values()]
        return [ag.grad((y * y).sum(), [x])[0].data for y in ys]

    assert has_the_same_bits((1, 3, 8), gradients)


def test_softmax_at_the_extremes():
    y = ag.softmax([[1000, -np.inf, 1000], [0, np.nan, 0], [-1e308, 0, -800]]).data
    np.testing.assert_array_equal(y, [[0.5, 0, 0.5], [np.nan] * 3, [0, 1, 0]])


@pytest.mark.any_device
@each_order
def test_cross_entropy_of_images(make, put):
    logits, labels = make(*IMAGES), np.arange(60).reshape(3, 5, 4) % 6
    exact = -np.log(np.take_along_axis(softmax(logits, 1), labels[:, None], 1)).mean()
    loss = partial(ag.softmax_cross_entropy, labels=put(labels))
    assert_close(loss(put(logits)), exact)
    check_gradients(loss, [logits], put, order=2)
    x = ag.Variable(put(logits))
    assert is_channels_last(ag.grad(loss(x), [x])[0].data) == (make is normal_last)


@given(
    st.lists(
        st.tuples(st.integers(1, 5), st.integers(0, 14), st.integers(0, 14)), min_size=1, max_size=3
    ),
    st.sampled_from(["zeros", *NUMPY_MODES]),
    st.sampled_from([normal, normal_last]),
)
def test_pad_as_numpy_does_however_wide(axes, mode, make):
    x, padding = make(2, 3, *(axis[0] for axis in axes)), [axis[1:] for axis in axes]
    expected = np.pad(x, [(0, 0), (0, 0), *padding], NUMPY_MODES.get(mode, "constant"))
    np.testing.assert_array_equal(ag.pad(x, padding, mode=mode).data, expected)
    check_gradients(partial(ag.pad, padding=padding, mode=mode), [x], lambda array: array)


@given(
    st.lists(st.tuples(st.integers(1, 23), st.integers(1, 40)), min_size=1, max_size=3),
    st.sampled_from([None, False, True]),
    st.sampled_from([1, 3, 20]),
    st.sampled_from([normal, normal_last]),
)
def test_resize_as_pytorch_does(axes, align_corners, channels, make):
    torch = pytest.importorskip("torch")
    inputs, size = zip(*axes, strict=True)
    x = ag.Variable(make(1, channels, *inputs, dtype=np.float32))
    tensor = torch.tensor(np.ascontiguousarray(x.data), requires_grad=True)
    linear = ("linear", "bilinear", "trilinear")[len(size) - 1]
    theirs = torch.nn.functional.interpolate(
        tensor,
        size,
        mode="nearest" if align_corners is None else linear,
        align_corners=align_corners,
    )
    mode = "nearest" if align_corners is None else "linear"
    y = ag.resize(x, size, mode=mode, align_corners=bool(align_corners))
    assert_close(y, theirs.detach().numpy(), floor=1)
    if (
        align_corners is not None
    ):  # PyTorch's nearest gradient may pick other pixels than its result
        gy = normal(*y.shape, dtype=np.float32)
        theirs.backward(torch.from_numpy(gy))
        assert_close(ag.grad(y, [x], gy)[0], tensor.grad.numpy(), floor=1)


@pytest.mark.any_device
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(2, 9), (11, 3), (1, 4)])
@each_order
def test_linear_resizing_keeps_a_plane(align_corners, size, make, put):
    fn = partial(ag.resize, size=size, mode="linear", align_corners=align_corners)
    check_gradients(lambda x: fn(x) ** 2, [make(*IMAGES)], put, order=2)
    rows, columns = (
        np.linspace(0, n - 1, m)
        if align_corners
        else np.clip((np.arange(m) + 0.5) * n / m - 0.5, 0, n - 1)
        for n, m in zip(IMAGES[2:], size, strict=True)
    )
    plane = make(*IMAGES) * 0 + np.arange(5)[:, None] + 10 * np.arange(4)
    assert_close(fn(put(plane)), np.zeros((3, 6, *size)) + rows[:, None] + 10 * columns)


@each_order
def test_resizing_keeps_a_nan_among_its_neighbours(make):
    x = make(1, 2, 40, 40)
    x[0, 0, 0, 0] = np.nan
    assert np.isnan(ag.resize(x, 80, mode="linear").data).sum() == 9


@given(
    hnp.mutually_broadcastable_shapes(
        signature=np.matmul.signature, min_side=0, max_side=4, max_dims=2
    ),
    st.tuples(*[st.sampled_from(["f2", "f4", "f8", "i1", "i8", "c8", "?"])] * 2),
)
def test_matmul_as_numpy_does(shapes, dtypes):
    a, b = (
        np.asarray(np.round(2 * normal(*shape, seed=i))).astype(dtype)
        for i, (shape, dtype) in enumerate(zip(shapes.input_shapes, dtypes, strict=True))
    )
    for result in ag.Variable(a) @ b, a @ ag.Variable(b):
        np.testing.assert_array_equal(result.data, np.asarray(a @ b), strict=True)


@pytest.mark.any_device
@pytest.mark.parametrize(
    "shapes",
    [
        [(3,), (3,)],
        [(2, 3), (3, 4)],
        [(5, 2, 3), (3,)],
        [(3,), (2, 3, 4)],
        [(2, 1, 4, 3), (5, 3, 2)],
    ],
)
def test_matmul_to_second_order(shapes, put):
    arrays = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    check_gradients(lambda a, b: (a @ b) ** 2, arrays, put, order=2)


def test_detach_shares_the_data_and_stops_the_gradient():
    x = ag.Variable(np.array([2.0, 3.0]))
    assert x.detach().data is x.data
    assert ag.grad((x * x.detach()).sum(), [x])[0].data.tolist() == [2, 3]


X = np.ones(IMAGES)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (co.ShapeError, r"x has shape \(3,\)", lambda: ag.batch_norm(np.ones(3))),
        (co.ShapeError, r"scale has shape \(5,\), .* \(6,\)", lambda: ag.batch_norm(X, np.ones(5))),
        (co.ShapeError, r"shift has shape \(6,\)", lambda: ag.layer_norm(X, None, np.ones(6))),
        (co.ShapeError, "groups=4 does not divide the 6", lambda: ag.group_norm(X, 4)),
        (ValueError, "eps .* got -1", lambda: ag.group_norm(X, 2, eps=-1)),
        (TypeError, "eps .* got '1'", lambda: ag.layer_norm(X, eps="1")),
        (TypeError, "complex128", lambda: ag.layer_norm(X * 1j)),
        (TypeError, "complex128", lambda: ag.softmax(X * 1j)),
        (np.exceptions.AxisError, "axis 4", lambda: ag.softmax(X, 4)),
        (TypeError, "padding .* got 'same'", lambda: ag.pad(X, "same")),
        (co.ShapeError, "padding must be at least 0", lambda: ag.pad(X, -1)),
        (ValueError, "mode .* got 'wrap'", lambda: ag.pad(X, 1, mode="wrap")),
        (co.ShapeError, "cannot extend", lambda: ag.pad(X[..., :0], 1, mode="reflect")),
        (MemoryError, None, lambda: ag.pad(X, 2**24)),
        (co.ShapeError, "size must be at least 1", lambda: ag.resize(X, 0)),
        (co.ShapeError, r"size .* got \(1, 2, 3\)", lambda: ag.resize(X, (1, 2, 3))),
        (ValueError, "mode .* got 'cubic'", lambda: ag.resize(X, 2, mode="cubic")),
        (ValueError, "align_corners=True needs", lambda: ag.resize(X, 2, align_corners=True)),
        (MemoryError, None, lambda: ag.resize(X, 2**24)),
        (ValueError, "approximate .* got 'fast'", lambda: ag.gelu(X, approximate="fast")),
        (co.ShapeError, r"\(3, 6, 5, 4\) and \(3, 6, 5, 4\)", lambda: ag.Variable(X) @ X),
        (co.ShapeError, r"and \(\)", lambda: ag.Variable(X) @ 2),
        (
            ValueError,
            r"labels\[0, 0, 1\] is 6",
            lambda: ag.softmax_cross_entropy(X, 6 * np.arange(60).reshape(3, 5, 4)),
        ),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_an_empty_batch_gives_a_norm_zero_gradients():
    scale, shift = ag.Variable(np.ones(4)), ag.Variable(np.ones(4))
    y = ag.batch_norm(np.zeros((0, 4, 3)), scale, shift)[0]
    for gradient in ag.grad(y.sum(), [scale, shift]):
        assert gradient.data.tolist() == [0] * 4


def test_integer_data_takes_the_type_of_the_scale():
    assert ag.layer_norm(np.arange(4, dtype="u1"), np.ones(4, np.float32)).dtype == np.float32


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "silu", "hardswish"])
def test_far_from_zero_an_activation_does_not_bend(name, dtype):
    x = ag.Variable(np.array([-6e4, -300, 300, 6e4], dtype))
    y = ag.gelu(x, approximate="tanh") if name == "gelu_tanh" else getattr(ag, name)(x)
    (slope,) = ag.grad(y, [x], np.ones(4, dtype), create_graph=True)
    assert ag.grad(slope.sum(), [x])[0].data.tolist() == [0] * 4
