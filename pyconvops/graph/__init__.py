"""A compiler for functions that are written with `pyconvops.autograd`."""

from ._compile import compile

__all__ = ["compile"]
