"""Train the digits network with a power-of-two last layer, and pack that layer to 4 bits.

For each seed, the float network of digits.py is trained beside it from the same start.
"""

import argparse
from functools import partial

import numpy as np
from digits import FIRST, SECOND, Adam, cross_entropy, initial_parameters, load_data

import pyconvops as co

# The last layer, going forward and going back.
FLOAT = co.linear, co.linear_backward
QUANTIZED = co.quantized_linear, partial(co.quantized_linear_backward, mask_saturated=True)


def forward(parameters, x, linear):
    w1, b1, w2, b2, w3, b3 = parameters
    h1 = co.conv(x, w1, b1, **FIRST)
    h2 = co.conv(h1, w2, b2, **SECOND)
    return h1, h2, linear(h2, w3, b3)


def train(x, labels, seed, epochs, linear, linear_backward):
    rng = np.random.default_rng(seed)
    parameters = w1, _, w2, _, w3, _ = initial_parameters(rng)
    optimizer = Adam(parameters)
    for epoch in range(epochs):
        for batch in np.array_split(rng.permutation(len(x)), len(x) // 32):
            h1, h2, logits = forward(parameters, x[batch], linear)
            g3 = linear_backward(cross_entropy(logits, labels[batch])[1], h2, w3)
            g2 = co.conv_backward(g3.x, h1, w2, y=h2, **SECOND)
            g1 = co.conv_backward(g2.x, x[batch], w1, y=h1, wrt=("w", "b"), **FIRST)
            optimizer.step((g1.w, g1.b, g2.w, g2.b, g3.w, g3.b), rate=0.01 * (1 - epoch / epochs))
    return parameters


def print_row(title, cells):
    print(f"{title:18}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=5, help="how many to try")
    options = parser.parse_args()
    if min(options.epochs, options.seeds) < 1:
        parser.error("--epochs and --seeds must be at least 1")

    x, x_held_out, labels, labels_held_out = load_data()

    def accuracy(parameters, linear):
        return np.mean(forward(parameters, x_held_out, linear)[-1].argmax(1) == labels_held_out)

    print_row("held-out accuracy", ["float32", "quantized", "4 bits"])
    results = []
    for seed in range(options.seeds):
        plain = train(x, labels, seed, options.epochs, *FLOAT)
        quantized = *convolutions, w3, b3 = train(x, labels, seed, options.epochs, *QUANTIZED)
        packed = [*convolutions, co.pack_log_weights(w3, bits=4), b3]
        networks = plain, quantized, packed
        results.append(list(map(accuracy, networks, (FLOAT[0], QUANTIZED[0], QUANTIZED[0]))))
        print_row(f"seed {seed}", [f"{value:.1%}" for value in results[-1]])
    print_row("mean", [f"{value:.1%}" for value in np.mean(results, axis=0)])
    print_row("bytes, last layer", [f"{network[-2].nbytes:,}" for network in networks])
    print_row("bytes, in all", [f"{sum(p.nbytes for p in network):,}" for network in networks])


if __name__ == "__main__":
    main()
