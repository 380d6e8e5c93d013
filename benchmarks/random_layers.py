"""Plausible layers that no kernel was tuned on."""

from math import prod
from random import Random

from .layers import Layer

CHANNELS = (16, 20, 24, 32, 40, 48, 58, 64, 72, 80, 96, 100, 112, 116, 128, 160, 192, 224, 232)
CHANNELS += (256, 288, 320, 384, 448, 480, 512, 576, 672, 768, 960, 1024, 1280)
SIZES = (5, 7, 8, 10, 13, 14, 16, 17, 19, 20, 26, 28, 32, 35, 38, 40, 52, 56, 64, 71, 80, 104, 150)
FAMILIES = ("3x3", "1x1", "depthwise", "strided_dilated", "other_filters", "grouped", "stem")
FAMILIES += ("deconv", "1d", "3d", "linear")


def _draw(random: Random, family: str) -> Layer:
    pick = random.choice
    op, c_in, groups, stride, dilation = "conv", pick(CHANNELS), 1, 1, 1
    c_out = pick((c_in, pick(CHANNELS)))
    height = pick(SIZES)
    size: tuple[int, ...] = (height, pick((height, height, pick(SIZES))))
    kernel: tuple[int, ...] = (3, 3)
    if family == "linear":
        batch, c_in, c_out = pick((1, 2, 5, 16, 50, 197, 512)), c_in * pick((1, 4)), c_out * 2
        return Layer(f"linear {c_in}>{c_out}", family, "linear", batch, c_in, c_out)
    if family == "1x1":
        kernel, stride = (1, 1), pick((1, 1, 1, 2))
    elif family == "depthwise":
        groups, c_out = c_in, c_in * pick((1, 1, 1, 1, 2))
        kernel = pick(((3, 3), (3, 3), (5, 5), (7, 7), (9, 9), (1, 11)))
        stride, dilation = pick(((1, 1), (1, 1), (2, 1), (1, 2)))
    elif family == "strided_dilated":
        stride, dilation = pick(((2, 1), (2, 1), (1, 2), (1, 4), (1, 12)))
    elif family == "other_filters":
        kernel = pick(((5, 5), (7, 7), (1, 7), (7, 1), (1, 3), (3, 1), (2, 2), (4, 4)))
    elif family == "grouped":
        groups, stride = pick((2, 3, 4, 8, 16, 32)), pick((1, 1, 2))
        c_in = c_out = groups * pick((2, 4, 8, 16, 24, 48))
        kernel = pick(((3, 3), (3, 3), (1, 1)))
    elif family == "stem":
        taps, stride = pick(((3, 1), (3, 2), (4, 4), (5, 2), (7, 2), (11, 4), (16, 16)))
        c_in, kernel, size = pick((1, 3, 3, 4)), (taps, taps), (pick((96, 160, 227, 299)),) * 2
    elif family == "deconv":
        taps, stride = pick(((2, 2), (3, 2), (4, 2), (5, 2), (3, 1), (8, 4)))
        op, kernel, c_out = "deconv", (taps, taps), pick((c_out, c_out, c_out, 3))
    elif family == "1d":
        size, kernel = (pick((100, 250, 1000, 1499, 4096, 12000)),), (pick((2, 3, 5, 7, 11, 31)),)
        stride, dilation = pick(((1, 1), (1, 1), (2, 1), (4, 1), (1, 3), (1, 16)))
    elif family == "3d":
        size, stride = (pick((4, 8, 16, 20)), *size), pick((1, 1, 2))
        kernel = pick(((3, 3, 3), (3, 3, 3), (1, 3, 3), (3, 1, 1)))

    if op == "deconv":
        padding = tuple((k - stride + 1) // 2 for k in kernel)
    else:
        padded = random.random() < 0.85
        padding = tuple(dilation * (k - 1) // 2 * (padded and k != stride) for k in kernel)
    name = f"{op} {c_in}>{c_out} {'x'.join(map(str, size))} k{'x'.join(map(str, kernel))}"
    for letter, value in zip("sdg", (stride, dilation, groups), strict=True):
        name += f" {letter}{value}" * (value > 1)
    strides, dilations = (stride,) * len(size), (dilation,) * len(size)
    return Layer(
        name + " valid" * (not any(padding) and max(kernel) > stride),
        *(family, op, pick((1, 1, 2, 3, 4, 6, 16)), c_in, c_out),
        *(size, kernel, strides, padding, dilations, groups),
    )


def _is_plausible(layer: Layer) -> bool:
    elements = max(map(prod, (layer.x_shape, layer.w_shape, layer.y_shape)))
    return min(layer.y_shape) > 0 and 2e6 < layer.flops < 4e9 and elements < 6e6


def random_layers(seed: int, count: int, families: tuple[str, ...] = ()) -> list[Layer]:
    """The families take turns. Narrowing them leaves each one's sequence of layers as it was."""
    sources = [(f, Random(f"{seed} {f}")) for f in FAMILIES if not families or f in families]
    layers: list[Layer] = []
    while sources and len(layers) < count:
        family, random = sources[len(layers) % len(sources)]
        if _is_plausible(layer := _draw(random, family)):
            layers.append(layer)
    return layers
