"""What every op states about itself."""

from typing import Any, NamedTuple, TypeAlias

from ..._devices import Device
from ..._dtypes import is_float
from ..._geometry import MAX_SPATIAL
from ..._types import Array
from .._specs import Spec

# In a gradient rule: a Variable, a Call, an array or a number.
Term: TypeAlias = Any


class Call(NamedTuple):
    """An op that has not run yet, so that its result can still be added to a sum in place."""

    op: "Op"
    operands: tuple[Term, ...]


class Op:
    """One operation with its options. Subclasses are frozen dataclasses, so equal ops merge."""

    # What plans call it.
    name: str

    # Whether `run` takes accumulate=True, and then adds to `out`.
    accumulates = False
    # Whether `out` may be one of the operands.
    in_place = False
    # Whether the result's order follows the operands', which are best all in the same one.
    follows_operands = False
    # Whether the result is in the order of the images: see `is_image`.
    makes_image = False

    def __call__(self, *operands: Term) -> Call:
        return Call(self, operands)

    def result(self, *operands: Spec) -> Spec:
        """Check the operands, and describe the result."""
        raise NotImplementedError

    def run(self, device: Device, out: Array, *operands: Array, **options: Any) -> None:
        """Fill `out`, which may lie in any order, from operands that `result` has accepted."""
        raise NotImplementedError

    def before_gradients(self, gy: Term, y: Term) -> Term:
        """The step that the gradients of all the operands share. It replaces `gy`."""
        return gy

    def gradient(self, index: int, gy: Term, y: Term, *operands: Term) -> Term:
        """The gradient of one operand in terms of other ops, or None if it is zero.

        The caller sums it over the axes that were broadcast, and converts its dtype.
        """
        return None

    @property
    def has_second_derivative(self) -> bool:
        return True

    def wants_dense(self, index: int) -> bool:
        """Whether the kernel is much slower unless this operand is in C order or channels-last."""
        return False

    def is_image(self, index: int) -> bool:
        """Whether this operand is (N, C, *spatial) data, which is best in the graph's order."""
        return False

    def wants_c_order(self, index: int) -> bool:
        """Whether a reorder costs less than reading this operand channels-last."""
        return False


class View(Op):
    """An op that copies nothing."""

    def view(self, x: Array) -> Array:
        raise NotImplementedError


def suits_kernels(*arrays: Array) -> bool:
    """Whether the elementwise kernels take these arrays."""
    return all(is_float(array.dtype) and 1 <= array.ndim <= MAX_SPATIAL + 2 for array in arrays)


def check_one_device(name: str, *operands: Spec) -> None:
    for other in operands[1:]:
        if other.device is not operands[0].device:
            raise TypeError(
                f"{name} has one operand on {operands[0].device.name} and another on "
                f"{other.device.name}; move one of them"
            )


def check_real(name: str, *operands: Spec) -> None:
    for operand in operands:
        if operand.dtype.kind == "c":
            raise TypeError(f"{name} takes real numbers, got {operand.dtype}")
