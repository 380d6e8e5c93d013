"""Comparing results inside PyTorch with PyTorch's own."""

import torch

import pyconvops.torch

TOLERANCES = {torch.float64: 1e-12, torch.float32: 5e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def assert_close(actual, exact, tolerance=None):
    """Relative to the largest value, or to 1 where values cancel. Integers must be equal."""
    assert actual.shape == exact.shape
    if tolerance is None:
        tolerance = TOLERANCES.get(actual.real.dtype, 0)
    if exact.numel():
        error = (actual.detach().to(exact.dtype) - exact.detach()).abs().max().item()
        assert error <= tolerance * max(exact.detach().abs().max().item(), 1)


def layout(tensor):
    """No program can rely on the stride of an axis of length 1, and Inductor does not assert it."""
    strides = [s if n > 1 else None for n, s in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.shape, tensor.dtype, strides


def without_and_with(function, **options):
    plain = function()
    with pyconvops.torch.enable(**options):
        return plain, function()


def outcome(function):
    """Its result, or the type of its error."""
    try:
        return function()
    except Exception as error:
        return type(error)
