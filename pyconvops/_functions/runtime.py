"""Threads, the vector path, and what the environment says about them."""

import os
from typing import Any, SupportsIndex

from .. import _cpu
from .._arrays.devices import has_cuda
from .._base.arguments import as_int
from .._version import __version__
from .cpu_count import usable_cpus


def get_num_threads() -> int:
    """The most threads that one call uses.

    The default is ``PYCONVOPS_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the number of CPUs that
    the process's affinity and cgroup quota allow.

    Examples
    --------
    >>> co.get_num_threads() >= 1
    True
    """
    return _cpu.num_threads()


def set_num_threads(n: SupportsIndex) -> None:
    """Let each call use up to `n` threads, the caller's included. Results do not depend on it.

    Examples
    --------
    >>> before = co.get_num_threads()
    >>> co.set_num_threads(1)
    >>> co.get_num_threads()
    1
    >>> co.set_num_threads(before)
    """
    count = as_int("n", n)
    if not 1 <= count <= _cpu.MAX_THREADS:
        raise ValueError(f"n must be from 1 to {_cpu.MAX_THREADS} threads, got {count}")
    _cpu.set_num_threads(count)


def config() -> dict[str, Any]:
    """Describe this installation. ``python -m pyconvops`` prints the same.

    Returns
    -------
    dict
        ``version``; ``isa``, the vector path in use; ``available_isas``, those that this CPU can
        run; ``threads``; and ``cuda``, whether the CUDA kernels were built.

    Examples
    --------
    >>> co.config()["isa"] in ("portable", "avx2", "avx512", "neon")
    True
    """
    return {
        "version": __version__,
        "isa": _cpu.isa(),
        "available_isas": _cpu.available_isas(),
        "threads": get_num_threads(),
        "cuda": has_cuda(),
    }


def _default_threads() -> int:
    if own := os.environ.get("PYCONVOPS_NUM_THREADS", "").strip():
        if not own.isdecimal() or int(own) < 1:
            raise ValueError(f"PYCONVOPS_NUM_THREADS must be a positive integer, got {own!r}")
        return int(own)
    # OpenMP's variable lists a count for each level of nesting. A bad one is not ours to refuse.
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return (int(outermost) if outermost.isdecimal() else 0) or usable_cpus()


def _register_with_threadpoolctl() -> None:
    try:
        from threadpoolctl import LibController, register
    except ImportError:
        return

    class Controller(LibController):  # type: ignore[misc]
        user_api = internal_api = "pyconvops"
        filename_prefixes = ("_cpu.",)
        check_symbols = ("pyconvops_get_num_threads", "pyconvops_set_num_threads")

        def get_num_threads(self) -> int:
            return int(self.dynlib.pyconvops_get_num_threads())

        def set_num_threads(self, num_threads: int) -> None:
            self.dynlib.pyconvops_set_num_threads(min(num_threads, _cpu.MAX_THREADS))

        def get_version(self) -> str:
            return __version__

    register(Controller)


def start() -> None:
    """Apply the environment. This runs once, on import."""
    if isa := os.environ.get("PYCONVOPS_ISA", "").strip():
        try:
            _cpu.select_isa(isa)
        except ValueError as error:
            raise ValueError(f"PYCONVOPS_ISA: {error}") from None
    _cpu.set_num_threads(min(_default_threads(), _cpu.MAX_THREADS))
    _register_with_threadpoolctl()
