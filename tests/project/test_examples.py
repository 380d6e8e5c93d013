"""The examples that need no download, run as a user runs them."""

import re
from pathlib import Path

import numpy as np
import zarr
from fresh_python import run_python
from numpy.testing import assert_allclose
from scipy import ndimage

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_demo_learns_the_digits(tmp_path):
    output = run_python(EXAMPLES / "digits.py", cwd=tmp_path)
    assert float(re.search(r"Accuracy ([\d.]+)%", output)[1]) >= 97
    assert (tmp_path / "build" / "digits.png").read_bytes().startswith(b"\x89PNG")


def test_the_residual_network_learns_the_digits(tmp_path):
    output = run_python(EXAMPLES / "residual_digits.py", "--epochs", "6", cwd=tmp_path)
    assert float(re.search(r"Accuracy ([\d.]+)%", output)[1]) >= 97


def test_a_zarr_volume_is_blurred_as_scipy_would(tmp_path):
    volume = np.random.default_rng(0).integers(0, 4096, (20, 30, 25), np.uint16)
    source, target = str(tmp_path / "in.zarr"), str(tmp_path / "out.zarr")
    zarr.open(source, mode="w", shape=volume.shape, chunks=(8, 16, 16), dtype="u2")[...] = volume
    output = run_python(EXAMPLES / "zarr_volume.py", source, target, "--sigma", "1")
    assert "100% Completed" in output
    expected = ndimage.gaussian_filter(volume.astype(float), 1, mode="nearest", radius=3)
    assert_allclose(zarr.open(target, mode="r")[...], expected, rtol=1e-4)


def test_deblurring_brings_the_picture_closer(tmp_path):
    output = run_python(EXAMPLES / "deblur.py", "--steps", "20", cwd=tmp_path)
    before, after = map(float, re.findall(r"([\d.]+) dB", output))
    assert after > before + 2
    assert "with scipy.signal" in output and "with pyconvops.signal" in output
    assert (tmp_path / "build" / "deblur_after.png").read_bytes().startswith(b"\x89PNG")
