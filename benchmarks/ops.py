"""Quantization, space2depth, pooling and CTC."""

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

import pyconvops as co

from .comparison import Comparison, compare, comparison_table
from .layers import ORDER_NAMES, random_array
from .options import Options

FEATURES = (8, 64, 112, 112)

# name: (kind, input shape, kernel size, stride, padding)
POOLS = {
    "max 3x3 stride 2": ("max", FEATURES, 3, 2, 1),
    "max 3x3 stride 2, batch 1": ("max", (1, 64, 112, 112), 3, 2, 1),
    "max 2x2": ("max", (8, 32, 64, 64), 2, 2, 0),
    "max 2x2 on 14x14": ("max", (8, 512, 14, 14), 2, 2, 0),
    "max 2x2x2": ("max", (2, 32, 32, 48, 48), 2, 2, 0),
    "avg 2x2": ("avg", (8, 128, 56, 56), 2, 2, 0),
    "avg 3x3 stride 1": ("avg", (8, 192, 35, 35), 3, 1, 1),
    "avg of all 7x7": ("avg", (8, 512, 7, 7), 7, 7, 0),
    "avg of all 112x112": ("avg", (8, 32, 112, 112), 112, 112, 0),
}


def _log_quantize():
    x = random_array((6_000_000,))

    def formula():
        with np.errstate(divide="ignore"):
            return np.sign(x) * np.minimum(np.exp2(np.round(np.log2(np.abs(x)))), 1)

    # The formula misrounds a few values, so it is timed on those that it gets right.
    x[formula() != co.log_quantize(x.astype(np.float64))] = 1
    return lambda: co.log_quantize(x), formula


def _packed_row():
    packed = co.pack_log_weights(random_array((8192, 8192)) / 8)
    x, w = co.log_quantize(random_array((1, 8192), seed=1)), packed.unpack()
    return lambda: co.quantized_linear(x, packed), lambda: x @ w.T


def _space2depth():
    x, (n, c, h, w) = random_array(FEATURES), FEATURES
    return (
        lambda: co.space2depth(x, 2),
        lambda: x.reshape(n, c, h // 2, 2, w // 2, 2).transpose(0, 3, 5, 1, 2, 4).copy(),
    )


def _max_pool():
    x = random_array(FEATURES)
    tensor = torch.from_numpy(x)
    return (
        lambda: co.max_pool(x, 3, stride=2, padding=1),
        lambda: functional.max_pool2d(tensor, 3, 2, 1),
    )


def _ctc():
    logits = random_array((400, 32, 29))
    labels = np.random.default_rng(0).integers(1, 29, (32, 80))
    scores, targets = torch.from_numpy(logits).requires_grad_(), torch.from_numpy(labels)
    lengths = torch.full((32,), 400), torch.full((32,), 80)

    def theirs():
        loss = functional.ctc_loss(scores.log_softmax(2), targets, *lengths, reduction="none")
        return loss.detach(), *torch.autograd.grad(loss.sum(), scores)

    return lambda: co.ctc_loss_and_grad(logits, labels), theirs


# name: (the two calls, the peer)
OPS = {
    "log_quantize, 6 million values": (_log_quantize, "the formula in NumPy"),
    "one row times 8192x8192 4-bit weights": (_packed_row, "NumPy's float32 product"),
    "space2depth of (8, 64, 112, 112), r 2": (_space2depth, "NumPy's transposed copy"),
    "max_pool 3, stride 2, padding 1, of the same": (_max_pool, "PyTorch"),
    "ctc_loss_and_grad of (400, 32, 29), 80 labels": (_ctc, "PyTorch"),
}


def ops(options: Options) -> list[Comparison]:
    """NumPy's BLAS gets as many threads as we have."""
    rows = []
    with threadpool_limits(co.get_num_threads(), user_api="blas"):
        for name in filter(options.wants_name, OPS):
            calls, against = OPS[name]
            ours, theirs = calls()
            # PyTorch's float32 CTC gradient is itself off by about 1e-3.
            settings = {"budget": options.budget, "tolerance": 5e-3 if calls is _ctc else None}
            rows.append(compare(name, ours, against, theirs, **settings))
    print(comparison_table(rows))
    return rows


def _pool_passes(kind, shape, size, stride, padding, order):
    """Ours and PyTorch's, for each pass. Its backward pass has the indices that it saved."""
    x, geometry = random_array(shape, order=order), {"stride": stride, "padding": padding}
    forward, backward = getattr(co, f"{kind}_pool"), getattr(co, f"{kind}_pool_backward")
    peer = getattr(functional, f"{kind}_pool{len(shape) - 2}d")
    tensor, leaf = torch.from_numpy(x), torch.from_numpy(x).requires_grad_()
    y = peer(leaf, size, **geometry)
    gy = random_array(tuple(y.shape), seed=1, order=order)
    yield (
        "forward",
        lambda: forward(x, size, **geometry),
        lambda: peer(tensor, size, **geometry),
    )
    yield (
        "backward",
        lambda: backward(gy, x if kind == "max" else shape, size, **geometry),
        lambda: torch.autograd.grad(y, leaf, torch.from_numpy(gy), retain_graph=True)[0],
    )


def pools(options: Options) -> list[Comparison]:
    rows = []
    for name in filter(options.wants_name, POOLS):
        for order in options.orders:
            for direction, ours, theirs in _pool_passes(*POOLS[name], order):
                row = f"{name}, {ORDER_NAMES[order]}, {direction}"
                rows.append(compare(row, ours, "PyTorch", theirs, budget=options.budget))
    print(comparison_table(rows))
    return rows
