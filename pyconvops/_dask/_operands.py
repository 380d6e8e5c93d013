"""The operands of a lazy call, and those of its blocks."""

import math
from typing import Any

import dask.array as da
from dask.array.utils import meta_from_array

from .._arrays import specs
from .._arrays.devices import is_dask
from .._arrays.operands import DtypeCheck, as_array, common_device
from .._base.dtypes import DType, is_integer, native
from .._base.types import Array
from .._ops.copies import AsFloat
from .._ops.op import Op
from .._ops.running import compute


def as_lazy_operands(values: dict[str, Any], check_dtype: DtypeCheck) -> dict[str, Array]:
    """Check the operands, of which some are Dask arrays, and make them all that."""
    samples = {
        name: as_array(name, meta_from_array(value) if is_dask(value) else value)
        for name, value in values.items()
    }
    common_device(samples)
    arrays = {}
    for name, value in values.items():
        check_dtype(name, samples[name].dtype)
        array = value if is_dask(value) else da.from_array(samples[name], -1, asarray=False)
        check_known_shape(name, array)
        arrays[name] = array.astype(native(array.dtype))
    return arrays


def check_known_shape(name: str, array: Array) -> None:
    if any(map(math.isnan, array.shape)):
        raise ValueError(f"{name} has shape {array.shape}; call {name}.compute_chunk_sizes()")


def spec_of(array: Array) -> specs.Spec:
    """As if the array were whole and in C order, on the device of its chunks."""
    return specs.spec_of(meta_from_array(array)).dense(array.shape, array.dtype)


def run_block(op: Op, integers_as: DType | None, *blocks: Any) -> Array:
    """Run an op on what Dask has loaded. Integers become that float type, if one is given."""
    arrays = [as_array("a chunk", block) for block in blocks]
    if integers_as is not None:
        arrays = [compute(AsFloat(integers_as), [x]) if is_integer(x.dtype) else x for x in arrays]
    return compute(op, arrays)
