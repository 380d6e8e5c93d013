"""Train a small U-Net to take the noise out of scikit-image's photographs.

The loss and all its gradients are one compiled step. NumPy does the optimizer.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from skimage import data

from pyconvops import autograd as ag
from pyconvops import graph

TRAINING, HELD_OUT = ("astronaut", "coffee", "rocket", "immunohistochemistry"), "chelsea"
WIDTHS = (16, 32, 64)  # channels at each scale
BATCH, PATCH, NOISE = 8, 48, 0.1


def load(name):
    """A photograph as (3, H, W), from 0 to 1."""
    return np.moveaxis(getattr(data, name)(), -1, 0) / np.float32(255)


def initial_parameters(rng):
    """The weights and the bias of each layer, in the order in which `denoise` takes them."""
    parameters = []

    def layer(shape, outputs, fan_in, gain=2):
        w = rng.standard_normal(shape, np.float32) * (gain / fan_in) ** 0.5
        parameters.extend([w, np.zeros(outputs, np.float32)])

    def convs(inputs, width):
        layer((width, inputs, 3, 3), width, 9 * inputs)
        layer((width, width, 3, 3), width, 9 * width)

    for inputs, width in zip((3, *WIDTHS), WIDTHS, strict=False):
        convs(inputs, width)
    for inputs, width in zip(WIDTHS[::-1], WIDTHS[-2::-1], strict=False):
        layer((inputs, width, 2, 2), width, inputs)
        convs(2 * width, width)
    layer((3, WIDTHS[0], 1, 1), 3, WIDTHS[0], gain=0.01)
    return parameters


def denoise(noisy, *parameters):
    layers = zip(parameters[::2], parameters[1::2], strict=True)

    def convs(x):
        for _ in range(2):
            x = ag.conv(x, *next(layers), padding="same", activation="relu")
        return x

    x, skips = convs(4 * noisy - 2), []
    for _ in WIDTHS[1:]:
        skips.append(x)
        x = convs(ag.max_pool(x, 2))
    for skip in reversed(skips):
        x = convs(ag.concatenate([ag.deconv(x, *next(layers), stride=2), skip], axis=1))
    return noisy - NOISE * ag.conv(x, *next(layers))  # the network estimates the noise


def squared_error(noisy, clean, *parameters):
    return ((denoise(noisy, *parameters) - clean) ** 2).mean()


def add_noise(rng, clean):
    return clean + NOISE * rng.standard_normal(clean.shape, np.float32)


def random_patches(rng, photographs):
    """Their colours are shuffled, since four photographs have few."""
    patches = []
    for index in rng.integers(len(photographs), size=BATCH):
        top, left = rng.integers(np.subtract(photographs[index].shape[1:], PATCH))
        patches.append(
            photographs[index][rng.permutation(3), top : top + PATCH, left : left + PATCH]
        )
    return np.stack(patches)


def train(rng, parameters, steps):
    photographs = [load(name) for name in TRAINING]
    step = graph.compile(squared_error, grad=tuple(range(2, 2 + len(parameters))))
    moments = [(np.zeros_like(p), np.zeros_like(p)) for p in parameters]
    for count in range(1, steps + 1):
        clean = random_patches(rng, photographs)
        loss, gradients = step(add_noise(rng, clean), clean, *parameters)
        # Adam, with a rate that falls to zero.
        rate = 0.003 * (1 - (count - 1) / steps) * (1 - 0.99**count) ** 0.5 / (1 - 0.9**count)
        for parameter, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            parameter -= rate * mean / (np.sqrt(square) + 1e-8)
        if count % 50 == 0 or count == steps:
            print(f"step {count:4}  loss {loss:.5f}", flush=True)


def psnr(image, clean):
    return -10 * np.log10(np.mean((image.clip(0, 1) - clean) ** 2))


def draw(path, pictures):
    figure = Figure(figsize=(13.5, 3.4), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, 3), pictures.items(), strict=True):
        axes.imshow(np.moveaxis(image[0], 0, -1).clip(0, 1))
        axes.set_title(title)
        axes.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path, default=Path("build/denoised.png"))
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    rng = np.random.default_rng(options.seed)
    parameters = initial_parameters(rng)
    start = time.perf_counter()
    train(rng, parameters, options.steps)
    print(f"Trained in {time.perf_counter() - start:.1f} s")

    clean = load(HELD_OUT)[None, :, :300, :448]  # both pools must divide the size
    noisy = add_noise(rng, clean)
    denoised = graph.compile(denoise)(noisy, *parameters)
    before, after = psnr(noisy, clean), psnr(denoised, clean)
    print(f"PSNR on a photograph it has not seen: {before:.1f} dB before, {after:.1f} dB after")
    draw(
        options.picture,
        {f"Noisy, {before:.1f} dB": noisy, f"Denoised, {after:.1f} dB": denoised, "Clean": clean},
    )
    print(f"Saved {options.picture}")


if __name__ == "__main__":
    main()
