"""pyconvops.ndimage and pyconvops.signal on photographs, volumes and recordings."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.signal
from skimage import data

import pyconvops as co
from pyconvops import ndimage, signal

from .comparison import Comparison, compare, comparison_table, summary
from .layers import random_array
from .options import Options
from .timing import Call

# Each pass of an integer filter may differ by 1, and OpenCV rounds where SciPy truncates.
INTEGER_TOLERANCE = 0.02


def photographs() -> dict[str, np.ndarray]:
    """uint8, by the size of each."""
    pictures = data.camera(), np.tile(data.camera(), (4, 4)), data.astronaut(), data.retina()
    return {"x".join(map(str, x.shape[:2])) + " RGB" * (x.ndim == 3): x for x in pictures}


def volume(side: int) -> np.ndarray:
    """Blobs under a camera's noise."""
    blobs = data.binary_blobs(side, n_dim=3, rng=0)
    return 1000 + 3000 * blobs.astype(np.float32) + 30 * random_array(blobs.shape)


def recording(*shape: int) -> np.ndarray:
    """A rising tone under noise."""
    tone = np.sin(np.arange(shape[0]) ** 2 / (4 * shape[0])).astype(np.float32)
    return (0.1 * random_array(shape).T + tone).T


def weights(*shape: int) -> np.ndarray:
    w = np.abs(random_array(shape, seed=1))
    return w / w.sum()


def _ndimage_cases() -> Iterator[tuple]:
    """What is filtered, the function's name, and its arguments."""
    grey, rgb = np.tile(data.camera(), (2, 2)), data.retina()
    images = {
        "8x8 float64": grey[100:108, 100:108].astype(float),
        "64x64 float32": grey[100:164, 100:164].astype(np.float32),
        "1024x1024 uint8": grey,
        "1024x1024 float32": grey.astype(np.float32),
        "1024x1024 float64": grey.astype(float),
    }
    for label, x in images.items():
        signed = np.int16 if x.dtype == np.uint8 else None
        yield f"3x3, {label}", "correlate", x, weights(3, 3)
        yield f"7x7, {label}", "convolve", x, weights(7, 7)
        yield f"5 taps, {label}", "correlate1d", x, weights(5)
        yield f"9 taps down, {label}", "convolve1d", x, weights(9), 0
        yield f"sigma 2, {label}", "gaussian_filter", x, 2
        yield f"sigma 1, {label}", "gaussian_filter1d", x, 1
        yield f"size 5, {label}", "uniform_filter", x, 5
        yield f"size 25, {label}", "uniform_filter1d", x, 25
        yield label, "sobel", x, 1, signed
        yield label, "prewitt", x, 0, signed
        yield label, "laplace", x, signed
        yield f"sigma 2, {label}", "gaussian_laplace", x, 2, signed and np.float32
        yield f"sigma 2, {label}", "gaussian_gradient_magnitude", x, 2, signed and np.float32
    x, cube, sound = images["1024x1024 float32"], volume(192), recording(1_000_000)
    yield "31x31, 512x512 float32", "correlate", x[:512, :512], weights(31, 31)
    yield "64x64, 64x64 float32", "convolve", x[:64, :64], weights(64, 64)
    yield "sigma 50, 1024x1024 float32", "gaussian_filter", x, 50
    yield "size 301, 1024x1024 float32", "uniform_filter", x, 301
    yield "sigma 3, 1411x1411 RGB uint8", "gaussian_filter", rgb, (3, 3, 0)
    yield "size 9, 1411x1411 RGB uint8", "uniform_filter", rgb, (9, 9, 1)
    for label, x in ("float32", cube), ("uint16", cube.astype(np.uint16)), ("Fortran", cube.T):
        yield f"sigma 2, 192³ {label}", "gaussian_filter", x, 2
        yield f"size 7, 192³ {label}", "uniform_filter", x, 7
        yield f"3x3x3, 192³ {label}", "correlate", x, weights(3, 3, 3)
    yield "sigma 6, 192³ float32", "gaussian_filter", cube, 6
    yield "192³ float32", "sobel", cube
    yield "sigma 10, 10⁶ samples", "gaussian_filter1d", sound, 10
    yield "size 1001, 10⁶ samples", "uniform_filter1d", sound, 1001
    yield "1001 taps, 10⁶ samples", "convolve1d", sound, weights(1001)


