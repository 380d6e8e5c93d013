"""PyTorch models with `pyconvops.torch` and without, each side in its faster memory format.

Every side has a process of its own, as a user's program would, since enabling leaves its mark on
the heap. One of them gets only our limits for malloc, which shows what the kernels alone gain.
"""

import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import NamedTuple

import torch

import pyconvops.torch
from pyconvops.torch._heap import keep_freed_memory

from . import architectures, torch_models
from .comparison import TOLERANCES, Comparison, check_agreement, comparison_table
from .networks import BUDGETS, IMAGENET
from .options import Options
from .timing import Call, time_in_turns, wait_until_idle

TURNS = 8
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# So small that the model stays as it was drawn, through any number of steps.
LEARNING_RATE = 1e-9
BFLOAT16_TOLERANCE = 0.1

OURS = "ours"
SET_UPS = {
    OURS: pyconvops.torch.enable,
    "PyTorch": lambda: None,
    "PyTorch, keeping its heap": partial(keep_freed_memory, True),
}


class Work(NamedTuple):
    make_model: Callable[[], torch.nn.Module]
    shape: tuple[int, ...]
    trains: bool = False
    autocast: bool = False

    def call(self, channels_last: bool) -> Call:
        """It gives the model's result."""
        torch.manual_seed(0)
        model, x = self.make_model().train(self.trains), torch.randn(self.shape)
        if channels_last:
            model, x = (each.to(memory_format=CHANNELS_LAST[x.ndim]) for each in (model, x))
        run = torch.autocast("cpu", torch.bfloat16)(model.forward) if self.autocast else model
        if not self.trains:
            return partial(torch.no_grad()(run), x)
        optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)

        def step():
            optimizer.zero_grad()
            y = run(x)
            (y - 1).square().mean().backward()
            optimizer.step()
            return y.detach()

        return step


class Side:
    """What runs in a side's own process."""

    call: Call

    @staticmethod
    def start(work: Work, set_up: str, channels_last: bool, threads: int):
        torch.set_num_threads(threads)
        SET_UPS[set_up]()
        Side.call = work.call(channels_last)
        return Side.call().float().numpy()

    @staticmethod
    def take_turn(seconds: float) -> float:
        Side.call()  # which wakes its threads and warms the caches
        least = time_in_turns({"turn": Side.call}, seconds, turns=1)["turn"]
        wait_until_idle()
        return least


def measure(name: str, work: Work, budget: float) -> list[Comparison]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._dynamo"])  # Optimizers import the second.
    formats = (False, True) if len(work.shape) in CHANNELS_LAST else (False,)
    least = dict.fromkeys(SET_UPS, math.inf)
    with ExitStack() as stack:
        sides = {
            side: stack.enter_context(ProcessPoolExecutor(1, context))
            for side in product(SET_UPS, formats)
        }
        results = [
            process.submit(Side.start, work, *side, torch.get_num_threads()).result()
            for side, process in sides.items()
        ]
        tolerance = BFLOAT16_TOLERANCE if work.autocast else TOLERANCES["float32"]
        for result in results[:-1]:
            check_agreement(name, result, results[-1], tolerance)
        for _ in range(TURNS):
            for (set_up, _), process in sides.items():
                time = process.submit(Side.take_turn, budget / TURNS / len(sides)).result()
                least[set_up] = min(least[set_up], time)
    ours = least.pop(OURS)
    return [Comparison(name, against, ours, theirs) for against, theirs in least.items()]


def network(architecture, batch, shape=IMAGENET, **options) -> Work:
    shape = (batch, *shape)
    return Work(partial(torch_models.Model, architecture, shape), shape, **options)


NORMED_UNET = partial(architectures.unet, normed=True)
WIDE_UNET = partial(NORMED_UNET, widths=(32, 64, 128))

ROWS = {
    "ResNet-18 training step, batch 8": network(architectures.resnet18, 8, trains=True),
    "ResNet-18, batch 1": network(architectures.resnet18, 1),
    "3-D U-Net training step, 2 of 32x32x32": network(NORMED_UNET, 2, (1, 32, 32, 32), trains=True),
    "MobileNetV2, batch 1": network(architectures.mobilenet_v2, 1),
    "MobileNetV2 training step, batch 8": network(architectures.mobilenet_v2, 8, trains=True),
    "LeNet, batch 1": Work(torch_models.lenet, (1, 1, 28, 28)),
    "LeNet training step, batch 64": Work(torch_models.lenet, (64, 1, 28, 28), trains=True),
}
MORE_ROWS = {
    "wide 3-D U-Net training step, 1 of 48x48x48": network(
        WIDE_UNET, 1, (1, 48, 48, 48), trains=True
    ),
    "U-Net training step, 8 of 64x64": network(architectures.unet, 8, (3, 64, 64), trains=True),
    "ResNet-18, batch 8": network(architectures.resnet18, 8),
    "ResNet-50, batch 1": network(architectures.resnet50, 1),
    "ResNet-50 training step, batch 4": network(architectures.resnet50, 4, trains=True),
    "ResNeXt-50, batch 1": network(architectures.resnext50, 1),
    "RegNetY-400MF, batch 1": network(architectures.regnet_y, 1),
    "SqueezeNet, batch 1": network(architectures.squeezenet, 1),
    "VGG-11 convolutions, batch 1": network(architectures.vgg11, 1),
    "MobileNetV1, batch 8": network(architectures.mobilenet_v1, 8),
    "MobileNetV2, batch 8": network(architectures.mobilenet_v2, 8),
    "MobileNetV3-Large, batch 1": network(architectures.mobilenet_v3, 1),
    "EfficientNet-B0, batch 1": network(architectures.efficientnet_b0, 1),
    "YOLO-like detector, 320x320": network(architectures.detector, 1, (3, 320, 320)),
    "DCGAN generator training step, batch 16": Work(
        torch_models.generator, (16, 100, 1, 1), trains=True
    ),
    "six dilated 1-D layers, 4,000 samples": Work(torch_models.dilated_1d, (1, 64, 4000)),
    "four tiny 3x3 layers, 8x8": Work(partial(torch_models.stack, 3), (1, 4, 8, 8)),
    "four tiny 1x1 layers, 8x8": Work(partial(torch_models.stack, 1), (1, 4, 8, 8)),
    "ResNet-18 training step in bfloat16, batch 8": network(
        architectures.resnet18, 8, trains=True, autocast=True
    ),
    "ResNet-18 in bfloat16, batch 1": network(architectures.resnet18, 1, autocast=True),
    "ResNet-50 in bfloat16, batch 8": network(architectures.resnet50, 8, autocast=True),
    "MobileNetV2 in bfloat16, batch 1": network(architectures.mobilenet_v2, 1, autocast=True),
}


def _suite(rows: dict[str, Work], options: Options) -> list[Comparison]:
    results = [
        comparison
        for name, work in rows.items()
        if options.wants_name(name)
        for comparison in measure(name, work, 2 * BUDGETS * options.budget)
    ]
    print(comparison_table(results))
    return results


models = partial(_suite, ROWS)
more_models = partial(_suite, MORE_ROWS)
