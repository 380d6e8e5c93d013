"""Moving blocks of pixels into channels, and back."""

from typing import SupportsIndex

from .._arrays.operands import numeric_dtype
from .._base.types import Array, Result
from .._ops.rearrange import DepthProblem, DepthToSpace, SpaceToDepth
from .dispatch import array_function


@array_function("x", dtypes=numeric_dtype)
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
    return SpaceToDepth(DepthProblem.of(r, order))(x)


@array_function("x", dtypes=numeric_dtype)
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
    return DepthToSpace(DepthProblem.of(r, order))(x)
