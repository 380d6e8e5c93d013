"""Complex passes, as real ones on views of the real and imaginary parts."""

from collections.abc import Callable
from typing import Any

from ._activations import NO_ACTIVATION
from ._devices import Device
from ._dtypes import is_complex
from ._plans import ADD, STORE, Epilogue, Plan
from ._types import Array


def _parts(array: Array) -> tuple[Array, Array]:
    """The real and the imaginary part, with None for one that is not there."""
    if array is not None and is_complex(array.dtype):
        return array.real, array.imag
    return array, None


class ComplexPasses:
    """A plan's passes for operands of which any may be complex. A real result gets the real part.

    There is no residual and no activation.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def forward(self, device: Device, x: Array, w: Array, y: Array, epilogue: Epilogue) -> None:
        def run(x: Array, w: Array, y: Array, accumulate: bool, bias: Array = None) -> None:
            self._plan.forward(device, x, w, y, (bias, None, NO_ACTIVATION, accumulate))

        self._product(device, run, x, w, y, conjugate=False, accumulate=False, bias=epilogue[0])

    def backward_input(
        self, device: Device, gy: Array, w: Array, gx: Array, epilogue: Epilogue
    ) -> None:
        def run(gy: Array, w: Array, gx: Array, accumulate: bool) -> None:
            self._plan.backward_input(device, gy, w, gx, ADD if accumulate else STORE)

        self._product(device, run, gy, w, gx, conjugate=True, accumulate=epilogue[3])

    def backward_weight(
        self, device: Device, gy: Array, x: Array, gw: Array, accumulate: bool
    ) -> None:
        def run(gy: Array, x: Array, gw: Array, accumulate: bool) -> None:
            self._plan.backward_weight(device, gy, x, gw, accumulate)

        self._product(device, run, gy, x, gw, conjugate=True, accumulate=accumulate)

    def backward_bias(self, device: Device, gy: Array, gb: Array, accumulate: bool) -> None:
        for source, part in zip(_parts(gy), _parts(gb), strict=True):
            if part is not None and source is not None:
                self._plan.backward_bias(device, source, part, accumulate)
            elif part is not None and not accumulate:
                device.copy(0, part)

    def _product(
        self,
        device: Device,
        run: Callable[..., None],
        a: Array,
        b: Array,
        out: Array,
        *,
        conjugate: bool,
        accumulate: bool,
        bias: Array = None,
    ) -> None:
        """out = a times b or its conjugate, where `run` multiplies real arrays."""
        if out.itemsize == 2:  # two products are added, and the sum must be rounded only once
            wide = device.empty(out.shape, self._plan.arithmetic)
            if accumulate:
                device.copy(out, wide)
            self._product(device, run, a, b, wide, conjugate=conjugate, accumulate=accumulate)
            device.copy(wide, out)
            return
        (a_re, a_im), (b_re, b_im) = _parts(a), _parts(b)
        # Each part is a sum of two terms (left, right, negative), the negative one first.
        sums: Any = (
            [(a_im, b_im, not conjugate), (a_re, b_re, False)],
            [(a_re, b_im, conjugate), (a_im, b_re, False)],
        )
        for part, terms, addend in zip(_parts(out), sums, _parts(bias), strict=True):
            if part is None:
                continue
            started = accumulate
            for left, right, negative in terms:
                if left is None or right is None:
                    continue
                # The kernels only add, and c - ab is -(-c + ab).
                if negative and started:
                    device.negate(part)
                if negative or addend is None:
                    run(left, right, part, started)
                else:
                    run(left, right, part, started, addend)
                    addend = None
                if negative:
                    device.negate(part)
                started = True
            if not started:
                shape = self._plan.b_shape + (1,) * (out.ndim - 2) * self._plan.has_spatial_axes
                device.copy(0 if addend is None else addend.reshape(shape), part)
