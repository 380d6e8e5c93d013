"""The examples that use the compiler, run as a user runs them."""

import re
from pathlib import Path

import pytest
from fresh_python import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"
data = pytest.importorskip("skimage.data")


@pytest.fixture(scope="module")
def model_folder():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")).parent
    except OSError as error:
        pytest.skip(f"the model cannot be fetched: {error}")


def top_classes(output):
    return [(int(c), float(p)) for c, p in re.findall(r"class +(\d+) +([\d.]+)", output)]


def test_resnet18_knows_the_cat(model_folder):
    output = run_python(EXAMPLES / "resnet18.py", "--plan")
    classes, probabilities = zip(*top_classes(output)[:3], strict=True)
    assert classes == (285, 281, 282)
    assert probabilities == pytest.approx((0.9706, 0.0144, 0.0061), abs=2e-4)
    assert output.count("conv+add+relu") == 8
    assert output.count("(packed)") == 21


def test_resnet18_on_a_named_photograph_and_folder(model_folder, tmp_path):
    from PIL import Image

    Image.fromarray(data.coffee()).convert("RGBA").save(tmp_path / "cup.png")
    output = run_python(EXAMPLES / "resnet18.py", tmp_path / "cup.png", "--model", model_folder)
    assert top_classes(output)[0][0] == 967  # espresso


def test_resnet18_names_what_is_missing(tmp_path):
    pytest.importorskip("safetensors")
    process = run_python(EXAMPLES / "resnet18.py", "--model", tmp_path, check=False)
    assert process.returncode == 2
    assert "model.safetensors" in process.stderr


def test_the_denoiser_learns(tmp_path):
    picture = tmp_path / "denoised.png"
    output = run_python(EXAMPLES / "unet_denoiser.py", "--steps", "120", "--picture", picture)
    before, after = map(float, re.findall(r"([\d.]+) dB", output))
    assert after > before + 3
    assert picture.stat().st_size > 100_000
