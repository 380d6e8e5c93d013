"""The samples and the bad inputs of PyTorch's own OpInfo database."""

import functools
import warnings

import pytest
import torch
from torch_checks import assert_close, layout, outcome, without_and_with

import pyconvops.torch

pytestmark = [
    pytest.mark.slow,  # Importing the database takes several seconds.
    # PyTorch warns of its own costs on some samples, and of its own use of TorchScript.
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*torch.jit.script"),
]

CONVOLUTIONS = [f"conv{axes}d" for axes in (1, 2, 3)]
NAMES = [*CONVOLUTIONS, *(f"conv_transpose{axes}d" for axes in (1, 2, 3))]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEXES = [torch.complex64, torch.complex128]
OTHERS = [torch.complex32, torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32]


@functools.cache
def op_info(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db
    return next(op for op in op_db if op.name == f"nn.functional.{name}")


def samples(name, dtype):
    op = op_info(name)
    found = list(op.sample_inputs("cpu", dtype))
    assert len(found) >= 10
    for sample in found:
        for form in sample, sample.noncontiguous():
            yield functools.partial(op, **form.kwargs), [form.input, *form.args]


def with_gradients(function, operands, dtype):
    """The result, and the gradient of each operand under a cotangent that any dtype holds."""
    leaves = [None if x is None else x.to(dtype).detach().requires_grad_() for x in operands]
    y = function(*leaves)
    gy = (torch.arange(y.numel()) % 7 - 3).reshape(y.shape).to(dtype)
    return y, *torch.autograd.grad(y, [x for x in leaves if x is not None], gy)


@pytest.mark.parametrize("algorithm", ["auto", "direct"])
@pytest.mark.parametrize("dtype", FLOATS + COMPLEXES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_samples_and_their_gradients(name, dtype, algorithm, runs):
    for function, operands in samples(name, dtype):
        compute = functools.partial(with_gradients, function, operands)
        exact = compute(torch.complex128 if dtype.is_complex else torch.float64)
        before = len(runs)
        plain, ours = without_and_with(functools.partial(compute, dtype), algorithm=algorithm)
        assert len(runs) > before
        assert list(map(layout, ours)) == list(map(layout, plain))
        for actual, expected in zip(ours, exact, strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize("dtype", [*OTHERS, torch.int64], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_other_dtypes_work_or_fail_as_they_did(name, dtype):
    for function, operands in samples(name, dtype):
        call = functools.partial(function, *operands)
        plain, ours = without_and_with(functools.partial(outcome, call))
        if isinstance(plain, type):
            assert ours is plain
        else:
            assert layout(ours) == layout(plain)
            wide = torch.complex128 if dtype.is_complex else dtype
            assert_close(ours, plain.to(wide), 1e-2 if dtype.is_complex else 0)


@pytest.mark.parametrize("name", CONVOLUTIONS)  # The database has none for the transposed ones.
def test_bad_inputs(name):
    op = op_info(name)
    cases = list(op.error_inputs("cpu"))
    assert len(cases) >= 5
    pyconvops.torch.enable()
    for case in cases:
        sample = case.sample_input
        with pytest.raises(case.error_type, match=case.error_regex):
            op(sample.input, *sample.args, **sample.kwargs)


@pytest.mark.parametrize("name", NAMES)
def test_derivatives_to_second_order_against_finite_differences(name):
    pyconvops.torch.enable()
    for function, operands in samples(name, torch.float64):
        leaves = [x.detach().requires_grad_() for x in operands if x is not None]
        assert torch.autograd.gradcheck(function, leaves, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)
