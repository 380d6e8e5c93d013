"""What every op states about itself. The array functions, autograd, graphs and Dask all read it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeAlias

from .._arrays.device import Device
from .._arrays.specs import Spec
from .._base.dtypes import is_complex
from .._base.types import Array

# A Call, or one of its operands: something with a shape and a dtype. In a gradient rule, a number
# serves too.
Term: TypeAlias = Any
# It takes an op's results and then its operands, as arrays, and fills the results.
Kernel: TypeAlias = Callable[..., None]


class Call(NamedTuple):
    """An op on operands, which has not run yet. Whoever gets it runs, records or traces it."""

    op: "Op"
    operands: tuple[Term, ...]
    channels_last: bool | None = None  # the result's order, where the op is not to decide that

    def in_order(self, channels_last: bool) -> "Call":
        return self._replace(channels_last=channels_last)


class Op:
    """One operation with its options. Subclasses are frozen dataclasses, so equal ops merge.

    An op overrides `result`, `run` and `gradient`, and names its own operands in each.
    """

    # What plans and errors call it.
    name: str

    # Whether `run` takes accumulate=True, and then adds to the result.
    accumulates = False
    # Whether the result may be written over an operand.
    in_place = False
    # Whether the result's order follows the operands', which are best all in the same one.
    follows_operands = False
    # Whether the result is in the order of the images: see `is_image`.
    makes_image = False
    # Without one, differentiating the op's gradient raises.
    has_second_derivative = True
    # Whether on the host, for float arrays that the kernels take, `run` touches no value itself.
    # A compiled function then repeats the op's calls of kernels without Python.
    only_calls_kernels = False
    # Whether that holds for its integer arrays too.
    kernels_take_integers = False
    # Whether its options hold sizes and no rewrite changes them, so that a compiled function can
    # put the op for other sizes in its place.
    holds_sizes = False

    def __call__(self, *operands: Term) -> Call:
        return Call(self, operands)

    def result(self, *operands: Any, **_: Any) -> Spec:
        """Check the operands' Specs, and describe the result."""
        raise NotImplementedError

    def run(self, device: Device, *arrays: Any, **options: Any) -> None:
        """Fill the result, which comes first, from operands that `result` has accepted.

        The result may have any strides, and where a caller gives `out`, any float dtype. The
        operands are aligned, in native byte order, and may have any strides.
        """
        raise NotImplementedError

    def kernel(self, device: Device, accumulate: bool = False) -> Kernel:
        """What is called to run the op. One that keeps a plan overrides this, and not `run`."""
        return (
            partial(self.run, device, accumulate=True) if accumulate else partial(self.run, device)
        )

    def gradient(self, index: int, gy: Term, y: Term, /, *operands: Any, **_: Any) -> Term:
        """The gradient of operand number `index` in terms of other ops, or None if it is zero.

        `y` is the result, and `gy` its gradient. The caller sums the returned term over the axes
        that were broadcast, and converts its dtype.
        """
        raise NotImplementedError(f"{self.name} has no gradient rule")

    def before_gradients(self, gy: Term, y: Term) -> Term:
        """The step that the gradients of all the operands share. It replaces `gy`."""
        return gy

    def wants_dense(self, index: int) -> bool:
        """Whether the kernel is much slower unless this operand is in C order or channels-last."""
        return False

    def is_image(self, index: int) -> bool:
        """Whether this operand is (N, C, *spatial) data, which is best in the graph's order."""
        return False

    def wants_c_order(self, index: int) -> bool:
        """Whether a reorder costs less than reading this operand channels-last."""
        return False

    def siblings(self) -> tuple["Op", ...]:
        """An op for each of the results that one run writes: see `MultiOp`."""
        return (self,)

    @property
    def place(self) -> int:
        """Its place among its siblings."""
        return 0


@dataclass(frozen=True)
class MultiOp(Op):
    """An op with several results. It overrides `results`, and its `run` fills them all.

    An instance stands for the result number `which`, so each result is an ordinary term. Siblings
    on the same operands run as one. `gradient` gets the gradient of that one result as `gy`, and a
    tuple of all the results as `y`.
    """

    result_count: ClassVar[int]
    which: int = field(default=0, kw_only=True)

    def results(self, *operands: Any, **_: Any) -> tuple[Spec, ...]:
        """Check the operands' Specs, and describe the results."""
        raise NotImplementedError

    def result(self, *operands: Spec) -> Spec:
        return self.results(*operands)[self.which]

    def each(self, *operands: Term) -> tuple[Call, ...]:
        """A term for each result."""
        return tuple(sibling(*operands) for sibling in self.siblings())

    def siblings(self) -> tuple[Op, ...]:
        return tuple(replace(self, which=which) for which in range(self.result_count))

    @property
    def place(self) -> int:
        return self.which


class ImageOp(Op):
    """An op whose operands and result are all (N, C, *spatial) data."""

    makes_image = True

    def is_image(self, index: int) -> bool:
        return True


class View(Op):
    """An op that copies nothing. It overrides `view`, and not `run`."""

    def view(self, x: Array) -> Array:
        raise NotImplementedError


def check_one_device(name: str, *operands: Spec) -> None:
    for other in operands[1:]:
        if other.device is not operands[0].device:
            raise TypeError(
                f"{name} has one operand on {operands[0].device.name} and another on "
                f"{other.device.name}; move one of them"
            )


def check_real(name: str, *operands: Term) -> None:
    for operand in operands:
        if is_complex(operand.dtype):
            raise TypeError(f"{name} takes real numbers, got {operand.dtype}")
