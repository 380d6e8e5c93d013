"""The layers of layers.csv, and arrays for them."""

import csv
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

PASSES = ("forward", "input", "weight")
ORDERS = ("c", "last")
ORDER_NAMES = {"c": "C order", "last": "channels-last"}

# Far ahead of the rest, these would flatter the overall mean.
FAMILIES_APART = ("filter", "tiny")

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """One layer at one batch size. The tuples have an entry for each spatial axis."""

    name: str
    family: str
    op: str  # conv, deconv or linear
    batch: int
    c_in: int
    c_out: int
    size: Shape = ()
    kernel: Shape = ()
    stride: Shape = ()
    padding: Shape = ()
    dilation: Shape = ()
    groups: int = 1

    @property
    def x_shape(self) -> Shape:
        return (self.batch, self.c_in, *self.size)

    @property
    def w_shape(self) -> Shape:
        if self.op == "deconv":
            return (self.c_in, self.c_out // self.groups, *self.kernel)
        return (self.c_out, self.c_in // self.groups, *self.kernel)

    @property
    def y_shape(self) -> Shape:
        lengths = []
        for n, k, stride, padding, dilation in zip(
            self.size, self.kernel, self.stride, self.padding, self.dilation, strict=True
        ):
            shrinkage = dilation * (k - 1) - 2 * padding
            if self.op == "deconv":
                lengths.append(stride * (n - 1) + 1 + shrinkage)
            else:
                lengths.append((n - 1 - shrinkage) // stride + 1)
        return (self.batch, self.c_out, *lengths)

    @property
    def geometry(self) -> dict:
        """The keywords of conv and deconv, in pyconvops and in PyTorch."""
        names = () if self.op == "linear" else ("stride", "padding", "dilation", "groups")
        return {name: getattr(self, name) for name in names}

    @property
    def flops(self) -> int:
        """Of one pass done directly, padded taps included."""
        windows = self.size if self.op == "deconv" else self.y_shape[2:]
        return 2 * self.batch * prod(windows) * prod(self.w_shape)


def load_layers() -> list[Layer]:
    layers = []
    with Path(__file__).with_name("layers.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            size = tuple(int(n) for n in row["size"].split("x") if n)
            per_axis = {
                name: tuple(int(row[name]) for _ in size)
                for name in ("kernel", "stride", "padding", "dilation")
            }
            counts = {name: int(row[name] or 1) for name in ("c_in", "c_out", "groups")}
            layers += [
                Layer(row["name"], row["family"], row["op"], batch, size=size, **counts, **per_axis)
                for batch in map(int, row["batches"].split())
            ]
    return layers


def random_array(shape: Shape, dtype=np.float32, order: str = "c", seed: int = 0) -> np.ndarray:
    """Normally distributed, and aligned to 64 bytes as PyTorch's own tensors are."""
    if order == "last":
        return np.moveaxis(random_array((shape[0], *shape[2:], shape[1]), dtype, "c", seed), -1, 1)
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    array = memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
    array[...] = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return array


def make_operands(layer: Layer, dtype, order: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, w and gy. The weights are always in C order."""
    return (
        random_array(layer.x_shape, dtype, order, seed=1),
        random_array(layer.w_shape, dtype, "c", seed=2),
        random_array(layer.y_shape, dtype, order, seed=3),
    )
