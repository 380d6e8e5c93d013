"""Train a plain PyTorch model for a few steps, without pyconvops and then with it.

The model learns to remove noise from random patterns. It needs only PyTorch.
"""

import argparse
import time
from statistics import median

import torch
from torch import nn

import pyconvops.torch

WIDTH, DEPTH, SIZE, NOISE = 64, 6, 48, 0.3


def make_model():
    hidden = (
        nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.ReLU())
        for _ in range(DEPTH)
    )
    first, last = nn.Conv2d(3, WIDTH, 3, padding=1), nn.Conv2d(WIDTH, 3, 3, padding=1)
    return nn.Sequential(first, nn.ReLU(), *hidden, last).to(memory_format=torch.channels_last)


def train(name, steps, batch):
    """Prints the median time of a step, and returns it."""
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)
    times, losses = [], []
    for _ in range(steps):
        clean = nn.functional.interpolate(torch.randn(batch, 3, 6, 6), SIZE, mode="bilinear")
        noisy = clean + NOISE * torch.randn_like(clean)
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(noisy), clean)
        loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
        losses.append(loss.item())
    print(
        f"{name:15}{1000 * median(times):6.0f} ms a step, loss {losses[0]:.4f} to {losses[-1]:.4f}"
    )
    return median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=16)
    options = parser.parse_args()
    if min(options.steps, options.batch) < 1:
        parser.error("--steps and --batch must be at least 1")

    plain = train("PyTorch", options.steps, options.batch)
    pyconvops.torch.enable()  # The only change.
    ours = train("with pyconvops", options.steps, options.batch)
    print(f"{plain / ours:.1f} times as fast, on {torch.get_num_threads()} threads")


if __name__ == "__main__":
    main()
