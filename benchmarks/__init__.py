"""Benchmarks that check a result, then time it in turns with a peer. See `python -m benchmarks -h`.

A suite is a function from `Options` to a list of `Comparison`, and has a line in `SUITES`.
"""

import os
import sys

# ONNX Runtime sends telemetry unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# OpenVINO's comes from its converter, which it does without if these cannot be imported.
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None

# name: (module:function, what it measures, whether it runs when no suite is named)
SUITES = {
    "layers": ("layer_suites:layers", "the three passes of layers.csv, beside PyTorch", True),
    "sweep": ("layer_suites:sweep", "the same for seeded random layers", False),
    "odd_sweep": ("odd_cases:odd_sweep", "seeded random work that networks seldom hold", False),
    "float64": ("layer_suites:float64", "3x3 and depthwise layers in float64", False),
    "float16": ("layer_suites:float16", "3x3 and depthwise layers in float16", False),
    "int8": ("int8:layers", "eight-bit layers, beside our float32 and ONNX Runtime", True),
    "int8_sweep": ("int8:sweep", "the same for seeded random layers", False),
    "calls": ("signals:calls", "the cost of one very small call", True),
    "long_filters": ("signals:long_filters", "long filters, beside SciPy and on stars", True),
    "scipy": ("filters:beside_scipy", "the functions of ndimage and signal, beside SciPy", True),
    "opencv_float32": ("filters:opencv_float32", "float32 photographs, beside OpenCV", True),
    "opencv_uint8": ("filters:opencv_uint8", "uint8 photographs, beside OpenCV", True),
    "groups": ("scaling:groups", "a depthwise deconv beside the dense one", True),
    "growth": ("scaling:growth", "layers of ten times the size", False),
    "neighbour": ("scaling:neighbour", "layers beside PyTorch, with a busy process running", False),
    "ops": ("ops:ops", "quantization, space2depth, pooling and CTC", True),
    "pools": ("ops:pools", "more pools, in both orders and directions, beside PyTorch", False),
    "networks": ("networks:networks", "compiled networks, and training steps", True),
    "more_networks": ("networks:more_networks", "other compiled networks", False),
    "onnx": ("onnx_models:models", "ONNX files, beside ONNX Runtime", True),
    "first_calls": ("onnx_models:first_calls", "ONNX files that must be compiled first", True),
    "more_onnx": ("onnx_models:more_models", "other ONNX files, beside ONNX Runtime", False),
    "torch": ("in_torch:models", "PyTorch models with pyconvops.torch, and without", True),
    "more_torch": ("in_torch:more_models", "other PyTorch models, likewise", False),
    "cuda_float32": ("cuda:float32", "the layers at batch 32 on a GPU, beside cuDNN", False),
    "cuda_float16": ("cuda:float16", "the same in float16", False),
    "cuda_calls": ("cuda:calls", "the host's time for one call on a GPU", False),
}
