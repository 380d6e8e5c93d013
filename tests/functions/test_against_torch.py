"""The same layers in PyTorch, where it is installed."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from layer_strategies import rngs
from numpy.testing import assert_allclose

import pyconvops as co

torch = pytest.importorskip("torch")
F = torch.nn.functional

ACTIVATIONS = {None: lambda y: y, "relu": F.relu, "relu6": F.relu6, "leaky_relu": F.leaky_relu}
ACTIVATIONS |= {"sigmoid": torch.sigmoid, "tanh": torch.tanh}
kinds = st.sampled_from([*ACTIVATIONS, "complex"])


def compare(name, theirs, shapes, rng, kind, **options):
    def normal(shape):
        return rng.standard_normal(shape) + (
            1j * rng.standard_normal(shape) if kind == "complex" else 0
        )

    activation = None if kind == "complex" else kind
    x, w, b = arrays = [normal(shape) for shape in shapes]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = ACTIVATIONS[activation](theirs(*tensors))
    y = getattr(co, name)(x, w, b, activation=activation, **options)
    assert_allclose(y, expected.detach().numpy(), atol=1e-11)
    gy = normal(y.shape)
    expected.backward(torch.tensor(gy))
    gradients = getattr(co, name + "_backward")(gy, x, w, activation=activation, y=y, **options)
    for gradient, tensor in zip(gradients, tensors, strict=True):
        assert_allclose(gradient, tensor.grad.resolve_conj().numpy(), atol=1e-10)


def geometry(rng, rank):
    stride, dilation, padding = (
        tuple(rng.integers(*r, rank).tolist()) for r in ((1, 4), (1, 3), (0, 3))
    )
    return {
        "stride": stride,
        "dilation": dilation,
        "padding": padding,
        "groups": int(rng.integers(1, 3)),
    }


@given(
    rngs, st.integers(1, 3), kinds, st.sampled_from(["zeros", "reflect", "replicate", "circular"])
)
def test_conv(rng, rank, kind, mode):
    options = geometry(rng, rank)
    shapes = (
        (2, 4, *rng.integers(5, 9, rank)),
        (6, 4 // options["groups"], *rng.integers(1, 4, rank)),
        6,
    )

    def theirs(x, w, b):
        sides = [p for p in options["padding"][::-1] for _ in range(2)]
        x = F.pad(x, sides, "constant" if mode == "zeros" else mode)
        return getattr(F, f"conv{rank}d")(x, w, b, **options | {"padding": 0})

    compare("conv", theirs, shapes, rng, kind, padding_mode=mode, **options)


@given(rngs, st.integers(1, 3), kinds)
def test_deconv(rng, rank, kind):
    options = geometry(rng, rank)
    options["output_padding"] = tuple(rng.integers(options["stride"]).tolist())
    shapes = (
        (2, 4, *rng.integers(5, 7, rank)),
        (4, 6 // options["groups"], *rng.integers(1, 4, rank)),
        6,
    )
    assume(max(options["stride"]) ** rank < 27)

    def theirs(x, w, b):
        return getattr(F, f"conv_transpose{rank}d")(x, w, b, **options)

    compare("deconv", theirs, shapes, rng, kind, **options)


@given(rngs, st.integers(0, 2), kinds)
def test_linear(rng, batch_axes, kind):
    compare("linear", F.linear, ((*rng.integers(1, 6, batch_axes), 9), (5, 9), 5), rng, kind)


def test_tensors_are_taken_as_arrays():
    x, w = torch.arange(12.0).reshape(1, 2, 6), torch.ones(3, 2, 2)
    y = co.conv(x, w)
    assert type(y) is np.ndarray
    assert_allclose(y, F.conv1d(x, w).numpy(), rtol=1e-5)
