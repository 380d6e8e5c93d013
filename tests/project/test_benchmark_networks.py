"""The sides of the network benchmarks compute the same, here on small images."""

import pytest

from benchmarks import architectures
from benchmarks.comparison import check_agreement
from benchmarks.networks import inference, training_step


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "squeezenet", "unet"])
def test_inference_agrees_with_onnx_runtime(name):
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    ours, _, theirs = inference(getattr(architectures, name), (2, 3, 40, 48))
    check_agreement(name, ours(), theirs())


def test_a_training_step_agrees_with_pytorch():
    pytest.importorskip("torch")
    ours, _, theirs = training_step(architectures.unet, (2, 3, 16, 12))
    check_agreement("U-Net", ours(), theirs())
