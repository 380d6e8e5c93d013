"""The functions of cython_api.pxd, which Cython code reaches with ``cimport``."""

from . import _cpu

__all__: list[str] = []

# Where a compiled client looks for them, as it is imported.
__pyx_capi__ = _cpu.cython_functions()
