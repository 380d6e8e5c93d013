"""The layers on a GPU, beside PyTorch with cuDNN: its autotuning on, and TF32 off."""

import dataclasses
import functools
import time

import cupy
import numpy as np
import torch

from .comparison import TOLERANCES, Comparison, comparison_table
from .layer_results import LayerResult, family_table, result_table, worst
from .layers import Layer, load_layers
from .options import Options
from .passes import our_passes, torch_passes
from .timing import Call, time_in_turns

BATCH = 32
BURST = 5  # calls between two events
HEAD_START = 1_500_000  # cycles
WORST_CASES = 12


def configure_torch() -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def device_time(call: Call) -> float:
    """The GPU's time for a call. It spins while a burst is queued, so it never waits for Python."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(HEAD_START)
    start.record()
    for _ in range(BURST):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / BURST


@functools.cache
def peak_flops(dtype) -> float:
    """What cuBLAS reaches on a large product."""
    n = 4096
    square = torch.from_dlpack(random_array((n, n), dtype, "c", 0))
    return 2 * n**3 / min(device_time(lambda: square @ square) for _ in range(2))


def random_array(shape, dtype, order: str, seed: int):
    if order == "last":
        return cupy.moveaxis(
            random_array((shape[0], *shape[2:], shape[1]), dtype, "c", seed), -1, 1
        )
    generator = torch.Generator("cuda").manual_seed(seed)
    kind = getattr(torch, np.dtype(dtype).name)
    return cupy.from_dlpack(torch.randn(shape, generator=generator, dtype=kind, device="cuda"))


def make_operands(layer: Layer, dtype, order: str) -> tuple:
    """x, w and gy. The weights are always in C order."""
    return (
        random_array(layer.x_shape, dtype, order, seed=1),
        random_array(layer.w_shape, dtype, "c", seed=2),
        random_array(layer.y_shape, dtype, order, seed=3),
    )


def make_passes(layer: Layer, dtype, order: str) -> tuple[dict[str, Call], dict[str, Call]]:
    """Ours and PyTorch's."""
    operands = make_operands(layer, dtype, order)
    return our_passes(layer, *operands), torch_passes(layer, *operands, order)


def disagreement(ours, theirs: torch.Tensor) -> float:
    theirs = theirs.float().reshape(ours.shape)
    return float((torch.from_dlpack(ours) - theirs).abs().max() / theirs.abs().max())


def check(layer: Layer, dtype, order: str, name: str, ours, theirs: torch.Tensor) -> None:
    tolerance = TOLERANCES[np.dtype(dtype).name]
    if disagreement(ours, theirs) <= tolerance:
        return
    # Some of PyTorch's kernels round long sums to float16 on the way. Its float64 decides.
    operands = (array.astype(np.float64) for array in make_operands(layer, dtype, order))
    error = disagreement(ours, torch_passes(layer, *operands, order)[name]())
    if not error <= tolerance:
        raise AssertionError(f"{layer}, {name}, order {order}: off by {error:.2g}")


def gpu_layers() -> list[Layer]:
    return list({dataclasses.replace(layer, batch=BATCH): None for layer in load_layers()})


def run(dtype, options: Options) -> list[LayerResult]:
    configure_torch()
    print(f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}")
    results = []
    for layer in filter(options.wants, gpu_layers()):
        for order in options.orders:
            ours, theirs = make_passes(layer, dtype, order)
            for name in options.passes:
                check(layer, dtype, order, name, ours[name](), theirs[name]())
                calls = {"ours": ours[name], "PyTorch": theirs[name]}
                times = time_in_turns(calls, options.budget / 20, device_time)
                result = LayerResult(
                    *(layer.name, "PyTorch", times["ours"], times["PyTorch"]),
                    family=layer.family,
                    batch=layer.batch,
                    pass_name=name,
                    order=order,
                    peak_time=layer.flops / peak_flops(dtype),
                )
                results.append(result)
    if results:
        shown = results if options.is_narrowed else worst(results)[:WORST_CASES]
        print(f"\n{'' if options.is_narrowed else 'The worst cases:'}\n{result_table(shown)}")
        table = family_table(results)
        print(f"\nPyTorch's time over ours, as geometric means:\n\n{table}")
    return results


def float32(options: Options) -> list[LayerResult]:
    return run(np.float32, options)


def float16(options: Options) -> list[LayerResult]:
    return run(np.float16, options)


def calls(options: Options) -> list[Comparison]:
    """The host's time for a call, which is what counts when the GPU's is shorter."""
    configure_torch()

    def host_time(call: Call) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(20):
            call()
        return (time.perf_counter() - start) / 20

    layer = Layer("", "", "conv", 1, 64, 64, (8, 8), (3, 3), (1, 1), (1, 1), (1, 1))
    ours, theirs = make_passes(layer, np.float16, "last")
    rows = []
    for name in options.passes:
        times = time_in_turns({0: ours[name], 1: theirs[name]}, options.budget, host_time)
        rows.append(Comparison(f"3x3 on 8x8, {name}", "PyTorch", times[0], times[1]))
    print(comparison_table(rows))
    return rows
