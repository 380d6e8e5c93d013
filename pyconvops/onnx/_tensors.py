"""The arrays that a model holds, inside its file or beside it."""

from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np
from onnx import ModelProto, SparseTensorProto, TensorProto, helper, numpy_helper
from onnx.checker import ValidationError
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from .._arrays.operands import addressable
from .._base.types import Array
from ._protos import all_nodes, subgraphs

# In a file, several values of these types share a byte.
_PACKED_BITS = {"int2": 2, "uint2": 2, "int4": 4, "uint4": 4, "float4_e2m1fn": 4}


def as_array(tensor: TensorProto | SparseTensorProto) -> Array:
    if isinstance(tensor, SparseTensorProto):
        values, places = as_array(tensor.values), as_array(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if places.ndim == 1:
            dense.flat[places] = values
        else:
            dense[tuple(places.T)] = values
        return dense
    if min(tensor.dims, default=0) < 0:  # NumPy would work out a length of -1
        raise ValueError(f"tensor {tensor.name!r} has shape {tuple(tensor.dims)}")
    try:
        return addressable(numpy_helper.to_array(tensor))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"tensor {tensor.name!r} cannot be read: {error}") from None


def load_external_data(model: ModelProto, folder: Path | None) -> None:
    """The `onnx` package opens the files, and refuses any that is not inside the folder."""
    for tensor in filter(uses_external_data, _all_tensors(model)):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        whose = f"tensor {tensor.name!r} has its data in {entries.get('location', '')!r}"
        if folder is None:
            raise ValueError(f"{whose}, so the model must be given by its path")
        if "length" not in entries:  # It would be read up to the end of its file.
            tensor.external_data.add(key="length", value=str(_stored_bytes(tensor)))
        try:
            load_external_data_for_tensor(tensor, str(folder))
        except (ValidationError, ValueError) as error:
            is_missing = not (folder / entries.get("location", "")).exists()
            kind = FileNotFoundError if is_missing else ValueError
            raise kind(f"{whose}, which cannot be read from {folder}: {error}") from None


def _stored_bytes(tensor: TensorProto) -> int:
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return -(-prod(tensor.dims) * _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize) // 8)


def _all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for sparse in model.graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for owner in (model.graph, *model.functions):
        for node in all_nodes(owner.node):
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
            for graph in subgraphs(node):
                yield from graph.initializer
