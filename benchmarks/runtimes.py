"""ONNX Runtime and OpenVINO as peers. Each is imported only when a suite asks for it.

Both get as many threads as we have, and all of their graph optimizations, which is their default.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

import pyconvops as co

Model = Callable[[np.ndarray], np.ndarray]

# Without this, ONNX Runtime's eight-bit sums saturate on x86 CPUs that lack VNNI.
EXACT_SUMS = {"session.x64quantprecision": "1"}


def onnx_file(
    nodes: list,
    constants: list,
    x_shape: tuple,
    output: str,
    output_shape: tuple | None = None,
    dtype=np.float32,
) -> bytes:
    """A model whose input is named "x". A length that varies is given as a name."""
    from onnx import helper

    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [helper.make_tensor_value_info("x", element, x_shape)]
    outputs = [helper.make_tensor_value_info(output, element, output_shape)]
    graph = helper.make_graph(nodes, "benchmark", inputs, outputs, constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


def onnx_runtime_session(file: bytes | Path, entries: dict[str, str] | None = None):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = co.get_num_threads()
    for key, value in (entries or {}).items():
        settings.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(file, settings, providers=["CPUExecutionProvider"])


def on_onnx_runtime(file: bytes, entries: dict[str, str] | None = None) -> Model:
    session = onnx_runtime_session(file, entries)
    return lambda x: session.run(None, {"x": x})[0]


def on_openvino(file: bytes) -> Model:
    """In float32, where it would take bfloat16 if the CPU has that, and copying no arrays."""
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": co.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,  # It would pin the main thread, which the other sides share.
    }
    request = core.compile_model(core.read_model(file), "CPU", settings).create_infer_request()
    return lambda x: request.infer(x, share_inputs=True, share_outputs=True)[0]


RUNTIMES = {"ONNX Runtime": on_onnx_runtime, "OpenVINO": on_openvino}
