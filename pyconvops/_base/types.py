"""Names for annotations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

from numpy.typing import NDArray

# NumPy, CuPy and Dask arrays have no type in common, and a result is of its operands' kind.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

IntsLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | NDArray[Any]
ShapeLike: TypeAlias = Sequence[SupportsIndex] | NDArray[Any]
PaddingLike: TypeAlias = str | IntsLike | Sequence[IntsLike]
ActivationLike: TypeAlias = str | tuple[str, float] | None

# A plain Any would make strict checkers complain where a user returns a result. This one passes
# for a NumPy array, and for any other kind too.
if TYPE_CHECKING:

    class _AnyArray(NDArray[Any], Any): ...  # type: ignore[misc]

    Result: TypeAlias = _AnyArray | Any
else:
    Result = Any
