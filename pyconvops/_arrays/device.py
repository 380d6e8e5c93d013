"""What the host and a GPU each offer."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._base.dtypes import DType
from .._base.types import Array, Shape


class Device(ABC):
    """The host, or one GPU. There is one object for each, so `is` compares them."""

    name: str
    xp: Any  # numpy or cupy
    kernels: Any  # _cpu, or something with the same functions

    def current(self) -> AbstractContextManager[Any]:
        """Within this, the functions of `xp` run on this device, and on its current stream.

        CuPy computes on the current GPU, wherever its operands are. The methods below enter the
        device themselves, as the kernels do.
        """
        return nullcontext()

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType, channels_last: bool = False) -> Array:
        """A new array, in C order or channels-last."""

    @abstractmethod
    def address(self, array: Array) -> int:
        """Where the first element is."""

    def copy(self, source: Array, target: Array) -> None:
        """Assign, converting the dtype. The two arrays do not overlap."""
        target[...] = source

    def negate(self, array: Array) -> None:
        """Flip every sign, in place."""
        with self.current():
            # NumPy 2.4's `negative` reads the wrong elements at some strides.
            self.xp.multiply(array, -1, out=array)

    def reshape(self, array: Array, shape: Shape) -> Array:
        """A view if the strides allow one, and otherwise a copy on this device."""
        return array.reshape(shape)

    def is_writable(self, array: Array) -> bool:
        return True

    def footprint(self, array: Array) -> Array:
        """A NumPy array at the same addresses, for overlap tests. It must never be read."""
        interface = {
            "version": 3,
            "data": (self.address(array) or 1, True),  # NumPy refuses null, even when empty
            "shape": array.shape,
            "strides": array.strides,
            "typestr": f"|V{array.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    @abstractmethod
    def is_addressable(self, array: Array) -> bool:
        """Whether the kernels can use the array where it lies: aligned, in native byte order."""
