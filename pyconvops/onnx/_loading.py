"""From a file to a checked graph of a current opset, with its weights as arrays.

The weights are taken out first. So the `onnx` package checks and converts a model of a few
kilobytes, and protobuf's limit of 2 GB does not matter.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    ValueInfoProto,
    helper,
    inliner,
    version_converter,
)

from .._base.arguments import show
from .._base.types import Array
from ._protos import all_nodes, in_running_order
from ._tensors import as_array, load_external_data
from ._translations.resize import OPSET_10_ROUNDING, OPSET_11_COORDINATES

# Older models are converted to this, so neither we nor the reference need know the older meanings.
_OLDEST_UNCONVERTED_OPSET = 23
_FIRST_OPSET_OF_SCAN = 9  # as it is now; the converter gets the one before it wrong
_FIRST_OPSET_OF_RESIZE = 10  # whose rounding the converter changes
_FIRST_OPSET_WITHOUT_TF_MODE = 13
# Before this version of the format, every initializer had to be listed as an input too.
_FIRST_IR_WITH_DEFAULTS = 4

# Before this, the package's converter silently changes what some older models compute.
_OLDEST_ONNX = "1.24.0"
if np.lib.NumpyVersion(onnx.__version__) < _OLDEST_ONNX:
    raise ImportError(f"pyconvops.onnx needs onnx {_OLDEST_ONNX} or later, not {onnx.__version__}")

_DAMAGE = (
    *(DecodeError, IndexError, KeyError, RuntimeError, ValueError, onnx.checker.ValidationError),
    *(onnx.shape_inference.InferenceError, version_converter.ConvertError),
)


class Model(NamedTuple):
    graph: GraphProto  # Its inputs include the weights.
    opsets: dict[str, int]
    weights: dict[str, Array]
    # As the file declares them.
    inputs: list[ValueInfoProto]
    inputs_with_defaults: list[ValueInfoProto]
    outputs: list[ValueInfoProto]


def load(source: Any) -> Model:
    if not isinstance(source, (str, os.PathLike, bytes, bytearray, memoryview, ModelProto)):
        raise TypeError(f"path_or_bytes must be a path, bytes or a ModelProto, got {show(source)}")
    path = Path(os.fsdecode(source)) if isinstance(source, (str, os.PathLike)) else None
    try:
        model = _parsed(path.read_bytes() if path else source)
        load_external_data(model, path.parent if path else None)
        return _prepared(model)
    except NotImplementedError:
        raise
    except _DAMAGE as error:
        raise ValueError(f"cannot load {path or 'the model'} as ONNX: {error}") from error


def _parsed(source: Any) -> ModelProto:
    """A model that we may change."""
    model = ModelProto()
    if isinstance(source, ModelProto):
        model.CopyFrom(source)
    else:
        try:
            model.ParseFromString(bytes(source))
        except DecodeError:
            raise ValueError("it is cut short, damaged or of another format") from None
    if not (model.graph.output and model.opset_import):
        raise ValueError("it lacks outputs or an opset, so it is cut short or of another format")
    return model


def _prepared(model: ModelProto) -> Model:
    graph = model.graph
    weights = {tensor.name: as_array(tensor) for tensor in graph.initializer}
    weights |= {tensor.values.name: as_array(tensor) for tensor in graph.sparse_initializer}
    declared = [_copy(x) for x in graph.input]
    inputs = [x for x in declared if x.name not in weights]
    has_defaults = model.ir_version >= _FIRST_IR_WITH_DEFAULTS
    with_defaults = [x for x in declared if x.name in weights and has_defaults]

    nodes = []
    for node in graph.node:
        held = [x.t for x in node.attribute if x.name == "value"]
        if (node.op_type, node.domain, len(node.output), len(held)) == ("Constant", "", 1, 1):
            weights[node.output[0]] = as_array(held[0])
        else:
            nodes.append(node)
    light = _converted(_without_weights(model, in_running_order(nodes), inputs, weights))
    opsets = {opset.domain: opset.version for opset in light.opset_import}
    return Model(light.graph, opsets, weights, inputs, with_defaults, [*map(_copy, graph.output)])


def _copy(value: ValueInfoProto) -> ValueInfoProto:
    """A part of a model would keep all its bytes alive."""
    return ValueInfoProto.FromString(value.SerializeToString())


def _without_weights(
    model: ModelProto, nodes: list[Any], inputs: list[ValueInfoProto], weights: dict[str, Array]
) -> ModelProto:
    """The shapes that it notes for its results go too. Files often have stale ones."""
    as_inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in weights.items()
    ]
    graph = helper.make_graph(nodes, "graph", [*inputs, *as_inputs], model.graph.output)
    light = helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
    for part in (*light.opset_import, *all_nodes(light.graph.node)):
        if part.domain == "ai.onnx":
            part.domain = ""
    _check(light)
    for output in light.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    return light


def _check(model: ModelProto) -> None:
    """The checker gets a copy without the two things that it refuses and ONNX Runtime does not."""
    model = ModelProto.FromString(model.SerializeToString())
    for value in (*model.graph.input, *model.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    # The first GroupNormalization counts as deprecated. Nodes of an unknown domain are let through.
    model.opset_import.add(domain="unchecked", version=1)
    for node in all_nodes(model.graph.node):
        if node.op_type == "GroupNormalization" and len(node.input) == 3 and len(node.output) == 1:
            node.domain = "unchecked"
    onnx.checker.check_model(model)


def _converted(model: ModelProto) -> ModelProto:
    if model.functions:
        model = inliner.inline_local_functions(model, convert_version=True)
    opset = max((x.version for x in model.opset_import if x.domain == ""), default=0)
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise NotImplementedError(
            f"the model has opset {opset}, but onnx {onnx.__version__} ends at {newest}; upgrade it"
        )
    if opset < _FIRST_OPSET_OF_SCAN and "Scan" in {x.op_type for x in all_nodes(model.graph.node)}:
        raise NotImplementedError(f"Scan of opset {opset} has a batch axis, which we do not take")
    if not 0 < opset < _OLDEST_UNCONVERTED_OPSET:
        return model
    if opset < _FIRST_OPSET_WITHOUT_TF_MODE:
        for mode in _resize_attributes(model, "coordinate_transformation_mode"):
            mode.s = mode.s.replace(b"tf_half_pixel_for_nn", OPSET_11_COORDINATES.encode())
    model = version_converter.convert_version(model, _OLDEST_UNCONVERTED_OPSET)
    if opset == _FIRST_OPSET_OF_RESIZE:
        for mode in _resize_attributes(model, "nearest_mode"):
            mode.s = OPSET_10_ROUNDING.encode()
    return model


def _resize_attributes(model: ModelProto, name: str) -> list[AttributeProto]:
    nodes = (node for node in all_nodes(model.graph.node) if node.op_type == "Resize")
    return [attribute for node in nodes for attribute in node.attribute if attribute.name == name]
