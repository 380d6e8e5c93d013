"""Putting our operators into PyTorch's dispatcher, and taking them out."""

import threading
from collections import deque
from contextlib import AbstractContextManager
from typing import Literal

import torch

from .._base.arguments import as_choice
from . import _operators
from ._heap import keep_freed_memory

_HELD_KERNELS = 4096


class _Switch:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._algorithm: str | None = None
        self._library: torch.library.Library | None = None
        # Another thread may have entered a kernel, and be waiting for the GIL, when it is taken
        # out. The dispatcher would free it, so we hold the latest ones.
        self._kernels: deque[object] = deque(maxlen=_HELD_KERNELS)

    def set(self, algorithm: str | None) -> str | None:
        """None stands for PyTorch's own kernels. Returns the setting before."""
        with self._lock:
            before, self._algorithm = self._algorithm, algorithm
            if algorithm is not None:
                _operators.use_algorithm(algorithm)
            if (algorithm is None) != (before is None):
                # PyTorch undoes a library's registrations when nothing refers to it.
                self._library = None if algorithm is None else self._register()
                keep_freed_memory(algorithm is not None)
            return before

    def _register(self) -> torch.library.Library:
        library = torch.library.Library("aten", "IMPL")
        for operator, function in _operators.OPERATORS.items():
            library.impl(operator, function, "CPU")
            self._kernels.append(torch.library.get_kernel(operator, "CPU"))
        return library


_switch = _Switch()


class _Restore(AbstractContextManager[None]):
    def __init__(self, before: str | None) -> None:
        self._before = before

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _switch.set(self._before)


def enable(algorithm: Literal["auto", "direct"] = "auto") -> AbstractContextManager[None]:
    """Run the process's PyTorch convolutions on the CPU, and their gradients, on our kernels.

    It takes effect at once. Used in a ``with`` statement, it restores the state before it at the
    end of the block.

    Parameters
    ----------
    algorithm
        ``"direct"`` gives up Winograd and FFT, as in `pyconvops.conv`.

    Examples
    --------
    >>> import torch, pyconvops.torch
    >>> with pyconvops.torch.enable():
    ...     torch.conv1d(torch.ones(1, 1, 4), torch.ones(1, 1, 3))
    tensor([[[3., 3.]]])
    """
    return _Restore(_switch.set(as_choice("algorithm", algorithm, ("auto", "direct"))))


def disable() -> None:
    """Give the convolutions back to PyTorch, if we have them."""
    _switch.set(None)
