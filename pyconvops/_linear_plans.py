"""Plans for linear."""

from math import prod
from typing import Any

from ._arguments import as_int, cached
from ._devices import Device
from ._dtypes import DType
from ._errors import ShapeError
from ._geometry import MAX_SPATIAL
from ._layout import axes_merge
from ._plans import Epilogue, Plan
from ._types import Array, Shape


class LinearPlan(Plan):
    """A product of matrices: a convolution with no spatial axes.

    Where strides keep an array from being viewed as a matrix, as in channels-last, the axes that
    would be merged become spatial ones. The filter has one tap along those that are kept, and
    covers those that are summed.
    """

    has_spatial_axes = False

    def __init__(
        self,
        x_shape: Shape,
        w_shape: Shape,
        batch_axes: int,
        dtypes: tuple[DType, ...],
        log_quantize: bool,
    ) -> None:
        kept, summed = x_shape[:batch_axes], x_shape[batch_axes:]
        y_shape = (*kept, w_shape[0])
        super().__init__(x_shape, w_shape, y_shape, w_shape[0], dtypes, log_quantize=log_quantize)
        self.batch_axes = batch_axes
        self.rows = prod(kept)
        self._is_flat = len(kept) == len(summed) == 1
        self._kept, self._summed = kept or (1,), summed or (1,)
        if not self._is_flat:
            self.primitives = ()

    def forward(
        self, device: Device, x: Array, w: Array, y: Array, epilogue: Epilogue, prepared: Any = None
    ) -> None:
        if self._is_flat:
            device.kernels.conv_forward(self.problem, x, w, y, epilogue, prepared)
            return
        bias, residual, activation, accumulate = epilogue
        arrays = (x, True), (y, False), (residual, False)
        (x_view, y_view, residual), w = self._views(device, w, *arrays)
        epilogue = (bias, residual, activation, accumulate)
        super().forward(device, x_view, w, y_view, epilogue, prepared)
        self._write_back(device, y_view, y)

    def backward_input(
        self,
        device: Device,
        gy: Array,
        w: Array,
        gx: Array,
        epilogue: Epilogue,
        prepared: Any = None,
    ) -> None:
        if self._is_flat:
            device.kernels.conv_backward_input(self.problem, gy, w, gx, epilogue, prepared)
            return
        bias, residual, activation, accumulate = epilogue
        arrays = (gy, False), (gx, True), (residual, True)
        (gy, gx_view, residual), w = self._views(device, w, *arrays)
        epilogue = (bias, residual, activation, accumulate)
        super().backward_input(device, gy, w, gx_view, epilogue, prepared)
        self._write_back(device, gx_view, gx)

    def backward_weight(
        self, device: Device, gy: Array, x: Array, gw: Array, accumulate: bool
    ) -> None:
        if not self._is_flat:
            (gy, x), gw = self._views(device, gw, (gy, False), (x, True))
        device.kernels.conv_backward_weight(self.problem, gy, x, gw, accumulate)

    def backward_bias(self, device: Device, gy: Array, gb: Array, accumulate: bool) -> None:
        if not self._is_flat:
            (gy,), _ = self._views(device, None, (gy, False))
        device.kernels.bias_backward(self.problem.arithmetic, gy, gb, accumulate)

    def _is_matrix(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous) or (
            axes_merge(array, 0, self.batch_axes) and axes_merge(array, self.batch_axes, array.ndim)
        )

    def _has_conv_form(self) -> bool:
        return len(self._kept) + len(self._summed) - 2 <= MAX_SPATIAL

    def _views(
        self, device: Device, w: Array, *arrays: tuple[Array, bool]
    ) -> tuple[list[Array], Array]:
        """The arrays, each with whether it is shaped like x or like y, as the kernels take them."""
        outputs, inputs = self.w_shape
        if not self._has_conv_form() or all(a is None or self._is_matrix(a) for a, _ in arrays):
            return [
                a if a is None else device.reshape(a, (self.rows, inputs if like_x else outputs))
                for a, like_x in arrays
            ], w
        kept, summed = self._kept, self._summed
        x_shape, y_shape = kept + summed, (*kept, outputs) + (1,) * (len(summed) - 1)
        order = (0, len(kept), *range(1, len(kept)), *range(len(kept) + 1, len(x_shape)))
        if w is not None:
            w = w.reshape((outputs, summed[0]) + (1,) * (len(kept) - 1) + summed[1:])
        return [
            a if a is None else a.reshape(x_shape if like_x else y_shape).transpose(order)
            for a, like_x in arrays
        ], w

    def _write_back(self, device: Device, view: Array, result: Array) -> None:
        """With too many axes for a convolution, the matrix that was written may be a copy."""
        if not self._has_conv_form() and not self._is_matrix(result):
            device.copy(view.reshape(result.shape), result)


def resolve_batch_axes(x_shape: Shape, w_shape: Shape, batch_axes: Any) -> int:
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
def plan_linear(
    dtypes: tuple[DType, ...],
    x_shape: Shape,
    w_shape: Shape,
    batch_axes: Any,
    log_quantize: bool = False,
    /,
) -> LinearPlan:
    kept = resolve_batch_axes(x_shape, w_shape, batch_axes)
    return LinearPlan(x_shape, w_shape, kept, dtypes, log_quantize)
