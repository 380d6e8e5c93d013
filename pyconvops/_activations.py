"""The activations that kernels fuse, as (kind, slope) tuples."""

import sys
from numbers import Real
from typing import Any, TypeAlias

from ._arguments import as_choice, show
from ._devices import Device
from ._dtypes import DType, arithmetic_code
from ._geometry import MAX_SPATIAL
from ._layout import is_channels_last
from ._types import Array

Activation: TypeAlias = tuple[int, float]

NO_ACTIVATION: Activation = (0, 0.0)
_BY_NAME: dict[str, Activation] = {
    "relu": (1, 0.0),
    "relu6": (2, 0.0),
    "leaky_relu": (3, 0.01),
    "sigmoid": (4, 0.0),
    "tanh": (5, 0.0),
}


def as_activation(value: Any) -> Activation:
    if value is None:
        return NO_ACTIVATION
    if isinstance(value, str):
        return _BY_NAME.get(value) or _BY_NAME[as_choice("activation", value, _BY_NAME)]
    is_sequence = isinstance(value, (tuple, list))
    if not (is_sequence and len(value) == 2 and str(value[0]) == "leaky_relu"):
        raise (ValueError if is_sequence else TypeError)(
            f"activation must be None, a name or ('leaky_relu', slope); got {show(value)}"
        )
    slope: Any = value[1]
    if type(slope) is not float and (isinstance(slope, bool) or not isinstance(slope, Real)):
        raise TypeError(f"the slope in activation must be a number, got {show(slope)}")
    slope = slope if isinstance(slope, int) else float(slope)
    if not 0 <= slope <= sys.float_info.max:
        raise ValueError(f"the slope in activation must be finite and at least 0, got {slope}")
    return _BY_NAME["leaky_relu"][0], float(slope)


def times_derivative(
    device: Device, arithmetic: DType, activation: Activation, gy: Array, y: Array
) -> Array:
    """A new array: `gy` times the derivative at the activated output `y`."""
    is_exact = activation in (_BY_NAME["relu"], _BY_NAME["relu6"])  # their derivatives are 0 or 1
    product = device.empty(gy.shape, gy.dtype if is_exact else arithmetic, is_channels_last(gy))
    arrays = [gy, y, product]
    if not 1 <= gy.ndim <= MAX_SPATIAL + 2:
        arrays = [device.reshape(array, (-1,)) for array in arrays]
    device.kernels.activation_backward(arithmetic_code(arithmetic), activation, *arrays)
    return product
