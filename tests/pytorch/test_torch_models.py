"""Whole models, under each of PyTorch's transforms."""

import io
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.utils.checkpoint import checkpoint
from torch_checks import assert_close, without_and_with

import pyconvops.torch

CONVOLUTIONS = 4
# Each has a result and three gradients, but for the first one's of the data.
STEP_KERNELS = 4 * CONVOLUTIONS - 1

each_format = pytest.mark.parametrize(
    "memory_format", [torch.contiguous_format, torch.channels_last], ids=str
)


def make_model(memory_format=torch.contiguous_format):
    """It is smooth, so that rounding cannot flip a gradient."""
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1, padding_mode="reflect"), nn.Tanh()),
        *(nn.Conv2d(16, 16, 3, stride=2, padding=1, groups=16), nn.SiLU()),
        *(nn.Conv2d(16, 32, 3, padding="same"), nn.Tanh()),
        nn.ConvTranspose2d(32, 2, 3, stride=2, padding=1, output_padding=1),
    )
    x = torch.randn(4, 3, 16, 16)
    return model.to(memory_format=memory_format), x.to(memory_format=memory_format)


def step(model, x):
    y = model(x)
    return y, *torch.autograd.grad(y.square().sum(), list(model.parameters()))


def assert_all_close(actual, expected, tolerance=1e-4):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, tolerance)


@each_format
def test_training_follows_pytorchs_own(memory_format, runs):
    model, x = make_model(memory_format)

    def train():
        trained = deepcopy(model)
        optimizer = torch.optim.SGD(trained.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (trained(x) - 1).square().mean().backward()
            optimizer.step()
        return list(trained.parameters())

    assert_all_close(*without_and_with(train))
    assert len(runs) == 3 * STEP_KERNELS


@each_format
def test_a_gradient_penalty(memory_format, runs):
    model, x = make_model(memory_format)

    def penalty_gradients():
        (gx,) = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
        return torch.autograd.grad(gx.square().sum(), list(model.parameters()))

    assert_all_close(*without_and_with(penalty_gradients))
    assert len(runs) > STEP_KERNELS


def test_vmap_over_samples_and_over_models(runs):
    model, x = make_model()
    parameters = {name: p.detach() for name, p in model.named_parameters()}
    ensemble = {name: torch.stack([p, 0.5 * p]) for name, p in parameters.items()}

    def loss(parameters, sample):
        return functional_call(model, parameters, sample[None]).square().sum()

    def batched():
        by_sample = vmap(grad(loss), (None, 0))(parameters, x)
        return *by_sample.values(), *vmap(grad(loss), (0, None))(ensemble, x[0]).values()

    assert_all_close(*without_and_with(batched))
    assert runs


@each_format
def test_autocast_to_bfloat16(memory_format, runs):
    model, x = make_model(memory_format)
    exact = step(model, x)
    with pyconvops.torch.enable(), torch.autocast("cpu", torch.bfloat16):
        y, *gradients = step(model, x)
    assert (y.dtype, gradients[0].dtype) == (torch.bfloat16, torch.float32)
    assert_all_close([y, *gradients], exact, 3e-2)
    assert runs


def test_inference_mode_checkpoints_and_saved_models(runs):
    model, x = make_model()
    expected = step(model, x)
    pyconvops.torch.enable()
    with torch.inference_mode():
        y = model(x)
    assert y.is_inference()
    assert_close(y, expected[0])

    checkpoint(model, x, use_reentrant=False).square().sum().backward()
    assert_all_close([p.grad for p in model.parameters()], expected[1:])

    torch.save(model, file := io.BytesIO())
    assert b"pyconvops" not in file.getvalue()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_torchscript_trace(runs):
    model, x = make_model()
    expected = model(x)
    pyconvops.torch.enable()
    traced = torch.jit.trace(model, x)
    runs.clear()
    assert_close(traced(x.flip(0)), expected.flip(0))
    assert len(runs) == CONVOLUTIONS


def convolved(batch):
    return torch.conv2d(torch.stack(batch), torch.ones(8, 8, 3, 3))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_forked_data_loader_workers_convolve_too():
    images = list(torch.randn(8, 8, 64, 64))
    pyconvops.torch.enable()
    expected = convolved(images)  # which starts the threads that the workers will lack
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    loader = torch.utils.data.DataLoader(images, 2, collate_fn=convolved, **options)
    assert_close(torch.cat(list(loader)), expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
class TestCompiled:
    @pytest.fixture(autouse=True)
    def _afresh(self):
        torch.compiler.reset()

    @each_format
    def test_inductor_trains_and_infers(self, memory_format, runs):
        """Its code asserts the strides of every result."""
        model, x = make_model(memory_format)
        expected = step(model, x)
        pyconvops.torch.enable()
        compiled = torch.compile(model, fullgraph=True)
        assert_all_close(step(compiled, x), expected)
        assert len(runs) >= STEP_KERNELS - CONVOLUTIONS  # It may sum a bias's gradient itself.
        runs.clear()
        with torch.no_grad():
            assert_close(compiled(x), expected[0])
        assert len(runs) == CONVOLUTIONS

    def test_our_operators_are_not_traced_beside_a_graph_break(self):
        x, w, graphs = torch.randn(2, 3, 8, 8), torch.randn(4, 3, 3, 3), []
        expected = torch.conv2d(x + 1, w) * 2
        eager_conv = torch.compiler.disable(lambda x: torch.conv2d(x, w), recursive=False)

        @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
        def broken(x):
            return eager_conv(x + 1) * 2

        pyconvops.torch.enable()
        assert_close(broken(x), expected)  # Tracing ours would warn, which is an error here.
        assert len(graphs) == 2
