"""Quantize a pretrained ResNet-18 to eight bits, and compare it with the float network.

Its ranges are calibrated on a few of scikit-image's photographs, and it is tested on crops of
others. The weights are those of resnet18.py.
"""

import argparse
from pathlib import Path

import numpy as np
from resnet18 import DEVIATION, MEAN, MODEL, SIZE, load_weights
from safetensors import SafetensorError
from skimage import data

import pyconvops as co

CALIBRATION = (data.astronaut, data.rocket, data.immunohistochemistry)
TESTS = (data.chelsea, data.coffee, data.hubble_deep_field, lambda: data.stereo_motorcycle()[0])
BLOCKS = [f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)]


def crops(photographs, count, rng):
    """So many of each photograph, as channels-last images."""
    chosen = []
    for pixels in (load() for load in photographs):
        corners = rng.integers(np.subtract(pixels.shape[:2], SIZE), size=(count, 2))
        chosen += [pixels[top : top + SIZE, left : left + SIZE] for top, left in corners]
    return np.moveaxis((np.stack(chosen) / np.float32(255) - MEAN) / DEVIATION, -1, 1)


def fold_norms(weights):
    """The weights and the bias of each layer, with the batch norm after it folded in."""
    layers = {"fc": (weights["fc.weight"], weights["fc.bias"])}
    for name in (key.removesuffix(".weight") for key, w in weights.items() if w.ndim == 4):
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        layers[name] = weights[f"{name}.weight"] * gain[:, None, None, None], bias
    return layers


class FloatLayers:
    """They note the input of each layer, from which the eight-bit ones take their ranges."""

    def __init__(self, layers):
        self.layers, self.ranges = layers, {}

    def __call__(self, name, x, **options):
        # The few largest values would cost all the others their steps, so they may saturate.
        self.ranges[name] = np.percentile(x, [0.001, 99.999])
        return (co.linear if name == "fc" else co.conv)(x, *self.layers[name], **options)


class Int8Layers:
    def __init__(self, layers, ranges):
        self.layers = {name: (co.quantize(w, axis=0), b) for name, (w, b) in layers.items()}
        self.inputs = {name: co.quantize(ends, dtype=np.uint8) for name, ends in ranges.items()}

    def __call__(self, name, x, **options):
        like = self.inputs[name]
        x = co.quantize(x, like.scale, like.zero_point, dtype=np.uint8)
        return (co.int8_linear if name == "fc" else co.int8_conv)(x, *self.layers[name], **options)

    @property
    def nbytes(self):
        return sum(w.values.nbytes + w.scale.nbytes + b.nbytes for w, b in self.layers.values())


def resnet18(layer, images):
    x = layer("conv1", images, stride=2, padding=3, activation="relu")
    x = co.max_pool(x, 3, stride=2, padding=1)
    for block in BLOCKS:
        stride = 2 if f"{block}.downsample.0" in layer.layers else 1
        y = layer(f"{block}.conv1", x, stride=stride, padding=1, activation="relu")
        if stride > 1:
            x = layer(f"{block}.downsample.0", x, stride=stride)
        x = np.maximum(layer(f"{block}.conv2", y, padding=1) + x, 0)
    return layer("fc", x.mean(axis=(2, 3)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, metavar="FOLDER", help=f"default: fetch {MODEL}")
    options = parser.parse_args()
    try:
        layers = fold_norms(load_weights(options.model))
    except (OSError, SafetensorError) as error:
        parser.error(str(error))
    except KeyError as error:
        parser.error(f"the model has no {error}, so it is not timm's ResNet-18")

    rng, in_floats = np.random.default_rng(0), FloatLayers(layers)
    resnet18(in_floats, crops(CALIBRATION, 4, rng))
    in_int8 = Int8Layers(layers, in_floats.ranges)
    size, float_size = in_int8.nbytes, sum(w.nbytes + b.nbytes for w, b in layers.values())
    print(f"The network takes {size / 1e6:.1f} MB, and {float_size / 1e6:.1f} MB in float32")

    images = crops(TESTS, 16, rng)
    expected, found = (resnet18(kind, images).argmax(1) for kind in (in_floats, in_int8))
    agreeing = (found == expected).sum()
    print(f"Its top class is the float network's on {agreeing} of {len(images)} other crops")


if __name__ == "__main__":
    main()
