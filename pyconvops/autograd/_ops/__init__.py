"""The table of ops, which eager gradients and compiled graphs both read.

Each op is one class: see `Op` for what it states.
"""

from .base import Call, Op, View
from .layers import BackwardInput, BackwardWeight, Forward, Layer, PackedLinear
from .losses import CtcLoss, SoftmaxCrossEntropy
from .pointwise import (
    Activate,
    Arithmetic,
    Cast,
    Copy,
    LogQuantize,
    add,
    divide,
    multiply,
    negative,
    power,
    subtract,
)
from .pooling import AvgPool, MaxPool, Pooling, Rearrange
from .shapes import Broadcast, Concatenate, Reshape, Slice, Sum, Transpose

__all__ = [
    "Activate",
    "Arithmetic",
    "AvgPool",
    "BackwardInput",
    "BackwardWeight",
    "Broadcast",
    "Call",
    "Cast",
    "Concatenate",
    "Copy",
    "CtcLoss",
    "Forward",
    "Layer",
    "LogQuantize",
    "MaxPool",
    "Op",
    "PackedLinear",
    "Pooling",
    "Rearrange",
    "Reshape",
    "Slice",
    "SoftmaxCrossEntropy",
    "Sum",
    "Transpose",
    "View",
    "add",
    "divide",
    "multiply",
    "negative",
    "power",
    "subtract",
]
