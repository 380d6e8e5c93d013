"""Blur a photograph as a lens out of focus would, and restore it by Richardson-Lucy.

The same function runs on scipy.signal and on pyconvops.signal, and both times are printed.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.signal
from PIL import Image
from skimage.data import astronaut

import pyconvops as co
import pyconvops.signal

PHOTONS = 20_000  # in a white pixel, which sets the noise


def disk(radius):
    """The blur of a round aperture, with an axis for the colours."""
    inside = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    return (inside / inside.sum()).astype(np.float32)[None]


def richardson_lucy(signal, blurred, psf, steps):
    """The estimate is larger than the picture, since light also came in from beyond its edges."""
    coverage = signal.correlate(np.ones_like(blurred), psf).clip(1e-6)
    estimate = np.full_like(coverage, 0.5)
    for _ in range(steps):
        ratio = blurred / signal.convolve(estimate, psf, "valid").clip(1e-6)
        estimate *= signal.correlate(ratio, psf) / coverage
    return estimate


def decibels(picture, truth):
    return -10 * np.log10(np.mean((picture.clip(0, 1) - truth) ** 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--radius", type=int, default=6, help="of the blur, in pixels")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--folder", type=Path, default=Path("build"), help="for the pictures")
    options = parser.parse_args()
    if not 1 <= options.radius <= 100:
        parser.error(f"--radius must be from 1 to 100, got {options.radius}")

    scene = np.ascontiguousarray(np.moveaxis(astronaut(), -1, 0)) / np.float32(255)
    psf, within = disk(options.radius), slice(options.radius, -options.radius)
    light = PHOTONS * pyconvops.signal.convolve(scene, psf, "valid").clip(0)
    blurred = (np.random.default_rng(0).poisson(light) / PHOTONS).astype(np.float32)

    seconds = {}
    with scipy.fft.set_workers(co.get_num_threads()):
        for signal in scipy.signal, pyconvops.signal:
            start = time.perf_counter()
            restored = richardson_lucy(signal, blurred, psf, options.steps)[:, within, within]
            seconds[signal.__name__] = time.perf_counter() - start

    options.folder.mkdir(parents=True, exist_ok=True)
    for name, picture in ("before", blurred), ("after", restored):
        path = options.folder / f"deblur_{name}.png"
        pixels = np.moveaxis(picture, 0, -1).clip(0, 1) * 255
        Image.fromarray(pixels.round().astype(np.uint8)).save(path)
        print(f"{path}: {decibels(picture, scene[:, within, within]):.1f} dB")
    for name, time_taken in seconds.items():
        print(f"{options.steps} steps with {name}: {time_taken:.2f} s")


if __name__ == "__main__":
    main()
