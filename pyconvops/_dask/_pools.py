"""The pools, block by block."""

from dataclasses import replace
from functools import partial

from .._base.dtypes import DType
from .._base.types import Array
from .._ops.pooling import MaxPool, Pool
from ._blocks import Block, Box, cut_like, from_blocks, lengths
from ._operands import run_block
from ._windows import output_grid, restrict


def pool(op: Pool, dtype: DType, x: Array) -> Array:
    window = op.pooling.window
    integers_as = None if isinstance(op, MaxPool) else dtype

    def describe(box: Box) -> Block:
        read, part = restrict(window, box[2:], of_outputs=True)
        pooling = op.pooling._replace(planes=lengths(box[:2]), window=part.bounded())
        return partial(run_block, replace(op, pooling=pooling), integers_as), [[*box[:2], *read]]

    batches, *grid = output_grid(window, x)
    return from_blocks(op.name, op, [x], [batches, cut_like(x.chunks[1]), *grid], dtype, describe)
