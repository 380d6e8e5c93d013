"""ONNX Runtime as a peer. It is imported only when a suite asks for it."""

import numpy as np

import pyconvops as co

from .timing import Call


def session_call(
    nodes: list, constants: list, x: np.ndarray, output: str, output_shape: tuple | None = None
) -> Call:
    """Run a float32 model whose input is named "x".

    It gets as many threads as we have, and all of its graph optimizations, which is its default.
    """
    import onnxruntime
    from onnx import TensorProto, helper

    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)]
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, output_shape)]
    graph = helper.make_graph(nodes, "benchmark", inputs, outputs, constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = co.get_num_threads()
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), settings, providers=["CPUExecutionProvider"]
    )
    return lambda: session.run(None, {"x": x})[0]
