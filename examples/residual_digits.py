"""Train a residual network on scikit-learn's digits, with batch norm, dropout and Adam.

One compiled function takes all the state, as dicts of arrays, and returns the next.
"""

import argparse
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from pyconvops import autograd as ag
from pyconvops import graph

WIDTH, BLOCKS, BATCH = 32, 2, 64
KEPT = 0.8  # the share of the features that dropout leaves
LAYERS = ["stem", *(f"block{i}{half}" for i in range(BLOCKS) for half in "ab")]


def initial_state(rng):
    def weights(*shape):
        return rng.standard_normal(shape, np.float32) * np.float32(2 / np.prod(shape[1:])) ** 0.5

    ones, zeros = np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)
    parameters = {"head.w": weights(10, WIDTH), "head.b": zeros[:10]}
    for name in LAYERS:
        w = weights(WIDTH, 1 if name == "stem" else WIDTH, 3, 3)
        parameters |= {f"{name}.w": w, f"{name}.scale": ones, f"{name}.shift": zeros}
    return {
        "parameters": parameters,
        "moments": {name: (0 * p, 0 * p) for name, p in parameters.items()},
        "statistics": dict.fromkeys(LAYERS, (zeros, ones)),
    }


def network(parameters, x, normalize, mask=1):
    """`normalize(name, x, scale, shift)` is a layer's batch norm."""

    def layer(name, x):
        w, scale, shift = (parameters[f"{name}.{part}"] for part in ("w", "scale", "shift"))
        return normalize(name, ag.conv(x, w, padding=1), scale, shift)

    x = ag.silu(layer("stem", x))
    for i in range(BLOCKS):
        x = ag.silu(x + layer(f"block{i}b", ag.silu(layer(f"block{i}a", x))))
    return ag.linear(x.mean((2, 3)) * mask, parameters["head.w"], parameters["head.b"])


def loss_and_statistics(parameters, x, labels, mask):
    statistics = {}

    def normalize(name, x, scale, shift):
        y, *statistics[name] = ag.batch_norm(x, scale, shift)
        return y

    return ag.softmax_cross_entropy(network(parameters, x, normalize, mask), labels), statistics


with_gradients = graph.compile(loss_and_statistics, grad=(0,), has_aux=True)


def blend(old, new, share):
    return old + share * (new - old)


@graph.compile
def step(state, x, labels, mask, rate):
    """The mask and the rate are arguments, since whatever a trace draws or counts is frozen."""
    (loss, batch), (gradients,) = with_gradients(state["parameters"], x, labels, mask)
    parameters, moments = {}, {}
    for name, gradient in gradients.items():
        mean, square = state["moments"][name]
        moments[name] = mean, square = blend(mean, gradient, 0.1), blend(square, gradient**2, 0.001)
        parameters[name] = state["parameters"][name] - rate * mean / (square**0.5 + 1e-8)
    statistics = {
        name: (blend(mean, batch[name][0], 0.1), blend(variance, batch[name][1], 0.1))
        for name, (mean, variance) in state["statistics"].items()
    }
    return {"parameters": parameters, "moments": moments, "statistics": statistics}, loss


@graph.compile
def predict(parameters, statistics, x):
    def normalize(name, x, scale, shift):
        mean, variance = statistics[name]
        gain = scale / (variance + 1e-5) ** 0.5
        return x * gain[:, None, None] + (shift - mean * gain)[:, None, None]

    return network(parameters, x, normalize)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=12)
    epochs = parser.parse_args().epochs
    if epochs < 1:
        parser.error("--epochs must be at least 1")

    digits, rng = load_digits(), np.random.default_rng(0)
    images = (digits.images[:, None] / 16).astype(np.float32)
    x, x_held_out, labels, labels_held_out = train_test_split(
        images, digits.target, random_state=0, stratify=digits.target
    )
    state, steps, start = initial_state(rng), 0, time.perf_counter()
    for epoch in range(epochs):
        losses = []
        for batch in rng.permutation(len(x))[: len(x) // BATCH * BATCH].reshape(-1, BATCH):
            steps += 1
            unbiasing = (1 - 0.999**steps) ** 0.5 / (1 - 0.9**steps)
            rate = np.array(0.01 * (1 - epoch / epochs) * unbiasing, np.float32)
            mask = (rng.random((BATCH, WIDTH)) < KEPT) / np.float32(KEPT)
            state, loss = step(state, x[batch], labels[batch], mask, rate)
            losses.append(loss)
        logits = predict(state["parameters"], state["statistics"], x_held_out)
        accuracy = np.mean(logits.argmax(1) == labels_held_out)
        print(f"epoch {epoch + 1:2}  loss {np.mean(losses):.4f}  held out {accuracy:.1%}")
    print(f"Accuracy {accuracy:.1%} after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
