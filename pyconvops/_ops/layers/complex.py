"""Complex passes, as real ones on views of the real and imaginary parts."""

from typing import NamedTuple

from ..._arrays.device import Device
from ..._base.dtypes import is_complex
from ..._base.types import Array
from .layer import Layer, Pass


class _Product(NamedTuple):
    """One of the two real terms of a real or an imaginary part."""

    first: Array
    second: Array
    is_subtracted: bool = False


def parts(array: Array) -> tuple[Array, Array]:
    """The real and the imaginary part, with None for one that is not there."""
    if array is not None and is_complex(array.dtype):
        return array.real, array.imag
    return array, None


class ComplexKernel:
    """A pass of which any array may be complex. A real result gets the real part.

    A gradient takes the conjugate of its second operand. There is no residual and no activation.
    """

    def __init__(self, layer: Layer, device: Device, which: Pass, accumulate: bool) -> None:
        self._layer, self._device, self._accumulate = layer, device, accumulate
        self._conjugates = which is not Pass.FORWARD
        self._store = layer.kernel(device, which)
        self._add = layer.kernel(device, which, accumulate=True)

    def __call__(self, out: Array, first: Array, second: Array, bias: Array = None) -> None:
        device = self._device
        if out.itemsize == 2:  # two products are added, and the sum must be rounded only once
            wide = device.empty(out.shape, self._layer.arithmetic)
            if self._accumulate:
                device.copy(out, wide)
            self(wide, first, second, bias)
            device.copy(wide, out)
            return
        (a_re, a_im), (b_re, b_im) = parts(first), parts(second)
        real = _Product(a_im, b_im, is_subtracted=not self._conjugates), _Product(a_re, b_re)
        imaginary = _Product(a_re, b_im, is_subtracted=self._conjugates), _Product(a_im, b_re)
        for part, products, addend in zip(parts(out), (real, imaginary), parts(bias), strict=True):
            if part is not None:
                present = [p for p in products if p.first is not None and p.second is not None]
                self._sum(part, present, addend)

    def _sum(self, out: Array, products: list[_Product], bias: Array) -> None:
        """A subtracted product comes first, so the bias goes with one that is added."""
        device, holds_terms = self._device, self._accumulate
        for first, second, is_subtracted in products:
            kernel = self._add if holds_terms else self._store
            if is_subtracted:  # the kernels only add, and c - ab is -(-c + ab)
                if holds_terms:
                    device.negate(out)
                kernel(out, first, second)
                device.negate(out)
            else:
                kernel(out, first, second, *([] if bias is None else [bias]))
                bias = None
            holds_terms = True
        if not holds_terms:
            shape = self._layer.b_shape + (1,) * (out.ndim - 1 - self._layer.channel_axis)
            device.copy(0 if bias is None else bias.reshape(shape), out)
