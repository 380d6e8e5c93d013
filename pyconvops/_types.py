"""Names for annotations."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

from numpy.typing import NDArray

# NumPy, CuPy and Dask arrays have no type in common, and a result is of its operands' kind.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

IntsLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | NDArray[Any]
ShapeLike: TypeAlias = Sequence[SupportsIndex] | NDArray[Any]
PaddingLike: TypeAlias = str | IntsLike | Sequence[IntsLike]
ActivationLike: TypeAlias = str | tuple[str, float] | None
