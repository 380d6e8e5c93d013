"""The session as a user meets it: sources, feeds, results, errors and the command line."""

import numpy as np
import onnx
import pytest
from fresh_python import run_code, run_python
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper
from onnx_graphs import assert_same, check, model_of, normal, on_onnx_runtime, one_node

import pyconvops as co
from pyconvops.onnx import InferenceSession

X, W, B = normal(1, 3, 6, 6), normal(4, 3, 3, 3), normal(4)
TEXT = """(float[batch, 3, ?, 6] x) => (float[batch, 4, ?, 4] y, float[batch, 4, ?, 4] sums) {
    sums = Conv(x, w, b) y = Relu(sums) }"""


@pytest.fixture
def model():
    return model_of(TEXT, w=W, b=B)


@pytest.fixture
def path(model, tmp_path):
    onnx.save(model, path := tmp_path / "modèle 1.onnx")
    return path


def assert_runs(source):
    y, sums = InferenceSession(source).run(None, {"x": X})
    assert_same([y, sums], [co.conv(X, W, B, activation="relu"), co.conv(X, W, B)])


def test_every_kind_of_source(model, path):
    before = model.SerializeToString()
    for source in path, str(path), before, model:
        assert_runs(source)
    assert_runs(path.rename(path.with_suffix(".json")))
    assert model.SerializeToString() == before
    InferenceSession(model, sess_options=object(), providers=["CUDAExecutionProvider"])


def test_inputs_and_outputs_are_described_as_onnx_runtime_does(model):
    model.graph.input.append(helper.make_tensor_sequence_value_info("many", 7, None))
    model.graph.input.append(helper.make_tensor_value_info("odd", 11, [-1, 0]))
    model.graph.input.append(helper.make_tensor_value_info("w", 1, W.shape))
    ours, theirs = InferenceSession(model), on_onnx_runtime(model)
    for method in "get_inputs", "get_outputs":
        described = [
            [(x.name, x.shape, x.type) for x in getattr(side, method)()] for side in (ours, theirs)
        ]
        assert described[0] == described[1]


def test_outputs_by_name(model):
    session = InferenceSession(model)
    y, sums = session.run([], {"x": X})
    assert_same(session.run(["sums", "y"], input_feed={"x": X}), [sums, y], 0)
    once, again = session.run(("sums", "sums"), {"x": X})
    assert_same([once, again], [sums, sums], 0)
    assert not np.shares_memory(once, again)


def test_results_share_memory_with_nothing():
    text = """(float[4] x) => (float[4] x, float[4] b, float[2, 2] view, int64[1] s, float[4] r) {
        view = Reshape(x, square) s = Shape(x) r = Relu(x) }"""
    session, x = InferenceSession(model_of(text, b=B, square=[2, 2])), normal(4) + 1
    first = session.run(None, {"x": x})
    kept = [result.copy() for result in first]
    for result in first:
        result[...] = 0
    assert_same(session.run(None, {"x": x}), kept, 0)


def test_feeds_as_users_have_them(model):
    session = InferenceSession(model)
    expected = session.run(None, {"x": X})
    unaligned = np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    last = np.moveaxis(np.moveaxis(X, 1, -1).copy(), -1, 1)
    sliced = np.repeat(X, 2, -1)[..., ::2]
    for x in X.tolist(), X.astype(">f4"), np.asfortranarray(X), unaligned, last, sliced:
        assert_same(session.run(None, {"x": x}), expected)
    assert session.run(None, {"x": X[:0]})[0].shape == (0, 4, 4, 4)


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (None, {"X": X}, ValueError, r"no input 'X'; it takes \['x'\]"),
        (None, {}, ValueError, r"lacks the inputs \['x'\]"),
        (None, {"x": X, "w": W}, ValueError, "no input 'w'"),
        (None, X, TypeError, "input_feed must be a dict"),
        (None, {"x": None}, TypeError, "input 'x' must be an array"),
        (None, {"x": X.astype(float)}, TypeError, "'x' has dtype float64, but .* takes float32"),
        (None, {"x": X[0]}, co.ShapeError, r"shape \(3, 6, 6\), but .* \['batch', 3, None, 6\]"),
        (None, {"x": X[:, :2]}, co.ShapeError, r"'x' has shape \(1, 2, 6, 6\)"),
        (None, {"x": X[:, :, :2]}, co.ShapeError, "the Conv node 'sums' cannot run: the output"),
        (["z"], {"x": X}, ValueError, "no output 'z'"),
        ("y", {"x": X}, TypeError, "output_names must be None or a list"),
    ],
)
def test_a_wrong_call(model, names, feed, error, message):
    session = InferenceSession(model)
    session.run(None, {"x": X})
    with pytest.raises(error, match=message):
        session.run(names, feed)
    assert len(session.run(None, {"x": X})) == 2


