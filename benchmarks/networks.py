"""Compiled networks: inference beside ONNX Runtime, and a training step beside PyTorch."""

from functools import partial

import numpy as np

from pyconvops import autograd as ag
from pyconvops import graph

from . import architectures
from .backends import Onnx, OnnxValue, Ours, Torch
from .comparison import Comparison, compare, comparison_table
from .layers import random_array
from .onnx_runtime import session_call
from .options import Options
from .timing import Call

IMAGENET = (3, 224, 224)


def onnxruntime_network(network, x: np.ndarray) -> Call:
    net = Onnx()
    y = network(net, OnnxValue("x", x.shape[1]))
    return session_call(net.nodes, net.constants, x, output=y.name)


def inference(network, shape: tuple[int, ...]) -> tuple[Call, str, Call]:
    """Both sides get the same array, in C order."""
    x = random_array(shape)
    compiled = graph.compile(lambda x: network(Ours(), x))
    return partial(compiled, x), "ONNX Runtime", onnxruntime_network(network, x)


def training_step(network, shape: tuple[int, ...]) -> tuple[Call, str, Call]:
    """The mean squared error and every parameter's gradient, from channels-last data."""
    import torch

    def channels_last(array):
        tensor = torch.from_numpy(array)
        return tensor.contiguous(memory_format=torch.channels_last) if array.ndim == 4 else tensor

    def loss(backend, x, target, *parameters):
        return ((network(backend(parameters), x) - target) ** 2).mean()

    x, target = (channels_last(random_array(shape, seed=seed)) for seed in (0, 1))
    network(first := Ours(), ag.Variable(x.numpy()))
    tensors = [channels_last(array).requires_grad_() for array in first.drawn]
    step = graph.compile(partial(loss, Ours), grad=tuple(range(2, 2 + len(tensors))))
    arrays = x.numpy(), target.numpy(), *first.drawn
    return (
        lambda: step(*arrays)[1],
        "PyTorch, channels-last",
        lambda: torch.autograd.grad(loss(Torch, x, target, *tensors), tensors),
    )


WIDE_UNET = partial(architectures.unet, widths=(32, 64, 128, 256))

# name: (what is timed, the network, the shape of its input)
ROWS = {
    "ResNet-18, batch 1": (inference, architectures.resnet18, (1, *IMAGENET)),
    "U-Net training step, 8 of 64x64": (training_step, architectures.unet, (8, 3, 64, 64)),
}
MORE_ROWS = {
    "ResNet-18, batch 8": (inference, architectures.resnet18, (8, *IMAGENET)),
    "ResNet-50, batch 1": (inference, architectures.resnet50, (1, *IMAGENET)),
    "MobileNetV2, batch 1": (inference, architectures.mobilenet_v2, (1, *IMAGENET)),
    "MobileNetV2, batch 8": (inference, architectures.mobilenet_v2, (8, *IMAGENET)),
    "SqueezeNet, batch 1": (inference, architectures.squeezenet, (1, *IMAGENET)),
    "VGG-11 convolutions, batch 1": (inference, architectures.vgg11, (1, *IMAGENET)),
    "U-Net, 256x256": (inference, architectures.unet, (1, 3, 256, 256)),
    "wide U-Net training step, 4 of 128x128": (training_step, WIDE_UNET, (4, 3, 128, 128)),
}


def _suite(rows: dict, options: Options) -> list[Comparison]:
    """A network takes as long as many layers, so it gets ten times their budget."""
    results = [
        compare(name, *sides(network, shape), budget=10 * options.budget)
        for name, (sides, network, shape) in rows.items()
        if options.wants_name(name)
    ]
    print(comparison_table(results))
    return results


networks = partial(_suite, ROWS)
more_networks = partial(_suite, MORE_ROWS)
