"""Seeded random graphs: compiled, they give what they give eagerly."""

import random

import numpy as np
import pytest
from gradient_checks import assert_as_eager, normal, normal_last
from layer_strategies import sliced

from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops.graph._passes import layout

ACTIVATIONS = [None, None, "relu", "relu6", ("leaky_relu", 0.1), "sigmoid", "tanh"]


class RandomNetwork:
    """A function that makes the same choices in every call.

    Its first call is without arguments, and invents them as it goes.
    """

    def __init__(self, seed, dtype, put, as_loss):
        self.seed, self.dtype, self.put, self.as_loss = seed, dtype, put, as_loss
        self.arguments = []
        self()

    def __call__(self, *arguments):
        self.random, self.unread = random.Random(self.seed), list(arguments)
        self.is_inventing = not arguments
        choose = self.random.choice
        shape = choose([1, 2]), choose([1, 3, 8]), choose([4, 7, 8]), choose([4, 6])
        self.values = [self.operand(*shape, constant=False)]
        moves = [self.layer] * 4 + [self.per_channel, self.combine] * 2
        moves += [self.activate, self.pool, self.view, self.concatenate, self.reduce]
        for _ in range(self.random.randint(3, 14)):
            x = choose(self.values[-1:] * 8 + self.values[-3:] + self.values[:1])
            self.values.append(choose(moves)(x))
        results = [self.values[-1], *self.random.sample(self.values, choose([0, 0, 1, 2]))]
        if self.as_loss:
            return sum((ag.tanh(y) * self.operand(*y.shape) + 2).mean() for y in results)
        return tuple(results)

    def operand(self, *shape, scale=1.0, constant=None):
        make = self.random.choice([normal, normal, normal_last]) if len(shape) > 2 else normal
        array = make(*shape, seed=self.random.getrandbits(30), dtype=self.dtype)
        array *= scale
        array = self.put(sliced(array) if self.random.random() < 0.15 else array)
        if self.random.random() < 0.5 if constant is None else constant:
            return array
        if self.is_inventing:
            self.arguments.append(array)
            return ag.Variable(array)
        return self.unread.pop(0)

    def layer(self, x):
        choose, channels = self.random.choice, x.shape[1]
        kind, taps = choose(["conv"] * 4 + ["deconv", "linear"]), choose([1, 3, 3, 2])
        groups = choose([1, 1, channels])
        outputs = choose([channels, channels, 2 * groups]) if channels < 20 else groups
        scale = (groups / channels) ** 0.5 / taps
        options = {"activation": choose(ACTIVATIONS)}
        if kind == "linear" and choose([True, False]):
            size = channels * x.shape[2] * x.shape[3]
            w = self.operand(channels, size, scale=size**-0.5)
            return x + ag.linear(x, w, batch_axes=1, **options)[:, :, None, None]
        if kind == "linear":
            b = self.operand(x.shape[-1]) if choose([True, False]) else None
            return ag.linear(x, self.operand(x.shape[-1], x.shape[-1], scale=0.4), b, **options)
        b = self.operand(outputs) if choose([True, False]) else None
        options |= {"groups": groups, "padding": "same"}
        options["stride"] = choose([1, 1, 2]) if kind == "conv" or max(x.shape[2:]) < 9 else 1
        if kind == "deconv":
            w = self.operand(channels, outputs // groups, taps, taps, scale=scale)
            return ag.deconv(x, w, b, **options)
        w = self.operand(outputs, channels // groups, taps, taps, scale=scale)
        return ag.conv(x, w, b, padding_mode=choose(["zeros"] * 4 + ["circular"]), **options)

    def per_channel(self, x):
        shape = self.random.choice([(x.shape[1], 1, 1), (1, x.shape[1], 1, 1), x.shape[-1:], (1,)])
        a, b = self.operand(*shape), self.operand(*shape)
        forms = [x * a + b, b + x, (x - b) / (a * a + 1), a * x, b - x, x * 0.5 + 1]
        return self.random.choice(forms)

    def combine(self, x):
        alike = [y for y in self.values if y.shape == x.shape]
        y = self.random.choice([*alike, *alike, self.operand(*x.shape)])
        return self.random.choice([x + y, y + x, ag.relu(x + y), x - y, x * ag.sigmoid(y)])

    def activate(self, x):
        return self.random.choice([ag.relu, ag.relu6, ag.leaky_relu, ag.sigmoid, ag.tanh])(x)

    def pool(self, x):
        if self.random.random() < 0.3 and x.shape[2] % 2 == x.shape[3] % 2 == 0:
            return ag.space2depth(x, 2)
        if self.random.random() < 0.3 and x.shape[1] % 4 == 0:
            return ag.depth2space(x, 2, order="crd")
        # Rounding may break ties between equal values either way, so noise parts them.
        pool = self.random.choice([ag.max_pool, ag.avg_pool])
        x = x + self.operand(*x.shape) if pool is ag.max_pool else x
        return pool(x, 2, stride=self.random.choice([1, 2]), padding="same")

    def view(self, x):
        n, c, h, w = x.shape
        views = [x[:, ::2], x[..., ::-1], x[:, :, h // 2 :], x[:1], x[:], x.transpose(0, 1, 3, 2)]
        views += [x.transpose(0, 3, 1, 2), x.reshape(n, c, w, h), x.reshape(-1).reshape(n, h, c, w)]
        return self.random.choice(views)

    def concatenate(self, x):
        alike = [y for y in self.values if (y.shape[0], y.shape[2:]) == (x.shape[0], x.shape[2:])]
        return ag.concatenate([x, self.random.choice(alike)], axis=1)

    def reduce(self, x):
        axes = self.random.choice([(2, 3), (0, 2, 3), 1, None])
        return x * ag.sigmoid(x.mean(axes, keepdims=True))


def check(seed, as_loss, put, monkeypatch):
    """Both memory orders are tried, whichever the compiler would choose."""
    monkeypatch.setattr(layout, "ORDERS", [(False,), (True,), (False, True)][seed % 3])
    # In float32, rounding could move a value across a kink, and so change a gradient.
    dtype = np.float32 if seed % 2 and not as_loss else np.float64
    network = RandomNetwork(seed, dtype, put, as_loss)
    count = len(network.arguments)
    grad = tuple(random.Random(seed).sample(range(count), count - count // 3)) if as_loss else None
    compiled = graph.compile(network, grad)
    for _ in range(2):  # the second call finds the arena used and the weights packed
        assert_as_eager(compiled, network, network.arguments, grad, floor=1e-3)


@pytest.mark.any_device
@pytest.mark.parametrize("as_loss", [False, True], ids=["forward", "gradients"])
@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed, as_loss, put, monkeypatch):
    check(seed, as_loss, put, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("as_loss", [False, True], ids=["forward", "gradients"])
@pytest.mark.parametrize("seed", range(60, 1000))
def test_many_random_graphs(seed, as_loss, put, monkeypatch):
    check(seed, as_loss, put, monkeypatch)
