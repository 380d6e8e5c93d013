"""The blocks of memory in which the plans of one function keep their intermediate results."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._arrays.device import Device
from .._arrays.devices import HOST
from .._arrays.specs import Spec
from .._base.types import Array
from . import _lasting

ALIGNMENT = 64
_MAX_IDLE = 8


class Arena:
    """A block that one call at a time has to itself, whichever plan it runs."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.device, self.nbytes = device, nbytes
        self._block = _lasting.allocate(Spec((nbytes + ALIGNMENT,), np.dtype("u1"), (1,), device))
        self._start = -device.address(self._block) % ALIGNMENT
        # The views that each plan has made of it.
        self.frames: WeakKeyDictionary[Any, list[Array]] = WeakKeyDictionary()

    def view(self, spec: Spec, offset: int) -> Array:
        if spec.size == 0:
            return spec.allocate()
        offset += self._start
        if self.device is HOST:
            return np.ndarray(spec.shape, spec.dtype, self._block, offset, spec.strides)
        return self.device.xp.ndarray(
            spec.shape, spec.dtype, self._block.data + offset, spec.strides
        )


class ArenaPool:
    """It keeps an arena for each call that has run at once, as large as the largest call so far."""

    def __init__(self) -> None:
        self._idle: list[Arena] = []

    def take(self, device: Device, nbytes: int) -> Arena:
        try:
            if device is HOST and (arena := self._idle.pop()).nbytes >= nbytes:
                return arena
        except IndexError:
            pass
        return Arena(device, nbytes)

    def put(self, arena: Arena) -> None:
        # A GPU may still be at work in its arena. CuPy's pool knows when that can be used again.
        if arena.device is HOST and len(self._idle) < _MAX_IDLE:
            self._idle.append(arena)
