"""Several nodes together: what is fused and folded, shapes that vary, and control flow."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fresh_python import run_code
from onnx_graphs import assert_same, check, ints, model_of, normal, on_onnx_runtime
from process_memory import MB, needs_linux

from pyconvops.graph import _programs
from pyconvops.onnx import InferenceSession

X, W = normal(1, 16, 9, 8), normal(16, 16, 3, 3) / 12
NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "root": 2**0.5, "three": 3, "six": 6}
NUMBERS = {name: np.float32(value) for name, value in NUMBERS.items()}


def after_conv(nodes, **weights):
    text = (
        f"(float[N, 16, H, W] x) => (float[] y) {{ c = Conv <pads = [1, 1, 1, 1]> (x, w) {nodes} }}"
    )
    return model_of(text, w=W, **NUMBERS, **weights)


@pytest.mark.parametrize(
    ("activation", "nodes"),
    [
        ("silu", "s = Sigmoid(c) y = Mul(c, s)"),
        ("relu6", "y = Clip(c, zero, six)"),
        ("hardswish", "s = HardSigmoid <alpha = 0.16666667> (c) y = Mul(c, s)"),
        ("hardswish", "a = Add(c, three) b = Clip(a, zero, six) m = Mul(c, b) y = Div(m, six)"),
        ("hardsigmoid", "y = HardSigmoid(c)"),
        ("gelu", "d = Div(c, root) e = Erf(d) a = Add(e, one) m = Mul(c, a) y = Mul(m, half)"),
        ("gelu", "h = Mul(c, half) d = Div(c, root) e = Erf(d) a = Add(e, one) y = Mul(h, a)"),
        ("add+relu", "n = BatchNormalization(c, v, v, v, v) a = Add(n, x) y = Relu(a)"),
    ],
)
def test_what_exporters_write_out_joins_the_layer(activation, nodes):
    steps = check(after_conv(nodes, v=abs(normal(16))), {"x": X})
    assert [name for name in steps if name != "reorder"] == [f"conv+{activation}"]


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
@pytest.mark.parametrize("own", [0, 1])
def test_a_layer_takes_over_the_padding_before_it(mode, own):
    text = f"""(float[1, 16, 9, 8] x) => (float[] y) {{
        p = Pad <mode = "{mode}"> (x, pads)
        y = Conv <pads = [{own}, 0, 0, 0]> (p, w) }}"""
    steps = check(model_of(text, w=W, pads=ints(0, 0, 0, 1, 0, 0, 2, 1)), {"x": X})
    assert ("pad" in steps) == (own == 1 and mode != "constant")


def test_shape_arithmetic_folds_away():
    nodes = """s = Shape(c) n = Gather(s, first) u = Unsqueeze(n, axes)
        target = Concat <axis = 0> (u, rest) r = Reshape(c, target) y = Relu(r)"""
    model = after_conv(nodes, first=np.int64(0), axes=ints(0), rest=ints(16, -1))
    assert set(check(model, {"x": X})) <= {"conv", "relu", "reorder", "contiguous"}


ATTENTION = """(float[N, 16, T] x) => (float[] y) {
    s = Shape(x) length = Gather(s, two) r = Range(start, length, step)
    places = Cast <to = 1> (r) c = Conv <pads = [1, 1]> (x, w) q = Add(c, places)
    t = Transpose <perm = [0, 2, 1]> (q) scores = MatMul(t, x)
    a = Softmax(scores) m = MatMul(x, a) zeros = ConstantOfShape(s) y = Add(m, zeros) }"""


def test_new_sizes_follow_the_first_and_get_results_of_their_own(monkeypatch):
    optimized, optimize = [], _programs.optimize
    monkeypatch.setattr(_programs, "optimize", lambda *x: optimized.append(x) or optimize(*x))
    numbers = {"two": np.int64(2), "start": np.int64(0), "step": np.int64(1)}
    model = model_of(ATTENTION, w=W[..., 0], **numbers)
    ours, theirs = InferenceSession(model), on_onnx_runtime(model)

    def compare(batch, length):
        feed = {"x": normal(batch, 16, length) / 10}
        assert_same(ours.run(None, feed), theirs.run(None, feed), 1e-4)

    for length in 20, 21, 30, 20:
        compare(1, length)
    assert len(optimized) == 1
    for batch, length in (2, 20), (1, 16), (1, 1), (1, 90), (3, 17):
        compare(batch, length)


def test_a_number_that_became_a_bias_is_not_kept_for_other_channels():
    text = """(float[1, 16, 9, 8] x, float[C, 16, 3, 3] w) => (float[] y) {
        c = Conv(x, w) y = Add(c, one) }"""
    model = model_of(text, **NUMBERS)
    ours, theirs = InferenceSession(model), on_onnx_runtime(model)
    for channels in 10, 15, 12:
        feed = {"x": X, "w": W[:channels]}
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_shapes_that_depend_on_the_data():
    text = """(float[N] x, int64[1] count) => (float[] y, float[] first) {
        positive = Greater(x, zero) places = NonZero(positive) t = Transpose(places)
        picked = GatherND(x, t) y = Exp(picked)
        start = Sub(count, count) first = Slice(y, start, count) }"""
    model = model_of(text, **NUMBERS)
    ours, theirs = InferenceSession(model), on_onnx_runtime(model)
    count = ints(0)
    for x, count[0] in [(normal(9), 2), (-normal(9), 2), (normal(9), 3), (-abs(normal(9)), 1)] * 2:
        feed = {"x": x, "count": count}
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_a_rare_op_runs_between_compiled_stretches():
    steps = check(after_conv("a = Atan(c) y = Conv(a, w)"), {"x": X}, interpreted=["Atan"])
    assert steps.count("conv") == 2


def test_random_ops_are_neither_folded_nor_merged():
    text = """() => (float[50] y) {
        a = RandomNormal <shape = [50]> () b = RandomNormal <shape = [50]> () y = Sub(a, b) }"""
    session = InferenceSession(model_of(text))
    first, second = (session.run(None, {})[0] for _ in range(2))
    assert first.all() and (first != second).all()


def test_a_seed_fixes_the_series_of_calls():
    model = model_of("() => (float[9] y) { y = RandomUniform <shape = [9], seed = 7.0> () }")
    one, other = (
        [s.run(None, {})[0] for _ in range(2)] for s in map(InferenceSession, [model] * 2)
    )
    assert_same(one, other, 0)
    assert (one[0] != one[1]).all()


@pytest.mark.parametrize("position", [-2, 0, 1, 2])
def test_insertion_into_a_sequence(position):
    text = """(float[2] x) => (float[6] y) {
        n = Neg(x) s = SequenceConstruct(x, n) r = Relu(x) t = SequenceInsert(s, r, at)
        y = ConcatFromSequence <axis = 0> (t) }"""
    interpreted = ["SequenceConstruct", "SequenceInsert", "ConcatFromSequence"]
    check(model_of(text, at=np.int64(position)), {"x": normal(2)}, interpreted=interpreted)


def test_a_slice_at_another_place_needs_no_other_plan(monkeypatch):
    text = """(float[50] x, int64[1] at) => (float[2] y) {
        end = Add(at, two) part = Slice(x, at, end) y = Exp(part) }"""
    session, x = InferenceSession(model_of(text, two=ints(2))), normal(50)
    session.run(None, {"x": x, "at": ints(0)})
    monkeypatch.delattr(_programs.Programs, "add")
    for at in range(1, 40):
        assert_same(session.run(None, {"x": x, "at": ints(at)}), [np.exp(x[at : at + 2])])


def test_both_branches_of_an_if_are_compiled():
    model = model_of(
        """(float[1, 16, 9, 8] x, bool flag) => (float[] y) {
        r = Relu(x)
        y = If(flag) <
            then_branch = a () => (float[] c) { c = Conv(r, w) },
            else_branch = b () => (float[] d) { d = Add(r, x) }> }""",
        w=W,
    )
    for flag in True, False:
        check(model, {"x": X, "flag": np.array(flag)}, interpreted=["If"])


@pytest.mark.parametrize("trips", [0, 1, 3])
@pytest.mark.parametrize("condition", ['""', "go"])
def test_a_loop_stacks_its_results(trips, condition):
    text = f"""(float[2, 3] x, int64 trips) => (float[] last, float[] each, int64[] counts) {{
        last, each, counts = Loop(trips, {condition}, x) <
            body = b (int64 i, bool on, float[2, 3] v)
                => (bool still, float[2, 3] next, float[2, 3] seen, int64 count) {{
                    still = Identity(on) next = Add(v, x)
                    seen = Neg(v) count = Identity(i) }}> }}"""
    feed = {"x": normal(2, 3), "trips": np.array(trips)}
    check(model_of(text, go=np.array(True)), feed, interpreted=["Loop"])


def test_threads_run_one_session_with_different_shapes():
    model = after_conv("a = Atan(c) y = Conv(a, w)")
    ours, theirs = InferenceSession(model), on_onnx_runtime(model)
    feeds = [{"x": normal(1, 16, 9, width) + i} for i in range(6) for width in (5, 30, 8, 17)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: ours.run(None, feed), feeds))
    for feed, result in zip(feeds, results, strict=True):
        assert_same(result, theirs.run(None, feed))


@needs_linux
def test_memory_follows_the_weights_and_not_the_shapes_seen():
    """Each of the two stages has 19 MB of weights, and a call takes up to 10 MB."""
    code = """
        from onnx_graphs import model_of, normal
        from process_memory import bytes_of
        from pyconvops.onnx import InferenceSession

        text = '''(float[1, 2200, W] x) => (float[] y) {
            a = Conv(x, v) n = BatchNormalization(a, s, s, s, s) r = Atan(n)
            b = Conv(r, w) y = BatchNormalization(b, s, s, s, s) }'''
        v, w, s = normal(2200, 2200, 1), -normal(2200, 2200, 1), abs(normal(2200))
        session = InferenceSession(model_of(text, v=v, w=w, s=s))
        session.run(None, {"x": normal(1, 2200, 150)})
        before = bytes_of("VmRSS")
        for width in range(10, 150, 3):
            session.run(None, {"x": normal(1, 2200, width)})
        print(bytes_of("VmRSS") - before)
    """
    assert int(run_code(code)) < 150 * MB  # A copy for each shape would take 1,800.


@needs_linux
def test_large_arrays_that_follow_from_the_shapes_are_not_kept():
    code = """
        from onnx_graphs import model_of, normal
        from process_memory import bytes_of
        from pyconvops.onnx import InferenceSession

        text = '''(float[1, 96, H, 200] x) => (float[] y) {
            s = Shape(x) p = Resize(places, "", "", s) y = Add(x, p) }'''
        session, x = InferenceSession(model_of(text, places=normal(1, 96, 9, 9))), normal(3_840_000)
        for height in range(200, 170, -1):
            session.run(None, {"x": x[: 96 * 200 * height].reshape(1, 96, height, 200)})
            before = bytes_of("VmRSS") if height == 200 else before
        print(bytes_of("VmRSS") - before)
    """
    assert int(run_code(code)) < 150 * MB  # An array for each shape would take 410.
