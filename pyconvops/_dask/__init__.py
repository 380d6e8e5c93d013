"""Lazy results for Dask arrays. This is imported when the first of them arrives.

The public functions check and plan a call as ever. Here its result is cut into blocks, and each
becomes a smaller call of the same kind on the part of the data that it reads.
"""

from ._blocks import as_lazy_operands
from ._passes import backward_input, backward_weight, forward, pool

__all__ = ["as_lazy_operands", "backward_input", "backward_weight", "forward", "pool"]
