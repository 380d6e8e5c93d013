"""Small ONNX models, and ONNX Runtime as the judge of their results."""

import os

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper, parser

from pyconvops.onnx import InferenceSession
from pyconvops.onnx._profile import INTERPRETED, Profile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

IR_VERSION = 10


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def model_of(text, opset=17, **weights):
    """From a graph in ONNX's own syntax, less its name."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = parser.parse_model(f"{header} graph {text}")
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def one_node(kind, *operands, opset=19, outputs=1, fed=1, dtype=None, **attributes):
    """A model and its feed, which holds the first operands. One that is None is left out."""
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(operands) if x is not None}
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(operands)]
    feed = {name: arrays.pop(name) for name in names[:fed] if name}
    results = [f"y{i}" for i in range(outputs)]

    def declared(name, dtype, shape=None):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)

    graph = helper.make_graph(
        [helper.make_node(kind, names, results, **attributes)],
        kind,
        [declared(name, x.dtype, x.shape) for name, x in feed.items()],
        [declared(name, dtype or operands[0].dtype) for name in results],
        [numpy_helper.from_array(x, name) for name, x in arrays.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), feed


def on_onnx_runtime(model, optimized=False):
    """Unless it is optimized, it runs each node as it is written. Its eight-bit sums are exact."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if hasattr(model, "graph") else model
    return onnxruntime.InferenceSession(source, options)


def assert_same(ours, theirs, tolerance=2e-5):
    """The tolerance is relative to the largest value, and for integers it is in steps."""
    for a, b in zip(ours, theirs, strict=True):
        assert (a.shape, a.dtype, a.flags.c_contiguous) == (b.shape, b.dtype, True)
        if b.dtype.kind == "f":
            largest = np.abs(b[np.isfinite(b)]).max(initial=0)
            assert_allclose(a, b, rtol=0, atol=tolerance * largest)
        elif tolerance >= 1:
            assert_allclose(a.astype(int), b.astype(int), rtol=0, atol=tolerance)
        else:
            assert_array_equal(a, b)


def profile_of(session, feed):
    feed = session._checked(feed)
    return Profile(session._runner_for(feed), feed)


def check(model, feed, tolerance=2e-5, interpreted=()):
    """Compare two calls with ONNX Runtime, and give the names of the steps that a call runs."""
    session, expected = InferenceSession(model), on_onnx_runtime(model).run(None, feed)
    for _ in range(2):  # the second repeats what the first has recorded
        assert_same(session.run(None, feed), expected, tolerance)
    profile = profile_of(session, feed)
    assert sorted(profile.nodes[INTERPRETED]) == sorted(interpreted)
    return [name for name, steps in profile.seconds.items() for _ in steps]
