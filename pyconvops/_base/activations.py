"""The activations that kernels fuse. Their table is in csrc/core/activation.h."""

import sys
from numbers import Real
from typing import Any, NamedTuple

from .._cpu import ACTIVATIONS
from .arguments import as_choice, show


class _Traits(NamedTuple):
    name: str
    is_clamp: bool
    default_slope: float
    needs_input: bool


_TRAITS = [_Traits(*row) for row in ACTIVATIONS]


class Activation(NamedTuple):
    """Activation of csrc/core/activation.h."""

    kind: int
    slope: float

    @property
    def name(self) -> str:
        return _TRAITS[self.kind].name

    @property
    def is_clamp(self) -> bool:
        """Whether it only limits its input to a range, so that its derivative is 0 or 1."""
        return _TRAITS[self.kind].is_clamp

    @property
    def needs_input(self) -> bool:
        """Whether its derivative is taken from its input, since its output does not tell."""
        return _TRAITS[self.kind].needs_input


NO_ACTIVATION, *_NAMED = (Activation(kind, row.default_slope) for kind, row in enumerate(_TRAITS))
_BY_NAME = {activation.name: activation for activation in _NAMED}
_WITH_SLOPE = [activation.name for activation in _NAMED if activation.slope]


def as_activation(value: Any) -> Activation:
    if value is None:
        return NO_ACTIVATION
    if isinstance(value, str):
        return _BY_NAME[as_choice("activation", value, _BY_NAME)]
    is_sequence = isinstance(value, (tuple, list))
    if not (is_sequence and len(value) == 2 and str(value[0]) in _WITH_SLOPE):
        pairs = " or ".join(f"({name!r}, slope)" for name in _WITH_SLOPE)
        raise (ValueError if is_sequence else TypeError)(
            f"activation must be None, a name or {pairs}; got {show(value)}"
        )
    return Activation(_BY_NAME[str(value[0])].kind, _as_slope(value[1]))


def _as_slope(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"the slope in activation must be a number, got {show(value)}")
    slope = value if isinstance(value, int) else float(value)  # a huge int would overflow
    if not 0 <= slope <= sys.float_info.max:
        raise ValueError(f"the slope in activation must be finite and at least 0, got {slope}")
    return float(slope)
