"""Train a small convolutional network on scikit-learn's handwritten digits.

Each layer is one call going forward and one going back. NumPy does the loss and the optimizer.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pyconvops as co

FIRST = {"padding": "same", "activation": "relu"}
SECOND = {"padding": "same", "activation": "relu", "stride": 2}


def load_data():
    """Training images, held-out images (a quarter), and the labels of each."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    return train_test_split(images, digits.target, random_state=0, stratify=digits.target)


def initial_parameters(rng):
    """The weights and the bias of each layer in turn."""
    parameters = []
    for shape in (16, 1, 3, 3), (32, 16, 3, 3), (10, 32 * 4 * 4):
        scale = (2 / np.prod(shape[1:]).item()) ** 0.5
        parameters += scale * rng.standard_normal(shape, np.float32), np.zeros(shape[0], np.float32)
    return parameters


def forward(parameters, x):
    w1, b1, w2, b2, w3, b3 = parameters
    h1 = co.conv(x, w1, b1, **FIRST)
    h2 = co.conv(h1, w2, b2, **SECOND)
    return h1, h2, co.linear(h2, w3, b3)


def loss_and_gradients(parameters, x, labels):
    w1, _, w2, _, w3, _ = parameters
    h1, h2, logits = forward(parameters, x)
    loss, g_logits = cross_entropy(logits, labels, smoothing=0.1)
    g3 = co.linear_backward(g_logits, h2, w3)
    g2 = co.conv_backward(g3.x, h1, w2, y=h2, **SECOND)
    g1 = co.conv_backward(g2.x, x, w1, y=h1, wrt=("w", "b"), **FIRST)
    return loss, (g1.w, g1.b, g2.w, g2.b, g3.w, g3.b)


def cross_entropy(logits, labels, smoothing=0.0):
    """The mean loss, and its gradient. A share `smoothing` of each label goes to all classes."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    truth = np.eye(logits.shape[1], dtype=logits.dtype)[labels]
    truth += smoothing * (1 / logits.shape[1] - truth)
    return -(truth * log_p).sum() / len(labels), (np.exp(log_p) - truth) / len(labels)


class Adam:
    def __init__(self, parameters):
        self.state = [(p, np.zeros_like(p), np.zeros_like(p)) for p in parameters]
        self.steps = 0

    def step(self, gradients, rate):
        self.steps += 1
        rate *= (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        for (parameter, mean, square), gradient in zip(self.state, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            parameter -= rate * mean / (np.sqrt(square) + 1e-8)


def draw(path, filters, images, labels, predictions):
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(1, 3))
    top.suptitle("The first layer's filters")
    limit = np.abs(filters).max()
    for axes, image in zip(top.subplots(1, len(filters)), filters, strict=True):
        axes.imshow(image[0], cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set_axis_off()
    right = predictions == labels
    bottom.suptitle(f"Predictions for held-out digits, mistakes first ({right.mean():.1%} right)")
    for axes, i in zip(bottom.subplots(3, 16).flat, np.argsort(right, kind="stable"), strict=False):
        axes.imshow(images[i, 0], cmap="gray_r")
        title = f"{predictions[i]}" if right[i] else f"{predictions[i]}, not {labels[i]}"
        axes.set_title(title, color="black" if right[i] else "crimson", fontsize=10)
        axes.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path, default=Path("build/digits.png"))
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    x, x_held_out, labels, labels_held_out = load_data()
    rng = np.random.default_rng(options.seed)
    parameters = initial_parameters(rng)
    optimizer = Adam(parameters)
    print("Training on {} digits ({isa}, {threads} threads)".format(len(x), **co.config()))
    start = time.perf_counter()
    for epoch in range(options.epochs):
        losses = []
        for batch in np.array_split(rng.permutation(len(x)), len(x) // 32):
            loss, gradients = loss_and_gradients(parameters, x[batch], labels[batch])
            optimizer.step(gradients, rate=0.01 * (1 - epoch / options.epochs))
            losses.append(loss)
        predictions = forward(parameters, x_held_out)[-1].argmax(axis=1)
        accuracy = np.mean(predictions == labels_held_out)
        print(
            f"epoch {epoch + 1:2}  loss {np.mean(losses):.4f}  held out {accuracy:.1%}", flush=True
        )
    print(f"Accuracy {accuracy:.1%} after {time.perf_counter() - start:.1f} s")
    draw(options.picture, parameters[0], x_held_out, labels_held_out, predictions)
    print(f"Saved {options.picture}")


if __name__ == "__main__":
    main()