def _signal_cases() -> Iterator[tuple]:
    grey, sound, stereo = (
        np.tile(data.camera(), (2, 2)),
        recording(1_000_000),
        recording(441_000, 2),
    )
    picture, cube = grey.astype(np.float32), volume(100)
    few, taps, patch = recording(16).astype(float), weights(3), picture[:8, :8].astype(float)
    for name in "convolve", "correlate", "fftconvolve", "oaconvolve":
        yield "3 taps, 16 samples", name, few, taps
        yield "101 taps, 10⁶ samples", name, sound, weights(101), "same"
        yield "15x15, 1024x1024", name, picture, weights(15, 15), "same"
    yield "3 taps, 16 samples, direct", "convolve", few, taps, "full", "direct"
    yield "31 taps, 10⁶ int16 samples", "convolve", (99 * sound).astype(np.int16), np.arange(31)
    yield "10⁶ samples with themselves", "correlate", sound, sound
    yield "10⁵ complex samples with themselves", "correlate", *[sound[:200_000].view("c8")] * 2
    yield "48,000 taps, 10⁶ samples", "oaconvolve", sound, weights(48_000)
    yield "255 taps, stereo", "oaconvolve", stereo, weights(255, 1), "same", 0
    yield (
        "512x512, 1024x1024 float64",
        "fftconvolve",
        grey / 255,
        weights(512, 512).astype(float),
        "same",
    )
    yield "1024x1024 with itself", "fftconvolve", picture, picture
    yield "21³, 100³", "fftconvolve", cube, weights(21, 21, 21), "same"
    yield "100³, 100³", "fftconvolve", cube, weights(100, 100, 100), "same"
    for name in "convolve2d", "correlate2d":
        yield "3x3, 8x8", name, patch, weights(3, 3)
        yield "5x5, 1024x1024", name, picture, weights(5, 5), "same", "symm"
        yield "9x9, 512x512 uint8", name, data.camera(), weights(9, 9), "valid"
    yield "2/3, 16 samples", "upfirdn", taps, few, 2, 3
    for up, down in (4, 1), (1, 8), (3, 2):
        yield f"{up}/{down}, 127 taps, 10⁶ samples", "upfirdn", weights(127), sound, up, down
    yield "2/3, 16 samples", "resample_poly", few, 2, 3
    yield "160/147, 10⁶ samples", "resample_poly", sound, 160, 147
    yield "160/441, stereo float64", "resample_poly", stereo.astype(float), 160, 441
    yield "1/3, 10⁶ int16 samples", "resample_poly", (9999 * sound).astype(np.int16), 1, 3
    yield "3/2, 1024x1024", "resample_poly", picture, 3, 2


def _report(rows: list[Comparison]) -> list[Comparison]:
    print(comparison_table(rows))
    if rows:
        print(summary(rows))
    return rows


def beside_scipy(options: Options) -> list[Comparison]:
    """SciPy's transforms get as many workers as we have threads."""
    modules = (ndimage, scipy.ndimage, _ndimage_cases), (signal, scipy.signal, _signal_cases)
    rows = []
    with scipy.fft.set_workers(co.get_num_threads()):
        for our_module, their_module, cases in modules:
            for label, function, *arguments in cases():
                name = f"{their_module.__name__.removeprefix('scipy.')}.{function}: {label}"
                if options.wants_name(name):
                    ours, theirs = (
                        partial(getattr(module, function), *arguments)
                        for module in (our_module, their_module)
                    )
                    rows.append(_compare(name, ours, "SciPy", theirs, options))
    return _report(rows)


def _compare(name: str, ours: Call, peer: str, theirs: Call, options: Options) -> Comparison:
    tolerance = INTEGER_TOLERANCE if ours().dtype.kind in "iu" else 1e-5
    return compare(name, ours, peer, theirs, budget=options.budget, tolerance=tolerance)


def _opencv_cases(x: np.ndarray) -> Iterator[tuple[str, Call, Call]]:
    """OpenCV's default border is SciPy's "mirror"."""
    plane = {"mode": "mirror", "axes": (0, 1)}
    for sigma in 1, 2, 5:
        yield (
            f"GaussianBlur, sigma {sigma}",
            partial(ndimage.gaussian_filter, x, sigma, **plane),
            partial(cv2.GaussianBlur, x, (8 * sigma + 1,) * 2, sigma),
        )
    for side in 3, 5, 9, 15, 31:
        w = weights(side, side)
        ours = partial(ndimage.correlate, x, w, **plane)
        yield f"filter2D, {side}x{side}", ours, partial(cv2.filter2D, x, -1, w)
    for side in 3, 5, 15, 51:
        ours = partial(ndimage.uniform_filter, x, side, **plane)
        yield f"blur, {side}x{side}", ours, partial(cv2.blur, x, (side, side))
    dtype, depth = (np.int16, cv2.CV_16S) if x.dtype == np.uint8 else (None, -1)
    if x.ndim == 2:
        ours = partial(ndimage.sobel, x, 1, dtype, "mirror")
    else:  # SciPy's `sobel` would smooth across the colours
        ours = partial(ndimage.correlate, x, np.outer([1, 2, 1], [-1, 0, 1]), dtype, **plane)
    yield "Sobel", ours, partial(cv2.Sobel, x, depth, 1, 0)


def _beside_opencv(dtype: type, options: Options) -> list[Comparison]:
    cv2.setNumThreads(co.get_num_threads())
    return _report(
        [
            _compare(f"{work}, {label}", ours, "OpenCV", theirs, options)
            for label, picture in photographs().items()
            for work, ours, theirs in _opencv_cases(picture.astype(dtype))
            if options.wants_name(f"{work}, {label}")
        ]
    )


opencv_float32 = partial(_beside_opencv, np.float32)
opencv_uint8 = partial(_beside_opencv, np.uint8)
