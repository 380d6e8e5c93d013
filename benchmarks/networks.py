"""Compiled networks: inference beside ONNX Runtime and OpenVINO, and training beside PyTorch."""

from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

from pyconvops import autograd as ag
from pyconvops import graph

from . import architectures
from .backends import Onnx, OnnxValue, Ours, Torch
from .comparison import Comparison, check_agreement, compare_with_fastest, comparison_table
from .layers import random_array
from .options import Options
from .runtimes import RUNTIMES, Model, on_onnx_runtime, onnx_file
from .timing import Call, wait_until_idle, wall_time

IMAGENET = (3, 224, 224)
# A network takes as long as many layers, so it gets this many times their budget.
BUDGETS = 10
# With so many, each side is likely to meet a quiet spell of the machine.
TURNS = 12

Sides = tuple[Call, dict[str, Call]]


def as_onnx(network, shape: tuple) -> bytes:
    net = Onnx()
    y = network(net, OnnxValue("x", shape[1]))
    return onnx_file(net.nodes, net.constants, shape, y.name)


def drawn_weights(network, shape: tuple[int, ...]) -> list[np.ndarray]:
    network(net := Ours(), ag.Variable(random_array(shape)))
    return net.drawn


def compiled(network, shape: tuple[int, ...]) -> Model:
    weights = drawn_weights(network, shape)
    return graph.compile(lambda x: network(Ours(weights), x))


def inference(network, shape: tuple[int, ...]) -> Sides:
    """All sides get the same array, in C order."""
    x, file = random_array(shape), as_onnx(network, shape)
    peers = {name: partial(load(file), x) for name, load in RUNTIMES.items()}
    return partial(compiled(network, shape), x), peers


def training_step(network, shape: tuple[int, ...], backend=Ours) -> Sides:
    """The mean squared error, and every parameter's gradient. We get channels-last data."""
    import torch

    def loss(backend, x, target, parameters):
        return ((network(backend(parameters), x) - target) ** 2).mean()

    x = random_array(shape, order="last")
    y = network(first := backend(), ag.Variable(x))
    target = random_array(y.shape, order="last", seed=1)

    def torch_step(memory_format) -> Call:
        def tensor(array):
            return torch.tensor(array).contiguous(
                memory_format=memory_format if array.ndim == 4 else torch.contiguous_format
            )

        data, weights = (
            (tensor(x), tensor(target)),
            [tensor(w).requires_grad_() for w in first.drawn],
        )
        return lambda: torch.autograd.grad(loss(Torch, *data, weights), weights)

    step = graph.compile(partial(loss, backend), grad=(2,))
    peers = {
        "PyTorch, C order": torch_step(torch.contiguous_format),
        "PyTorch, channels-last": torch_step(torch.channels_last),
    }
    return lambda: step(x, target, tuple(first.drawn))[1][0], peers


def least_times(sides: Callable[..., Sides], *arguments, tolerance=None, **options):
    def measure(name: str, budget: float) -> Comparison:
        ours, peers = sides(*arguments, **options)
        return compare_with_fastest(
            name, ours, peers, budget=budget, tolerance=tolerance, turns=TURNS
        )

    return measure


def new_widths(name: str, _budget: float) -> Comparison:
    """The median of three rounds, each the mean over widths that neither side has seen."""
    network, shape = architectures.resnet18, (1, *IMAGENET)
    ours, theirs = (
        compiled(network, shape),
        on_onnx_runtime(as_onnx(network, (*shape[:3], "width"))),
    )
    check_agreement(name, ours(x := random_array(shape)), theirs(x))
    widths = np.random.default_rng(0).permutation([w for w in range(176, 273) if w != shape[3]])
    times: dict[Model, list[float]] = {ours: [], theirs: []}
    for round_widths in widths.reshape(3, -1):
        images = [random_array((*shape[:3], width)) for width in round_widths]
        for side, means in times.items():
            wait_until_idle()
            means.append(np.mean([wall_time(partial(side, x)) for x in images]))
    return Comparison(name, "ONNX Runtime", median(times[ours]), median(times[theirs]))


def at_batch_1(network, shape=IMAGENET):
    return least_times(inference, network, (1, *shape))


WIDE_UNET = partial(architectures.unet, widths=(32, 64, 128, 256))
# Where two sides round differently a few ReLUs fall the other way, and each moves the gradient of a
# channel that has only a few hundred positions by some per cent.
FLIPPED_RELUS = 0.2

ROWS = {
    "ResNet-18": at_batch_1(architectures.resnet18),
    "ResNet-50": at_batch_1(architectures.resnet50),
    "SqueezeNet": at_batch_1(architectures.squeezenet),
    "MobileNetV2": at_batch_1(architectures.mobilenet_v2),
    "EfficientNet-B0": at_batch_1(architectures.efficientnet_b0),
    "ResNet-18, a new width on every call": new_widths,
    "ResNet-18 training step with batch norm, batch 8": least_times(
        training_step,
        architectures.resnet18,
        (8, *IMAGENET),
        backend=partial(Ours, batch_statistics=True),
        tolerance=FLIPPED_RELUS,
    ),
    "U-Net training step, 8 of 64x64": least_times(
        training_step, architectures.unet, (8, 3, 64, 64), tolerance=FLIPPED_RELUS / 100
    ),
}
MORE_ROWS = {
    "ResNeXt-50": at_batch_1(architectures.resnext50),
    "RegNetY-400MF": at_batch_1(architectures.regnet_y),
    "MobileNetV1": at_batch_1(architectures.mobilenet_v1),
    "MobileNetV3-Large": at_batch_1(architectures.mobilenet_v3),
    "MobileNetV2, 320x320": at_batch_1(architectures.mobilenet_v2, (3, 320, 320)),
    "ResNet-18, 128x128": at_batch_1(architectures.resnet18, (3, 128, 128)),
    "YOLO-like detector, 320x320": at_batch_1(architectures.detector, (3, 320, 320)),
    "VGG-11 convolutions": at_batch_1(architectures.vgg11),
    "U-Net, 256x256": at_batch_1(architectures.unet, (3, 256, 256)),
    "ResNet-18, batch 8": least_times(inference, architectures.resnet18, (8, *IMAGENET)),
    "MobileNetV2, batch 8": least_times(inference, architectures.mobilenet_v2, (8, *IMAGENET)),
    "wide U-Net training step, 4 of 128x128": least_times(
        training_step, WIDE_UNET, (4, 3, 128, 128), tolerance=FLIPPED_RELUS / 100
    ),
}


def _suite(rows: dict, options: Options) -> list[Comparison]:
    results = [
        measure(name, BUDGETS * options.budget)
        for name, measure in rows.items()
        if options.wants_name(name)
    ]
    print(comparison_table(results))
    return results


networks = partial(_suite, ROWS)
more_networks = partial(_suite, MORE_ROWS)
