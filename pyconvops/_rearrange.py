"""Moving blocks of pixels into channels, and back."""

from typing import Any, SupportsIndex

import numpy as np

from ._arguments import as_choice, as_int, as_shape
from ._devices import device_of
from ._dtypes import arithmetic_code, arithmetic_type, is_float, native
from ._errors import ShapeError
from ._geometry import missing_axes_hint
from ._layout import is_channels_last
from ._operands import as_array, converted
from ._plans import STORE
from ._results import deliver, target
from ._types import Array, Result, Shape


def space2depth(
    x: Array, r: SupportsIndex, *, order: str = "dcr", out: Array | None = None
) -> Result:
    """Move each `r` by `r` block of pixels into the channels.

    Parameters
    ----------
    x : array of shape (N, C, H, W)
        The data, of any numeric dtype. `r` divides H and W.
    r : int
        The side of a block.
    order : {"dcr", "crd"}
        Which output channel holds ``x[:, c, i::r, j::r]``: ``(i*r + j)*C + c`` for "dcr", as in
        TensorFlow and ONNX, or ``c*r*r + i*r + j`` for "crd", as in PyTorch's pixel unshuffle.
    out : array, optional
        Where the result goes.

    Returns
    -------
    array of shape (N, C*r*r, H/r, W/r)
        With the dtype of `x`.

    Examples
    --------
    >>> co.space2depth(np.arange(8).reshape(1, 1, 2, 4), 2)[0, :, 0]
    array([[0, 2],
           [1, 3],
           [4, 6],
           [5, 7]])
    """
    x, block = _as_images(x), as_int("r", r, 1)
    return _rearrange("space2depth", x, block, order, space2depth_shape(x.shape, block), out)


def depth2space(
    x: Array, r: SupportsIndex, *, order: str = "dcr", out: Array | None = None
) -> Result:
    """Spread the channels over `r` by `r` blocks: the inverse of `space2depth`, and its gradient.

    Parameters
    ----------
    x : array of shape (N, C*r*r, H, W)
        The data, of any numeric dtype.
    r, order, out
        As for `space2depth`. The order "crd" is PyTorch's pixel shuffle.

    Returns
    -------
    array of shape (N, C, H*r, W*r)
        With the dtype of `x`.

    Examples
    --------
    >>> co.depth2space(np.arange(4).reshape(1, 4, 1, 1), 2)
    array([[[[0, 1],
             [2, 3]]]])
    """
    x, block = _as_images(x), as_int("r", r, 1)
    return _rearrange("depth2space", x, block, order, depth2space_shape(x.shape, block), out)


def space2depth_shape(shape: Shape, r: int) -> Shape:
    n, channels, height, width = _check_rank(shape)
    if height % r or width % r:
        raise ShapeError(f"r={r} must divide the height and width of x, which has shape {shape}")
    return n, channels * r * r, height // r, width // r


def depth2space_shape(shape: Shape, r: int) -> Shape:
    n, channels, height, width = _check_rank(shape)
    if channels % (r * r):
        raise ShapeError(
            f"the square of r={r} must divide the {channels} channels of x, which has shape {shape}"
        )
    return n, channels // (r * r), height * r, width * r


def _check_rank(shape: Shape) -> Shape:
    if len(shape) != 4:
        hint = missing_axes_hint("x", 4 - len(shape))
        raise ShapeError(f"x has shape {shape}, but must be (N, C, H, W).{hint}")
    return shape


def _as_images(x: Any) -> Array:
    x = as_array("x", x)
    if x.dtype.kind not in "biufc" and not is_float(x.dtype):
        raise TypeError(f"x has dtype {x.dtype}, but must hold numbers")
    device = device_of(x)
    return x if device.is_addressable(x) else converted(device, x, native(x.dtype))


def _words(array: Array) -> list[Array]:
    """Views that together cover the array, with items that the kernels can copy."""
    if issubclass(array.dtype.type, np.complexfloating):
        return _words(array.real) + _words(array.imag)
    if array.dtype.kind not in "fc" or is_float(array.dtype):
        return [array]
    words = array[..., None].view(f"u{min(array.dtype.alignment, 8)}")
    return list(np.moveaxis(words, -1, 0))


def _rearrange(kernel: str, x: Array, r: int, order: Any, shape: Shape, out: Any) -> Array:
    problem = r, as_choice("order", order, ("dcr", "crd")) == "crd"
    device, channels_last = device_of(x), is_channels_last(x)
    if x.size == 0:
        as_shape(f"the result for r={r}", shape)
    y = target(device, out, shape, x.dtype, channels_last, (x,))
    if x.size > 0:
        moved = y if y.dtype == x.dtype else device.empty(shape, x.dtype, channels_last)
        for source, destination in zip(_words(x), _words(moved), strict=True):
            getattr(device.kernels, kernel)(problem, source, destination)
        if moved is not y:
            for source, destination in zip(_words(moved), _words(y), strict=True):
                arithmetic = arithmetic_code(arithmetic_type(source.dtype))
                device.kernels.apply_epilogue(arithmetic, source, destination, STORE)
    return deliver(device, y, out)
