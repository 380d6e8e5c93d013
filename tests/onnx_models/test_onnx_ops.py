"""Single nodes beside ONNX Runtime, above all where importers go wrong."""

from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import TensorProto
from onnx_graphs import check, ints, normal, one_node

seeds = st.integers(0, 2**32)
AUTO_PADS = "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"


def any_window(rng, dilates=True):
    """The lengths of some data, and the attributes of a window that fits it."""
    axes = rng.integers(1, 4)
    taps, strides = rng.integers(1, 5, axes), rng.integers(1, 4, axes)
    attributes = {"kernel_shape": taps, "strides": strides, "auto_pad": rng.choice(AUTO_PADS)}
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = rng.integers(0, np.tile(taps, 2))
    if dilates and not attributes["auto_pad"].startswith("SAME"):  # which ONNX Runtime refuses
        attributes["dilations"] = rng.integers(1, 3, axes)
    return rng.integers(7, 12, axes).tolist(), {k: v.tolist() for k, v in attributes.items()}


@given(seeds)
def test_conv(seed):
    rng = np.random.default_rng(seed)
    (lengths, attributes), groups = any_window(rng), int(rng.choice([1, 2, 4]))
    w, b = normal(8, 4 // groups, *attributes["kernel_shape"]), [normal(8), None][seed % 2]
    options = {"group": groups, "opset": int(rng.choice([9, 11, 22])), "fed": 1 + seed // 2 % 2}
    check(*one_node("Conv", normal(2, 4, *lengths), w, b, **attributes, **options))


@given(seeds)
def test_conv_transpose(seed):
    rng = np.random.default_rng(seed)
    (lengths, attributes), groups = any_window(rng), int(rng.choice([1, 2]))
    strides = np.array(attributes["strides"])
    if rng.random() < 0.5:
        attributes["output_padding"] = rng.integers(0, strides).tolist()
    if rng.random() < 0.3:
        attributes.pop("pads", None)
        attributes["output_shape"] = ((np.array(lengths) - 1) * strides + 1).tolist()
    w = normal(4, 3, *attributes["kernel_shape"])
    options = {"group": groups, "opset": int(rng.choice([9, 11, 22]))}
    x, b = normal(2, 4, *lengths), normal(3 * groups)
    check(*one_node("ConvTranspose", x, w, b, **attributes, **options))


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "LpPool"])
@given(seeds)
def test_pools(kind, seed):
    rng = np.random.default_rng(seed)
    lengths, attributes = any_window(rng)
    attributes["ceil_mode"] = int(rng.integers(2))
    # ONNX Runtime pads by a negative amount where a stride is longer than its window.
    is_same = attributes["auto_pad"].startswith("SAME")
    assume(not is_same or min(np.subtract(attributes["kernel_shape"], attributes["strides"])) >= 0)
    if kind == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    check(*one_node(kind, normal(2, 3, *lengths), **attributes))


@given(seeds)
def test_the_indices_of_a_max_pool(seed):
    lengths, attributes = any_window(np.random.default_rng(seed))
    assume(attributes["auto_pad"] == "NOTSET")
    x = normal(2, 3, *lengths).round()  # so that there are ties
    model, feed = one_node("MaxPool", x, outputs=2, storage_order=seed % 2, **attributes)
    model.graph.output[1].type.tensor_type.elem_type = TensorProto.INT64
    check(model, feed)


@pytest.mark.parametrize("shape", [None, ints(1, 2, 5, 5)])
def test_max_unpool(shape):
    indices = ints(0, 3, 9, 14, 17, 22, 25, 31).reshape(1, 2, 2, 2)
    operands = normal(1, 2, 2, 2), indices, *[shape] * (shape is not None)
    check(*one_node("MaxUnpool", *operands, kernel_shape=[2, 2], strides=[2, 2], fed=2))


COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", ["linear", "cubic", *ROUNDINGS])
def test_resize(coordinates, mode):
    attributes = {"mode": "nearest", "nearest_mode": mode} if mode in ROUNDINGS else {"mode": mode}
    attributes["coordinate_transformation_mode"] = coordinates
    x = normal(1, 2, 6, 7)
    for scales in (2, 2), (0.5, 0.6), (1.5, 1), (3, 1.1), (0.2, 8):
        check(*one_node("Resize", x, None, np.float32([1, 1, *scales]), **attributes))
    for sizes in (9, 21), (4, 3), (1, 20), (6, 14):
        check(*one_node("Resize", x, None, None, ints(1, 2, *sizes), **attributes))


@pytest.mark.parametrize(
    ("mode", "antialias", "exclude_outside"),
    [("linear", 1, 0), ("linear", 1, 1), ("cubic", 0, 1), ("cubic", 1, 0), ("cubic", 1, 1)],
)
def test_resize_with_a_wider_filter(mode, antialias, exclude_outside):
    attributes = {"mode": mode, "antialias": antialias, "exclude_outside": exclude_outside}
    check(*one_node("Resize", normal(1, 2, 13, 9), None, None, ints(1, 2, 5, 12), **attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("kind", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_the_older_forms_of_resize(kind, opset, mode):
    for scales in (2, 2), (3, 1.5), (1.7, 2.3), *[(0.6, 0.4), (0.5, 1.5)] * (kind == "Resize"):
        scales = np.float32([1, 1, *scales])
        check(*one_node(kind, normal(1, 2, 5, 7), scales, mode=mode, opset=opset))


def test_the_mode_that_only_opset_11_has():
    operands = normal(1, 2, 5, 7), np.float32([]), np.float32([1, 1, 1.7, 0.6])
    mode = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    check(*one_node("Resize", *operands, opset=11, **mode))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_resize_truncates_integers(dtype):
    x, scales = (40 * abs(normal(1, 2, 5, 7))).astype(dtype), np.float32([1, 1, 2, 0.5])
    check(*one_node("Resize", x, None, scales, mode="linear"))
    check(*one_node("Resize", x, scales, opset=10))
    check(*one_node("Resize", x[:0], scales, opset=10))


def test_resize_along_other_axes():
    for x, scales in [
        (normal(1, 5, 6, 3), [1, 2, 2, 1]),
        (normal(4, 5), [2, 1.5]),
        (np.arange(24, dtype=np.uint8).reshape(1, 2, 3, 4), [1, 1, 2, 2]),
    ]:
        check(*one_node("Resize", x, None, np.float32(scales)))


@pytest.mark.parametrize("kind", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [9, 11, 12, 13])
@pytest.mark.parametrize("axis", [None, 0, 2, -1, -2])
@pytest.mark.parametrize("knows_rank", [True, False])
def test_softmax_flattens_before_opset_13(kind, opset, axis, knows_rank):
    model, feed = one_node(kind, normal(2, 3, 4), opset=opset, axis=axis)
    if not knows_rank:
        model.graph.input[0].type.tensor_type.ClearField("shape")
    check(model, feed, interpreted=[kind] * (kind == "Hardmax"))


X = normal(2, 6, 5, 4)
CHANNELS = [normal(6) + i for i in range(3)]
NODES = [
    ("Reshape", [X, ints(0, -1, 0)], {}),
    ("Reshape", [X[:0], ints(6, 0, 20)], {"allowzero": 1}),
    ("Reshape", [X[:0], ints(0, 0, 20)], {}),
    ("Flatten", [X], {"axis": 4}),
    ("Flatten", [X], {"axis": -1}),
    ("Squeeze", [X[:1, :, :1]], {}),
    ("Squeeze", [X[:1, :, :1]], {"opset": 11, "axes": [-2]}),
    ("Unsqueeze", [X], {"opset": 9, "axes": [4, 0]}),
    ("Slice", [X], {"opset": 9, "starts": [1, -3], "ends": [99, -1], "axes": [1, 2]}),
    ("Slice", [X, ints(-99, 9), ints(-999, 2**63 - 1), ints(1, -1), ints(-1, -2)], {}),
    ("Slice", [X, ints(1), ints(4), None, ints(2)], {"fed": 5}),
    ("Split", [X], {"opset": 11, "axis": 1, "outputs": 3}),
    ("Split", [X], {"opset": 9, "axis": 1, "split": [1, 5], "outputs": 2}),
    ("Split", [X], {"axis": 2, "num_outputs": 3, "outputs": 3}),
    ("Concat", [X, X[:, :0], X[:, :2]], {"axis": -3, "fed": 2}),
    ("Expand", [X[:, :1], ints(3, 1, 7, 1, 1)], {}),
    ("Pad", [X], {"opset": 9, "pads": [0, 0, 1, 2, 0, 1, 3, 0], "value": 1.5}),
    ("Pad", [X, ints(0, -2, 1, 2, 0, 1, -1, 0)], {}),
    ("Pad", [X, ints(1, 2, 3, 0), None, ints(-1, 1)], {"mode": "reflect"}),
    ("Pad", [X, ints(1, 0, 2, 3, 0, 0, 4, 1)], {"mode": "edge"}),
    ("Pad", [X, ints(0, 0, 2, 3, 0, 0, 4, 1)], {"mode": "wrap"}),
    ("Clip", [X], {"opset": 9, "min": -0.5}),
    ("Clip", [X], {"opset": 9, "min": 0.0, "max": 6.0}),
    ("Clip", [X, None, np.float32(0.5)], {}),
    ("Clip", [X, np.float32(1), np.float32(-1)], {"fed": 3}),
    ("Dropout", [X], {"opset": 9, "ratio": 0.5}),
    ("DepthToSpace", [normal(1, 8, 3, 2)], {"blocksize": 2, "mode": "CRD"}),
    ("DepthToSpace", [normal(1, 8, 3, 2)], {"blocksize": 2, "opset": 9}),
    ("SpaceToDepth", [normal(1, 3, 4, 6)], {"blocksize": 2}),
    ("Gemm", [normal(5, 3), normal(4, 5), normal(3, 1)], {"transA": 1, "transB": 1, "beta": 0.5}),
    ("Gemm", [normal(3, 5), normal(5, 4), None], {"alpha": 2.0}),
    ("MatMul", [normal(5), normal(2, 5, 3)], {}),
    ("MatMul", [X, normal(6, 4, 3)], {"fed": 2}),
    ("MatMul", [X, normal(4)], {}),
    ("BatchNormalization", [X, *CHANNELS, CHANNELS[0] ** 2], {"opset": 9, "epsilon": 0.1}),
    ("BatchNormalization", [X[..., 0, 0], *CHANNELS, CHANNELS[0] ** 2], {"fed": 5}),
    ("InstanceNormalization", [X, *CHANNELS[:2]], {}),
    ("GroupNormalization", [X, *CHANNELS[:2]], {"num_groups": 3, "opset": 21}),
    ("LayerNormalization", [X, normal(5, 4), None], {"axis": -2}),
    ("LpNormalization", [X * (X > 1)], {"axis": 1}),
    ("LRN", [X], {"size": 3, "alpha": 0.5}),
    ("GroupNormalization", [X, normal(3), -normal(3)], {"num_groups": 3, "opset": 18}),
    ("MaxPool", [X], {"kernel_shape": [6, 2], "strides": [2, 2]}),
    ("AveragePool", [X], {"kernel_shape": [2, 7], "strides": [2, 7], "count_include_pad": 1}),
    ("CumSum", [abs(normal(3000)).astype(np.float16), np.int64(0)], {}),
    ("Softmax", [X[:0]], {}),
    (
        "QuantizeLinear",
        [np.float32([[3e9, -np.inf, 0.25, 0.75]] * 2), np.float32([0.5, 0.1]), np.int16([3, -7])],
        {"opset": 21, "axis": 0, "dtype": np.int16},
    ),
    ("GlobalMaxPool", [X], {}),
    ("GlobalLpPool", [X], {"p": 3}),
    ("ReduceMean", [X], {"opset": 11, "axes": [-1, 1], "keepdims": 0}),
    ("ReduceSum", [X, ints()], {"noop_with_empty_axes": 1}),
    ("ReduceSum", [(9 * X).astype(np.int32)], {}),
    ("ReduceMax", [X], {"opset": 13, "axes": [1]}),
    ("Div", [(9 * X).astype(np.int32), np.int32([-3, 2, 5, -1])], {}),
    ("Pow", [abs(X), np.float32(0.3)], {}),
    ("Pow", [X, np.int64(3)], {}),
    ("PRelu", [X, normal(6, 1, 1)], {}),
    ("LeakyRelu", [X], {"alpha": -0.3}),
    ("HardSigmoid", [3 * X], {"alpha": 0.3, "beta": 0.4}),
    *((kind, [20 * X], {"opset": 22}) for kind in ("Erf", "Softplus", "Mish", "Elu", "Selu")),
    ("Gather", [X, np.int64(-1)], {"axis": 2}),
    ("Gather", [X, ints(-1, 0, 2)], {"axis": 1, "fed": 2}),
    ("GatherND", [X, ints([1, -2], [0, 3])], {"fed": 2}),
    ("ScatterND", [X, ints([1, 2], [0, 3]), normal(2, 5, 4)], {"fed": 3}),
]


@pytest.mark.parametrize(("kind", "operands", "attributes"), NODES, ids=[x[0] for x in NODES])
def test_a_node(kind, operands, attributes):
    check(*one_node(kind, *operands, **attributes))


def test_small_results_keep_their_digits():
    x = np.float32([1e-30, -1e-5, 0.01, -0.4, -30])
    for kind, values in ("Erf", x), ("Softplus", -80 * abs(x) ** 0.01):
        for value in values:
            check(*one_node(kind, np.float32([value])), tolerance=1e-6)


def test_an_attribute_that_we_do_not_take_goes_to_the_reference():
    check(*one_node("CumSum", X, np.int64(1), reverse=1), interpreted=["CumSum"])
    roi, mode = np.float32([0, 0, 0.2, 0.1, 1, 1, 0.9, 0.7]), "tf_crop_and_resize"
    model = one_node("Resize", X, roi, None, ints(2, 6, 3, 3), coordinate_transformation_mode=mode)
    check(*model, interpreted=["Resize"])


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    cases = [(X, 2 * normal(2, 7, 9, 2)), (normal(1, 2, 3, 4, 5), 2 * normal(1, 4, 3, 6, 3))]
    for x, grid in cases[: 1 if mode == "cubic" else 2]:
        check(*one_node("GridSample", x, grid, opset=20, **attributes), interpreted=["GridSample"])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [0, 3, 40])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_top_k_breaks_ties_by_position(largest, k, dtype):
    x = (2 * normal(2, 40, 3)).round().astype(dtype)
    model, feed = one_node("TopK", x, ints(k), axis=1, largest=largest, outputs=2)
    model.graph.output[1].type.tensor_type.elem_type = TensorProto.INT64
    check(model, feed, interpreted=["TopK"])


def test_stft_of_a_signal_without_its_last_axis():
    check(*one_node("STFT", normal(2, 64), np.int64(8), abs(normal(16))), interpreted=["STFT"])


@pytest.mark.parametrize(
    ("kind", "direction"), [*product(["LSTM", "GRU"], ["forward", "reverse", "bidirectional"])]
)
def test_recurrent_ops_heed_the_lengths_of_their_sequences(kind, direction):
    ways, gates = 1 + (direction == "bidirectional"), 3 * (4 if kind == "LSTM" else 3)
    weights = normal(ways, gates, 2), normal(ways, gates, 3), None
    operands = normal(5, 4, 2), *weights, np.int32([5, 2, 3, 2]), normal(ways, 4, 3)
    attributes = {"hidden_size": 3, "direction": direction, "outputs": 2}
    check(*one_node(kind, *operands, **attributes), interpreted=[kind])