def test_an_initializer_that_is_also_an_input_is_its_default(model):
    model.graph.input.append(helper.make_tensor_value_info("w", 1, W.shape))
    ours, theirs = InferenceSession(model), on_onnx_runtime(model)
    for feed in {"x": X}, {"x": X, "w": -W}, {"w": 2 * W, "x": X}, {"x": X}:
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_graphs_as_tools_write_them(model):
    """Weights in Constant nodes or sparse, nodes out of order, stale shapes and no name."""
    graph = model.graph
    graph.node.append(helper.make_node("Constant", [], ["w"], value=graph.initializer[0]))
    del graph.initializer[:]
    places = numpy_helper.from_array(np.arange(4))
    graph.sparse_initializer.append(
        helper.make_sparse_tensor(numpy_helper.from_array(B, "b"), places, [4])
    )
    graph.node.reverse()
    graph.value_info.append(helper.make_tensor_value_info("sums", 1, [7]))
    graph.name, model.opset_import[0].domain = "", "ai.onnx"
    assert_runs(model)


def test_local_functions_are_compiled_too():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17, "own": 1]>
        graph (float[3] x) => (float[3] y) { y = own.Twice <slope = 0.5> (x) }
        <domain: "own", opset_import: ["": 17]>
        Twice <slope> (a) => (b) { r = LeakyRelu <alpha: float = @slope> (a) b = Add(r, r) }""")
    check(model, {"x": normal(3)})


def test_ops_that_nothing_runs_are_all_named_on_loading():
    text = """(float[3] x, bool flag) => (float[3] y) {
        a = com.microsoft.QLinearAdd(x, x) b = com.microsoft.Gelu(a)
        c = LSTM <clip = 1.0> (b, b, b)
        y = If(flag) <
            then_branch = t () => (float[3] d) { d = com.microsoft.BiasGelu(b, b) },
            else_branch = e () => (float[3] f) { f = Relu(b) }> }"""
    names = "LSTM with clip, com.microsoft.BiasGelu, com.microsoft.Gelu, com.microsoft.QLinearAdd"
    with pytest.raises(NotImplementedError, match=names):
        InferenceSession(model_of(text))
    with pytest.raises(NotImplementedError, match="opset 999"):
        InferenceSession(model_of(TEXT, 999, w=W, b=B))


def with_external_data(model, folder, location="weights.bin", has_lengths=True):
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    for tensor in model.graph.initializer:
        entries = {x.key: x.value for x in tensor.external_data} | {"location": location}
        del tensor.external_data[:]
        for key, value in entries.items():
            if has_lengths or key != "length":
                tensor.external_data.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("has_lengths", [True, False])
def test_external_data(model, tmp_path, monkeypatch, has_lengths):
    path = with_external_data(model, tmp_path, has_lengths=has_lengths)
    assert_runs(path)
    monkeypatch.chdir(tmp_path)
    assert_runs(path.name)
    with pytest.raises(ValueError, match="must be given by its path"):
        InferenceSession(path.read_bytes())
    data = tmp_path / "weights.bin"
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"'b' has its data in 'weights\.bin'.*exceeds"):
        InferenceSession(path)
    data.unlink()
    with pytest.raises(FileNotFoundError, match=r"'w' has its data in 'weights\.bin'"):
        InferenceSession(path)


@pytest.mark.parametrize("location", ["../weights.bin", "{outside}/weights.bin", "link.bin"])
def test_external_data_is_read_only_from_inside_the_folder(model, tmp_path, location):
    (folder := tmp_path / "inside").mkdir()
    path = with_external_data(model, folder, location.format(outside=tmp_path))
    (folder / "link.bin").symlink_to((folder / "weights.bin").rename(tmp_path / "weights.bin"))
    with pytest.raises(ValueError, match="cannot be read from"):
        InferenceSession(path)


def test_an_onnx_that_converts_wrongly_is_refused():
    code = """
        import onnx
        onnx.__version__ = "1.23.2"
        try:
            import pyconvops.onnx
        except ImportError as error:
            print(error)
    """
    assert "needs onnx 1.24.0 or later, not 1.23.2" in run_code(code)


def test_cut_and_foreign_files(path):
    whole = path.read_bytes()
    np.savez(archive := path.with_suffix(".npz"), w=W)
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
    foreign = [archive.read_bytes(), pointer, b"<!DOCTYPE html>", bytes(99), W.tobytes()]
    # Without its last entry, which names another domain, the file is still whole.
    for data in *foreign, *(whole[:length] for length in range(0, len(whole) - 19, 7)):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"cannot load .*modèle 1\.onnx as ONNX: "):
            InferenceSession(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        InferenceSession(path.with_name("absent.onnx"))
    with pytest.raises(TypeError, match="path_or_bytes must be"):
        InferenceSession(None)


@pytest.mark.parametrize("trials", [300, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_damaged_file_gives_an_error_or_a_result_and_never_a_crash(trials):
    code = f"""
        from onnx_graphs import ints, model_of, normal
        from process_memory import MB, capped
        from pyconvops.onnx import InferenceSession

        text = '''(float[1, 2, 6, 6] x) => (float[1, 8] y) {{
            c = Conv <pads = [1, 1, 1, 1], strides = [1, 1], group = 1> (x, w)
            q = QuantizeLinear(c, step) d = DequantizeLinear(q, step)
            p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
            u = Resize <mode = "linear"> (p, scales) t = Transpose <perm = [0, 1, 3, 2]> (u)
            a = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 1]> (t) m = ReduceMean <axes = [2]> (a)
            r = Reshape(m, shape) s = Softmax <axis = 1> (r) y = Concat <axis = 1> (s, r) }}'''
        weights = dict(w=normal(2, 2, 1, 1), scales=np.float32([1, 1, 2, 2]), shape=ints(1, -1))
        whole = model_of(text, 10, step=np.float32(0.1), **weights).SerializeToString()
        rng, results, x = np.random.default_rng(0), 0, normal(1, 2, 6, 6)
        InferenceSession(whole).run(None, dict(x=x))
        for _ in range({trials}):
            data = bytearray(whole)
            data[rng.integers(len(data))] = rng.choice([0, 1, 2, 3, 7, 255, rng.integers(256)])
            try:
                with capped(1000 * MB):
                    results += len(InferenceSession(data).run(None, dict(x=x)))
            except (MemoryError, NotImplementedError, TypeError, ValueError):
                pass
        print(results)
    """
    assert 0 < int(run_code(code)) < trials / 2


def test_strings_and_sequences_pass_through_the_reference():
    words = np.array(["a", "bb"], object)
    (same,) = InferenceSession(one_node("Equal", words, words, dtype=bool)[0]).run(
        None, {"x0": ["a", "b"]}
    )
    assert_array_equal(same, [True, False])
    text = (
        "(seq(float[2]) xs) => (float[4] y) { c = ConcatFromSequence <axis = 0> (xs) y = Relu(c) }"
    )
    check(model_of(text), {"xs": [normal(2), -normal(2)]}, interpreted=["ConcatFromSequence"])


def test_the_command_says_what_runs_where(tmp_path):
    text = "(float[N, 3, H, W] x) => (float[] y) { c = Conv(x, w) r = Relu(c) y = Atan(r) }"
    onnx.save(model_of(text, w=W), path := tmp_path / "model.onnx")
    output = run_python("-m", "pyconvops.onnx", path, "--shape", "x=1,3,20,20")
    for part in (
        "compiled:    1 Conv, 1 Relu",
        "interpreted: 1 Atan",
        "1  conv+relu",
        "A call takes",
    ):
        assert part in output
    failed = run_python("-m", "pyconvops.onnx", path, check=False)
    assert failed.returncode == 1 and "--shape x=1,3,224,224" in failed.stderr
    assert "Traceback" not in failed.stderr
