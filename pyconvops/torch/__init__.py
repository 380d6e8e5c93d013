"""Our kernels under an unchanged PyTorch model."""

from ._switch import disable, enable

__all__ = ["disable", "enable"]
