"""QDQ models and the integer ops run on the eight-bit layers, and round where ONNX says."""

import numpy as np
import pytest
from onnx_graphs import check, ints, model_of, normal, one_node

import pyconvops as co

X = 2 * normal(1, 16, 9, 8)
TYPES = [np.uint8, np.int8]


def any_bytes(dtype, *shape):
    """int8 gets seven bits, with which ONNX Runtime's sums cannot saturate."""
    bounds = (-64, 64) if dtype == np.int8 else (0, 256)
    return np.random.default_rng(shape).integers(*bounds, shape).astype(dtype)


def qdq(nodes, dtype, w=None, axis=0, **others):
    """`d` is the data and `w` the weights, both dequantized. The nodes make `r` of them."""
    weights = co.quantize(normal(16, 16, 3, 3) / 12 if w is None else w, axis=axis)
    zero = dtype(120 if dtype == np.uint8 else -8)
    text = f"""(float[] x) => ({np.dtype(dtype)}[] y) {{
        w = DequantizeLinear <axis = {axis}> (values, scales)
        q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
        {nodes}
        y = QuantizeLinear(r, wide, zero) }}"""
    numbers = {"step": np.float32(0.05), "wide": np.float32(0.0713), "zero": zero}
    return model_of(text, values=weights.values, scales=weights.scale, **numbers, **others)


def again(name, scale="wide"):
    """`name` goes through eight bits, and comes out with a 2 behind it."""
    return f"""{name}1 = QuantizeLinear({name}, {scale}, zero)
        {name}2 = DequantizeLinear({name}1, {scale}, zero)"""


CONV = "c = Conv <pads = [1, 1, 1, 1]> (d, w)"
CASES = {
    "bias": (
        "b = DequantizeLinear(sums, tiny) c = Conv(d, w, b) r = Relu(c)",
        ["int8_conv+relu"],
    ),
    "residual": (f"{CONV} a = Add(c, d) r = Relu(a)", ["int8_conv+add+relu"]),
    "rounded residual": (
        f"{CONV} {again('c')} r = Add(c2, d)",
        ["int8_conv", "dequantize+dequantize+add+quantize"],
    ),
    "silu": (
        f"{CONV} {again('c')} s = Sigmoid(c2) {again('s', 'step')} r = Mul(c2, s2)",
        ["int8_conv", "look_up"],
    ),
    "pool": (
        f"{CONV} {again('c')} r = MaxPool <kernel_shape = [2, 2]> (c2)",
        ["int8_conv", "max_pool"],
    ),
    "concat": (
        f"{CONV} {again('c')} r = Concat <axis = 1> (c2, d)",
        ["int8_conv", "look_up", "concatenate"],
    ),
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("case", CASES)
def test_data_stays_in_eight_bits(case, dtype):
    nodes, expected = CASES[case]
    model = qdq(nodes, dtype, sums=np.arange(16, dtype=np.int32) * 99, tiny=np.float32(1e-3))
    steps = check(model, {"x": X}, tolerance=1)
    assert sorted(set(steps) - {"reorder", "quantize"}) == sorted(expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("nodes", "w", "axis", "layer"),
    [
        ("r = ConvTranspose <strides = [2, 2]> (d, w)", normal(16, 4, 2, 2) / 4, 1, "int8_deconv"),
        ("m = MatMul(d, w) r = Add(m, b)", normal(8, 5) / 3, 1, "int8_linear"),
        ("t = Transpose(w) r = MatMul(d, t)", normal(5, 8) / 3, 0, "int8_linear"),
        ("f = Flatten(d) r = Gemm <transB = 1> (f, w, b)", normal(5, 1152) / 40, 0, "int8_linear"),
        ("r = Conv(d, w)", normal(4, 16, 1, 1) / 4, 1, "conv"),  # scales along the inputs
        ("r = Conv(x, w)", normal(4, 16, 1, 1) / 4, 0, "conv"),  # only the weights have eight bits
    ],
)
def test_other_layers(nodes, w, axis, layer, dtype):
    steps = check(qdq(nodes, dtype, w, axis, b=normal(5)), {"x": X}, tolerance=1)
    assert layer in steps and "add" not in steps


@pytest.mark.parametrize("dtype", TYPES)
def test_a_chain_rounds_ties_to_even_and_saturates(dtype):
    x = np.float32([*np.arange(-300, 300) * 0.025, np.inf, -np.inf, 1e30])
    check(qdq(f"a = Add(d, x) {again('a', 'step')} r = Sub(a2, d)", dtype), {"x": x}, tolerance=0)


@pytest.mark.parametrize("fed", [1, 9])
@pytest.mark.parametrize("w_type", TYPES)
def test_the_qlinear_and_integer_ops(w_type, fed):
    x, w, zero = any_bytes(np.uint8, 2, 6, 7, 5), any_bytes(w_type, 4, 6, 3, 3), np.uint8(131)
    w_zero, scales = w_type(3), np.float32([1, 2, 3, 4]) / 1000
    steps, result = (np.float32(0.1), zero), (np.float32(0.5), np.uint8(100))
    bias, matrix = ints(900, -4000, 0, 77).astype(np.int32), w.reshape(-1, 4)[:5]
    for kind, operands, options in [
        ("QLinearConv", (x, *steps, w, scales, w_zero, *result, bias), {"pads": [1, 0, 2, 1]}),
        ("QLinearMatMul", (x, *steps, matrix, scales[0], w_zero, *result), {}),
        ("ConvInteger", (x, w, zero, w_zero), {"strides": [2, 1], "dtype": np.int32}),
        ("ConvInteger", (x, w, None, w_zero), {"dtype": np.int32}),
        ("MatMulInteger", (x, matrix, zero), {"dtype": np.int32}),
    ]:
        model, feed = one_node(kind, *operands, fed=fed, opset=13, **options)
        names = check(model, feed, tolerance=int(kind.startswith("Q")))
        assert any(name.startswith("int8_") for name in names)


@pytest.mark.parametrize("x", [X, abs(X), -abs(X), 0 * X])
def test_dynamic_quantization(x):
    text = """(float[] x) => (float[] y, uint8[] q, float scale, uint8 zero) {
        q, scale, zero = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, zero)
        f = Cast <to = 1> (sums) y = Mul(f, scale) }"""
    assert "int8_linear" in check(model_of(text, w=any_bytes(np.int8, 8, 3)), {"x": x})
