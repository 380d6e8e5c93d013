"""Names the GPU's convolution kernels, and forces one of them."""

import contextlib
import importlib

import numpy as np

# The tiles of implicit GEMM, by the bytes of the operands' type. The smallest is last.
TILES = {
    2: ("128x256", "128x128", "128x64", "64x64"),
    4: ("128x128", "128x64", "64x64", "128x32", "128x16"),
    8: ("64x64",),
}
TILE_FOR_ANY_GPU = "64x64"
ROOM_FOR_EVERY_KERNEL = 227 * 1024  # Hopper's shared memory


def is_emulated():
    return importlib.import_module("cupy").__version__ == "emulated"


def has_room_for_every_kernel():
    room = importlib.import_module("cupy").cuda.Device(0).attributes["MaxSharedMemoryPerBlockOptin"]
    return room >= ROOM_FOR_EVERY_KERNEL


def tiles_that_fit(dtype):
    """Those that GPU 0 is sure to have room for."""
    return TILES[np.dtype(dtype).itemsize] if has_room_for_every_kernel() else (TILE_FOR_ANY_GPU,)


def last_choice():
    """The last kernel and its number of parts, as "128x64 / 4"."""
    return importlib.import_module("pyconvops._cuda").last_conv_choice()


@contextlib.contextmanager
def forced(kernel, parts=0, reorders=None):
    """Force an algorithm or a tile on one pass, and check that it ran."""
    module = importlib.import_module("pyconvops._cuda")
    module.force_conv_kernel(kernel, parts, reorders)
    try:
        yield
        assert last_choice().startswith(f"{kernel} /"), last_choice()
    finally:
        module.force_conv_kernel("", 0, None)
