"""Our versions of the two operators that every convolution on PyTorch's CPU comes down to.

They sit below autograd, autocast, vmap and tracing, which therefore work as they did. Whatever has
no plan goes on to PyTorch's own kernel, and so does bad input, for PyTorch to refuse.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, get_num_threads
from torch.utils.dlpack import to_dlpack

from .._cpu import fingerprint, team_runner
from ._plans import plan_backward, plan_forward

# aten::convolution calls this one. TorchScript records only this one, so we must not bypass it.
_FORWARD = torch.ops.aten._convolution.default
_BACKWARD = torch.ops.aten.convolution_backward.default
# With no backend to go to, the dispatcher takes the kernel that all of them share: PyTorch's own.
_NO_BACKEND = torch.DispatchKeySet(torch.DispatchKey.Undefined)
# When there are this many, we start afresh.
_MAX_PLANS = 2048

_run_on_team = team_runner(torch._C.__file__)
_storage_start = torch._C._data_address
_uses_onednn = torch._C._get_mkldnn_enabled

_algorithm = "auto"
_plans: dict[bytes, Any] = {}


def use_algorithm(algorithm: str) -> None:
    global _algorithm
    _algorithm = algorithm


def _forward(x: Tensor, w: Tensor, b: Tensor | None, *options: Any) -> Any:
    capsules, threads, step = _planned(plan_forward, x, w, b, options)
    if step is None:
        return _FORWARD.redispatch(_NO_BACKEND, x, w, b, *options)
    y = step.allocate()
    _run_on_team(threads, step.kernel, to_dlpack(y), *capsules)
    return y


def _backward(gy: Tensor, x: Tensor, w: Tensor, *options: Any) -> Any:
    theirs = _BACKWARD.redispatch
    capsules, threads, steps = _planned(plan_backward, x, w, gy, options)
    if steps is None:
        return theirs(_NO_BACKEND, gy, x, w, *options)
    *others, wanted = options
    left = [is_wanted and step is None for is_wanted, step in zip(wanted, steps, strict=True)]
    gradients = list(theirs(_NO_BACKEND, gy, x, w, *others, left)) if any(left) else [None] * 3
    for i, step in enumerate(steps):
        if step is not None:
            gradients[i] = gradient = step.allocate()
            _run_on_team(threads, step.kernel, to_dlpack(gradient), *capsules)
    return tuple(gradients)


def _planned(
    make_plan: Callable[..., Any], x: Tensor, w: Tensor, third: Tensor | None, options: Any
) -> tuple[Any, int, Any]:
    """The three tensors as the kernels read them, the thread count, and the plan or None."""
    threads = get_num_threads()
    try:
        capsules = to_dlpack(x), to_dlpack(w), None if third is None else to_dlpack(third)
    except (BufferError, RuntimeError):  # a dtype that DLPack has no name for
        return None, threads, None
    # PyTorch's choice of a backend, and so of a memory format, follows the last two as well.
    key = fingerprint((*capsules, options, _algorithm, threads, _uses_onednn()))
    if key is None:  # a tensor that is empty, unaligned or not of floats
        return None, threads, None
    # A view of a storage that has been freed, as by FSDP, has an address all the same.
    if not (_storage_start(x) and _storage_start(w) and (third is None or _storage_start(third))):
        return None, threads, None
    try:
        return capsules, threads, _plans[key]
    except KeyError:
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
    with torch._C.DisableTorchFunction():  # A subclass need not support what planning asks of it.
        plan = _plans[key] = make_plan(x, w, third, options, _algorithm)
    return capsules, threads, plan


OPERATORS = {_FORWARD: _forward, _BACKWARD: _backward}

# Beside a graph break, torch.compile would trace these functions and all that they call. Its
# `disable` would prevent that too, but takes a second to import and a microsecond on every call.
_frames = torch._C._dynamo.eval_frame
_SKIP = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP)
for _function in OPERATORS.values():
    _frames.set_code_exec_strategy(_function.__code__, _SKIP)
