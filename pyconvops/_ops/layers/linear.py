"""The arguments of linear, checked and resolved into a layer."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

from ..._arrays.device import Device
from ..._base.activations import NO_ACTIVATION, Activation
from ..._base.arguments import as_bool, as_int, cached
from ..._base.dtypes import DType, arithmetic_code, arithmetic_type
from ..._base.errors import ShapeError
from ..._base.geometry import MAX_RANK
from ..._base.layout import axes_merge
from ..._base.types import Array, Shape
from ..._cpu import SharedWeights
from ..op import Kernel
from .layer import Layer, Pass, Problem, needs_direct_sums

# So many weights are rearranged in less time than the call of a copy takes.
_FEW_WEIGHTS = 1 << 16


@dataclass(frozen=True, kw_only=True)
class LinearLayer(Layer):
    """A product of matrices: a convolution with no spatial axes.

    Where strides keep an array from being viewed as a matrix, as in channels-last, the axes that
    would be merged become spatial ones. The filter has one tap along those that are kept, and
    covers those that are summed.
    """

    has_spatial_axes = False

    batch_axes: int

    @property
    def rows(self) -> int:
        return prod(self._kept)

    @property
    def flattens_images(self) -> bool:
        return len(self.x_shape) > len(self.y_shape) == 2

    @property
    def wants_c_order(self) -> bool:
        """It meets channels-last images by rearranging its weights, which may be many."""
        return self.flattens_images and prod(self.w_shape) > max(prod(self.x_shape), _FEW_WEIGHTS)

    def kernel(
        self,
        device: Device,
        which: Pass,
        activation: Activation = NO_ACTIVATION,
        accumulate: bool = False,
        shared_weights: SharedWeights | None = None,
    ) -> Kernel:
        kernel = super().kernel(device, which, activation, accumulate, shared_weights)
        if len(self.x_shape) == len(self.y_shape) == 2:
            return kernel
        return partial(self._run_on_views, device, which, kernel)

    def bias_gradient_view(self, device: Device, gy: Array) -> Array:
        return self._views(device, [("y", gy)])[0]

    @property
    def _kept(self) -> Shape:
        return self.x_shape[: self.batch_axes] or (1,)

    @property
    def _summed(self) -> Shape:
        return self.x_shape[self.batch_axes :] or (1,)

    def _run_on_views(
        self,
        device: Device,
        which: Pass,
        kernel: Kernel,
        result: Array,
        first: Array,
        second: Array,
        bias: Array = None,
        residual: Array = None,
        *quantizations: Array,
    ) -> None:
        arrays = list(zip(which.roles, (result, first, second), strict=True))
        if residual is not None:
            arrays.append((which.roles[0], residual))
        view, first, second, *residuals = self._views(device, arrays)
        kernel(view, first, second, bias, residuals[0] if residuals else None, *quantizations)
        # With too many axes for a convolution, the matrix that was written may be a copy.
        if self._has_too_many_axes and device.address(view) != device.address(result):
            device.copy(view.reshape(result.shape), result)

    @property
    def _has_too_many_axes(self) -> bool:
        return len(self._kept) + len(self._summed) > MAX_RANK

    def _views(self, device: Device, arrays: list[tuple[str, Array]]) -> list[Array]:
        """The arrays as the kernels take them. Each comes with its role: "x", "w" or "y"."""
        if self._has_too_many_axes or all(role == "w" or self._is_matrix(a) for role, a in arrays):
            outputs, inputs = self.w_shape
            shapes = {"x": (self.rows, inputs), "w": self.w_shape, "y": (self.rows, outputs)}
            return [device.reshape(array, shapes[role]) for role, array in arrays]
        return [self._as_convolution(role, array) for role, array in arrays]

    def _is_matrix(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous) or (
            axes_merge(array, 0, self.batch_axes) and axes_merge(array, self.batch_axes, array.ndim)
        )

    def _as_convolution(self, role: str, array: Array) -> Array:
        """The first kept axis is the batch, and the first summed one the channels."""
        kept, summed, outputs = self._kept, self._summed, self.w_shape[0]
        if role == "w":
            return array.reshape((outputs, summed[0]) + (1,) * (len(kept) - 1) + summed[1:])
        shape = kept + (summed if role == "x" else (outputs,) + (1,) * (len(summed) - 1))
        order = (0, len(kept), *range(1, len(kept)), *range(len(kept) + 1, len(shape)))
        return array.reshape(shape).transpose(order)


def _resolve_batch_axes(x_shape: Shape, w_shape: Shape, batch_axes: Any) -> int:
    """How many axes of x are kept. The others hold as many elements as a row of w."""
    if len(w_shape) != 2:
        raise ShapeError(f"w has shape {w_shape}, but must be a matrix (M, K)")
    if not x_shape:
        raise ShapeError("x has shape (), but needs at least one axis")
    if batch_axes is None:
        kept = len(x_shape) - 1 if x_shape[-1] == w_shape[1] else 1
    else:
        kept = as_int("batch_axes", batch_axes)
        if not 0 <= kept <= len(x_shape):
            raise ShapeError(
                f"batch_axes must be from 0 to {len(x_shape)} for x of shape {x_shape}, got {kept}"
            )
    if prod(x_shape[kept:]) != w_shape[1]:
        first = 0 if batch_axes is None and len(x_shape) == 1 else kept
        raise ShapeError(
            f"w has shape {w_shape} and takes {w_shape[1]} features, but x of shape {x_shape} "
            f"with batch_axes={batch_axes} has {prod(x_shape[first:])}"
        )
    return kept


@cached
def linear_layer(
    dtypes: tuple[DType, ...], x_shape: Shape, w_shape: Shape, batch_axes: Any, /
) -> LinearLayer:
    """`dtypes` are those of the data, the weights and `gy`, as far as the call has them."""
    kept, arithmetic = _resolve_batch_axes(x_shape, w_shape, batch_axes), arithmetic_type(*dtypes)
    return LinearLayer(
        name="linear",
        x_shape=x_shape,
        w_shape=w_shape,
        y_shape=(*x_shape[:kept], w_shape[0]),
        arithmetic=arithmetic,
        problem=Problem(arithmetic_code(arithmetic), direct=needs_direct_sums(dtypes)),
        batch_axes=kept,
    )


def quantized(layer: LinearLayer, mask_saturated: Any = False) -> LinearLayer:
    """The layer whose kernels round both operands to powers of two as they read them."""
    return replace(
        layer,
        name="quantized_linear",
        problem=layer.problem._replace(log_quantize=True),
        mask_saturated=as_bool("mask_saturated", mask_saturated),
    )
