"""PyTorch's exports of the benchmark's networks, and a Piper voice, beside ONNX Runtime."""

import wave
from pathlib import Path

import numpy as np
import pytest
from fresh_python import run_python
from onnx_graphs import assert_same, normal, on_onnx_runtime, profile_of

from pyconvops.onnx import InferenceSession
from pyconvops.onnx._profile import INTERPRETED

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "run_onnx.py"
NETWORKS = ["resnet18", "resnet50", "squeezenet", "mobilenet_v2", "efficientnet_b0"]
NETWORKS += ["mobilenet_v3", "regnet_y", "detector", "unet"]


@pytest.fixture
def files():
    pytest.importorskip("torch")
    from benchmarks import onnx_files

    return onnx_files


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_in_float_and_in_eight_bits(name, files, tmp_path):
    x = normal(1, 3, 96, 96)
    path = files.exported(name, x.shape, tmp_path, varies=True)
    ours, theirs = InferenceSession(path), on_onnx_runtime(path)
    for feed in {"x": x}, {"x": normal(1, 3, 128, 96)}, {"x": normal(2, 3, 64, 96)}:
        assert_same(ours.run(None, feed), theirs.run(None, feed), 1e-4)
    assert not profile_of(ours, {"x": x}).nodes[INTERPRETED]

    (exact,), path = theirs.run(None, {"x": x}), files.quantized(path, x)
    ours, theirs = InferenceSession(path), on_onnx_runtime(path)
    (y,), (expected,) = ours.run(None, {"x": x}), theirs.run(None, {"x": x})
    # A sum that the two round apart changes how later ones round, so the noise is partly their own.
    noise = np.linalg.norm(expected - exact)
    assert np.linalg.norm(y - expected) < 1.3 * noise < 0.2 * np.linalg.norm(exact)
    assert np.linalg.norm(y - exact) < 1.2 * noise
    profile = profile_of(ours, {"x": x})
    assert not profile.nodes[INTERPRETED]
    assert not [step for step in profile.seconds if step.startswith(("conv", "deconv", "linear"))]


def test_a_piper_voice(files):
    path = files.piper_voice()
    ours, theirs = InferenceSession(path), on_onnx_runtime(path, optimized=True)
    for length in 41, 57, 11, 41:
        feed = files.piper_feed(length)
        assert_same(ours.run(None, feed), theirs.run(None, feed), 2e-3)
    assert set(profile_of(ours, feed).nodes[INTERPRETED]) == {
        "NonZero",
        "RandomNormalLike",
        "Range",
    }


def test_the_example_speaks_and_runs_a_named_model(files, tmp_path):
    run_python(EXAMPLE, cwd=tmp_path)
    with wave.open(str(tmp_path / "build" / "speech.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        assert 1 < len(samples) / file.getframerate() < 10 and samples.std() > 500
    path = files.exported("squeezenet", (1, 3, 64, 64), tmp_path)
    np.save(tmp_path / "x.npy", x := normal(1, 3, 64, 64))
    run_python(EXAMPLE, path, "--input", "x=x.npy", cwd=tmp_path)
    with np.load(tmp_path / "build" / "outputs.npz") as saved:
        assert_same([saved["y"]], on_onnx_runtime(path).run(None, {"x": x}))
