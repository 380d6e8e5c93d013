"""Blur a volume that is several times larger than the memory of the cluster that filters it.

    python examples/zarr_volume.py                     a made-up volume, in a temporary folder
    python examples/zarr_volume.py IN.zarr OUT.zarr    your own 3-D array

Each worker process gets a share of the cores, and runs one task at a time on all of them.
"""

import argparse
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster, progress

import pyconvops as co
from pyconvops import ndimage


def make_volume(path, depth):
    """Bright beads under a camera's noise."""
    shape, chunks = (depth, 256, 256), (64, 128, 128)
    noise = da.random.default_rng(0).random(shape, np.float32, chunks=chunks)
    volume = 100 * noise + np.float32(5000) * (noise > 0.9999)
    return volume.to_zarr(path, compute=False)


def blur(volume, sigma):
    """A Gaussian filter. Nothing is read until the result is computed."""
    return ndimage.gaussian_filter(volume, sigma, output=np.float32, mode="nearest", truncate=3)


def run(client, label, work):
    print(label)
    future = client.compute(work)
    progress(future)
    future.result()
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", help="a 3-D Zarr array (default: a made-up one)")
    parser.add_argument("target", nargs="?", help="where the result goes (default: thrown away)")
    parser.add_argument("--sigma", type=float, default=0.7, help="of the Gaussian, in voxels")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", default="400MB", help="each worker's limit")
    parser.add_argument("--depth", type=int, default=12288, help="of the made-up volume")
    options = parser.parse_args()

    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            memory_limit=options.memory,
            local_directory=folder,
            env={"PYCONVOPS_NUM_THREADS": str(max(co.get_num_threads() // options.workers, 1))},
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        source = options.source or Path(folder, "beads.zarr")
        target = options.target or Path(folder, "blurred.zarr")
        if options.source is None:
            run(client, "Making a volume", make_volume(source, options.depth))
        volume = da.from_zarr(source)
        limit = options.workers * parse_bytes(options.memory)
        sizes = f"{format_bytes(volume.nbytes)} on workers with {format_bytes(limit)} in all"
        start = time.perf_counter()
        run(
            client, f"Filtering {sizes}", blur(volume, options.sigma).to_zarr(target, compute=False)
        )
        seconds = time.perf_counter() - start
        before, after = (da.from_zarr(path)[:16].std().compute() for path in (source, target))
        print(f"Took {seconds:.0f} s")
        print(f"Noise in the first planes: {before:.1f} before, {after:.1f} after")


if __name__ == "__main__":
    main()
