"""ONNX Runtime's `InferenceSession`, on our kernels. It needs the `onnx` package."""

from ._session import InferenceSession

__all__ = ["InferenceSession"]
