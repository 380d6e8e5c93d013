"""ONNX files in our InferenceSession, beside ONNX Runtime's on the same file."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import mean

from pyconvops.onnx import InferenceSession

from . import onnx_files
from .comparison import Comparison, check_agreement, compare_with_fastest, comparison_table, summary
from .layers import random_array
from .networks import BUDGETS, IMAGENET, TURNS
from .options import Options
from .runtimes import EXACT_SUMS, onnx_runtime_session
from .timing import wait_until_idle, wall_time

PEER, EXACT_PEER = "ONNX Runtime", "ONNX Runtime, exact"
PHONEMES = 101
# Of the largest sample. The voice amplifies the rounding of its durations and its flows.
VOICE_TOLERANCE = 2e-3
# Sums that the two sides round apart move the results by a few steps of 255.
INT8_TOLERANCE = 0.1


def _compare(name, path, feed, budget, is_int8=False, tolerance=None) -> Comparison:
    ours, theirs = InferenceSession(path), onnx_runtime_session(path, EXACT_SUMS if is_int8 else {})
    return compare_with_fastest(
        name,
        lambda: ours.run(None, feed)[0],
        {EXACT_PEER if is_int8 else PEER: lambda: theirs.run(None, feed)[0]},
        budget=budget,
        tolerance=INT8_TOLERANCE if is_int8 else tolerance,
        turns=TURNS,
    )


def export(network: str, shape=(1, *IMAGENET), is_int8=False):
    def measure(name: str, budget: float) -> Comparison:
        with tempfile.TemporaryDirectory() as folder:
            path, x = onnx_files.exported(network, shape, Path(folder)), random_array(shape)
            path = onnx_files.quantized(path, x) if is_int8 else path
            return _compare(name, path, {"x": x}, budget, is_int8)

    return measure


def voice(name: str, budget: float) -> Comparison:
    path, feed = onnx_files.piper_voice(), onnx_files.piper_feed(PHONEMES)
    return _compare(name, path, feed, budget, tolerance=VOICE_TOLERANCE)


def voice_at_new_lengths(name: str, _budget: float) -> Comparison:
    """The mean over ten lengths that neither side has seen, after one call."""
    path = onnx_files.piper_voice()
    sides = {InferenceSession(path): [], onnx_runtime_session(path): []}
    first = [side.run(None, onnx_files.piper_feed(PHONEMES))[0] for side in sides]
    check_agreement(name, *first, VOICE_TOLERANCE)
    for length in range(PHONEMES - 9, PHONEMES + 10, 2):
        for side, times in sides.items():
            wait_until_idle()
            times.append(wall_time(partial(side.run, None, onnx_files.piper_feed(length))))
    return Comparison(name, PEER, *map(mean, sides.values()))


def first_call(name: str, _budget: float) -> Comparison:
    """The least of three, from the file to the first result."""
    with tempfile.TemporaryDirectory() as folder:
        shape = 1, *IMAGENET
        path, feed = (
            onnx_files.exported("resnet50", shape, Path(folder)),
            {"x": random_array(shape)},
        )
        calls = (
            lambda x=x: x(path).run(None, feed) for x in (InferenceSession, onnx_runtime_session)
        )
        return Comparison(name, PEER, *(min(wall_time(x) for _ in range(3)) for x in calls))


ROWS = {
    "ResNet-18": export("resnet18"),
    "ResNet-50": export("resnet50"),
    "SqueezeNet": export("squeezenet"),
    "MobileNetV2": export("mobilenet_v2"),
    "EfficientNet-B0": export("efficientnet_b0"),
    "ResNet-50, int8": export("resnet50", is_int8=True),
    f"Piper voice, {PHONEMES} phonemes": voice,
}
FIRST_ROWS = {
    "ResNet-50, loading and one call": first_call,
    "Piper voice, a new length on every call": voice_at_new_lengths,
}
MORE_ROWS = {
    "ResNeXt-50": export("resnext50"),
    "RegNetY-400MF": export("regnet_y"),
    "MobileNetV1": export("mobilenet_v1"),
    "MobileNetV3-Large": export("mobilenet_v3"),
    "YOLO-like detector, 320x320": export("detector", (1, 3, 320, 320)),
    "VGG-11 convolutions": export("vgg11"),
    "U-Net, 256x256": export("unet", (1, 3, 256, 256)),
    "ResNet-18, int8": export("resnet18", is_int8=True),
    "SqueezeNet, int8": export("squeezenet", is_int8=True),
    "MobileNetV2, int8": export("mobilenet_v2", is_int8=True),
    "EfficientNet-B0, int8": export("efficientnet_b0", is_int8=True),
}


def _suite(rows: dict, options: Options) -> list[Comparison]:
    wanted = filter(options.wants_name, rows)
    results = [rows[name](name, BUDGETS * options.budget) for name in wanted]
    print(comparison_table(results))
    if results and rows is not FIRST_ROWS:
        print(f"\n{summary(results)}")
    return results


models = partial(_suite, ROWS)
first_calls = partial(_suite, FIRST_ROWS)
more_models = partial(_suite, MORE_ROWS)
