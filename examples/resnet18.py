"""Classify a photograph with a compiled ResNet-18.

The weights are timm's resnet18.a1_in1k, from Hugging Face or from a folder that holds its
model.safetensors. The classes are ImageNet's, by their usual numbers: 281 to 285 are cats.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.numpy import load_file

from pyconvops import autograd as ag
from pyconvops import graph

MODEL = "timm/resnet18.a1_in1k"
SIZE = 224
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def load_weights(folder):
    if folder is not None:
        return load_file(folder / "model.safetensors")
    from huggingface_hub import hf_hub_download

    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def load_photograph(path):
    """The middle of the picture as (1, 3, 224, 224), scaled as the network was trained."""
    if path is None:
        from skimage.data import chelsea

        pixels = chelsea()[38:262, 113:337]
    else:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB")
        pixels = np.asarray(ImageOps.fit(upright, (SIZE, SIZE), Image.Resampling.BICUBIC))
    return np.moveaxis((pixels / np.float32(255) - MEAN) / DEVIATION, -1, 0)[None]


def resnet18(weights):
    """The network as a function of the images. The weights are constants, so they get packed."""

    def conv(x, name, norm, stride=1):
        w = weights[f"{name}.weight"]
        mean, variance, scale, shift = (
            weights[f"{norm}.{key}"][:, None, None]
            for key in ("running_mean", "running_var", "weight", "bias")
        )
        y = ag.conv(x, w, stride=stride, padding=w.shape[-1] // 2)
        return (y - mean) * (scale / np.sqrt(variance + 1e-5)) + shift

    def block(x, name, stride):
        y = ag.relu(conv(x, f"{name}.conv1", f"{name}.bn1", stride))
        if stride > 1:
            x = conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return ag.relu(conv(y, f"{name}.conv2", f"{name}.bn2") + x)

    def network(images):
        x = ag.max_pool(ag.relu(conv(images, "conv1", "bn1", 2)), 3, stride=2, padding=1)
        for stage in (1, 2, 3, 4):
            x = block(x, f"layer{stage}.0", 1 if stage == 1 else 2)
            x = block(x, f"layer{stage}.1", 1)
        return ag.linear(x.mean(axis=(2, 3)), weights["fc.weight"], weights["fc.bias"])

    return network


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path, help="default: scikit-image's cat")
    parser.add_argument("--model", type=Path, metavar="FOLDER", help=f"default: fetch {MODEL}")
    parser.add_argument("--plan", action="store_true", help="print what the compiler made")
    options = parser.parse_args()
    try:
        images = load_photograph(options.photograph)
        classify = graph.compile(resnet18(load_weights(options.model)))
        classify(images)  # the first call compiles
    except (OSError, SafetensorError) as error:
        parser.error(str(error))
    except KeyError as error:
        parser.error(f"the model has no {error}, so it is not timm's ResNet-18")
    if options.plan:
        print(classify.plan(images))

    start = time.perf_counter()
    (logits,) = classify(images)
    print(f"Classified in {1000 * (time.perf_counter() - start):.1f} ms")
    probabilities = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    for index in np.argsort(-probabilities)[:5]:
        print(f"class {index:3}  {probabilities[index]:.4f}")


if __name__ == "__main__":
    main()
