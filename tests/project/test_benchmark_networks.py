"""The sides of the network benchmarks compute the same, here on small images."""

from functools import partial

import pytest

from benchmarks import architectures
from benchmarks.backends import Ours
from benchmarks.comparison import check_agreement
from benchmarks.networks import FLIPPED_RELUS, inference, training_step

NETWORKS = ["resnet18", "mobilenet_v2", "squeezenet", "unet", "efficientnet_b0", "detector"]


@pytest.mark.parametrize("name", NETWORKS)
def test_inference_agrees_with_the_runtimes(name):
    for module in "onnx", "onnxruntime", "openvino":
        pytest.importorskip(module)
    ours, peers = inference(getattr(architectures, name), (2, 3, 64, 96))
    for theirs in peers.values():
        check_agreement(name, ours(), theirs())


@pytest.mark.parametrize(
    ("name", "tolerance"), [("unet", FLIPPED_RELUS / 10), ("resnet18", FLIPPED_RELUS)]
)
def test_a_training_step_agrees_with_pytorch(name, tolerance):
    pytest.importorskip("torch")
    backend = partial(Ours, batch_statistics=True)
    ours, peers = training_step(getattr(architectures, name), (2, 3, 64, 48), backend)
    for theirs in peers.values():
        check_agreement(name, ours(), theirs(), tolerance)
