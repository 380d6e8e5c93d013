"""Seeded random graphs: compiled, they give what they give eagerly."""

import random
from functools import partial

import numpy as np
import pytest
from gradient_checks import assert_as_eager, normal, normal_last, overwrite
from layer_strategies import sliced

from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops.graph._rewrites import layout


def wrapped(x):
    return x if isinstance(x, ag.Variable) else ag.Variable(x)


def eagerly(fn, grad=None):
    """What `graph.compile(fn, grad)` means inside another compiled function."""

    def with_gradients(*arrays):
        # Each argument is a variable of its own, even if it is computed from another.
        xs = [wrapped(x)[...] for x in arrays]
        loss = fn(*xs)
        return loss, ag.grad(loss, [xs[i] for i in grad], create_graph=True)

    return fn if grad is None else with_gradients


class RandomNetwork:
    """A function that makes the same choices in every call.

    Its first call is without arguments, and invents them as it goes.
    """

    activations = (None, None, "relu", "relu6", ("leaky_relu", 0.1), "sigmoid", "tanh")

    def __init__(self, seed, dtype, put, as_loss):
        self.seed, self.dtype, self.put, self.as_loss = seed, dtype, put, as_loss
        self.arguments, self.variables = [], []
        self()

    def __call__(self, *arguments, compile=eagerly):
        """`compile` is applied to the functions that this one calls."""
        self.random, self.compile = random.Random(self.seed), compile
        self.unread, self.unread_variables = list(arguments), list(self.variables)
        self.is_inventing = not arguments
        choose = self.random.choice
        shape = choose([1, 2]), choose([1, 3, 8]), choose([4, 7, 8]), choose([4, 6])
        self.values = [self.operand(*shape, kind="argument")]
        self.make_moves(self.random.randint(3, 14))
        results = [self.values[-1], *self.random.sample(self.values, choose([0, 0, 1, 2]))]
        if self.as_loss:
            return sum((self.squash(y) * self.operand(*y.shape) + 2).mean() for y in results)
        return tuple(results)

    def moves(self):
        moves = [self.layer] * 4 + [self.per_channel, self.combine] * 2
        return [*moves, self.activate, self.pool, self.view, self.concatenate, self.reduce]

    def make_moves(self, count):
        for _ in range(count):
            x = self.random.choice(self.values[-1:] * 8 + self.values[-3:] + self.values[:1])
            self.values.append(self.random.choice(self.moves())(x))
        return self.values[-1]

    def squash(self, x):
        return ag.tanh(x)

    def draw(self, *shape):
        make = self.random.choice([normal, normal, normal_last]) if len(shape) > 2 else normal
        return make(*shape, seed=self.random.getrandbits(30), dtype=self.dtype)

    def operand(self, *shape, scale=1.0, kind=None):
        array = self.draw(*shape)
        array *= scale
        array = self.put(sliced(array) if self.random.random() < 0.15 else array)
        kind = kind or self.random.choice(["constant", "constant", "argument", "closed over"])
        if kind == "constant":
            return array
        if not self.is_inventing:
            return (self.unread if kind == "argument" else self.unread_variables).pop(0)
        variable = ag.Variable(array)
        if kind == "argument":
            self.arguments.append(array)
        else:
            self.variables.append(variable)
        return variable

    def layer(self, x):
        choose, channels = self.random.choice, x.shape[1]
        kind, taps = choose(["conv"] * 4 + ["deconv", "linear"]), choose([1, 3, 3, 2])
        groups = choose([1, 1, channels])
        outputs = choose([channels, channels, 2 * groups]) if channels < 20 else groups
        scale = (groups / channels) ** 0.5 / taps
        options = {"activation": choose(self.activations)}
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
        forms = [x * a + b, b + x, (x - b) / (wrapped(a) ** 2 + 1), a * x, b - x, x * 0.5 + 1]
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


class NestedNetwork(RandomNetwork):
    """Parts of it are compiled functions, which also close over the values around them."""

    def moves(self):
        return [*super().moves(), self.call, self.call_for_gradients]

    def call(self, x):
        def inner(x):
            self.values.append(x)
            return self.make_moves(2)

        return self.compile(inner)(x)

    def call_for_gradients(self, x):
        def inner(a, b):
            return self.squash(self.layer(a * self.squash(b))).mean()

        other = self.random.choice([x, x * 2, self.operand(*x.shape)])
        loss, (ga, gb) = self.compile(inner, grad=(0, 1))(x, other)
        return self.random.choice([x * loss, x - ga, ga + gb + x])


class ComplexNetwork(NestedNetwork):
    """Most of its operands are complex, so it has neither activations nor pools."""

    activations = (None,)

    def moves(self):
        moves = [self.layer] * 3 + [self.per_channel, self.combine, self.view, self.concatenate]
        return [*moves, self.reduce, self.power, self.call, self.call_for_gradients]

    def squash(self, x):
        return x * 0.3j + 0.5

    def draw(self, *shape):
        real = super().draw(*shape)
        return real if self.random.random() < 0.3 else (real + 1j * super().draw(*shape)) * 0.7

    def per_channel(self, x):
        a, b = self.operand(x.shape[1], 1, 1), self.operand(x.shape[1], 1, 1)
        return self.random.choice([x * a + b, (x - b) / (wrapped(a) + 8), b - x, x * 1, -x])

    def combine(self, x):
        y = self.random.choice([y for y in self.values if y.shape == x.shape])
        return self.random.choice([x + y, x - 0.5 * y, x * self.operand(*x.shape)])

    def reduce(self, x):
        return x - 0.5 * x.mean(self.random.choice([(2, 3), 1, None]), keepdims=True)

    def power(self, x):
        base = wrapped(self.operand(*x.shape, scale=0.1)) + 1
        return x + base ** self.operand(x.shape[1], 1, 1)


class ExtremeNetwork(RandomNetwork):
    """Some of its layers work on huge or tiny numbers, all of which fit the dtype eagerly."""

    def moves(self):
        return super().moves() + [self.extreme_layer] * 5

    def extreme_layer(self, x):
        limit = np.finfo(self.dtype).maxexp - 12
        exponents = [-limit, -limit // 2, -22, 0, 22, limit // 2, limit]
        while True:
            of_x, of_w, of_scale = self.random.choices(exponents, k=3)
            of_sum, of_result = of_x + of_w, of_x + of_w + of_scale
            if max(abs(of_sum), abs(of_result)) <= limit:
                break
        channels = x.shape[1]
        w = self.operand(channels, channels, 1, 1, scale=2.0**of_w / channels**0.5)
        b, shift = (self.operand(channels, scale=2.0**e) for e in (of_sum, of_result))
        layer = self.random.choice([ag.conv, ag.deconv])
        y = layer(ag.tanh(x) * 2.0**of_x, w, b)
        scale = self.operand(channels, 1, 1, scale=2.0**of_scale, kind="constant")
        y = self.random.choice([y * scale, scale * y, y / 2.0**-of_scale])
        return ag.leaky_relu(y + shift[:, None, None]) * 2.0**-of_result


NETWORKS = [RandomNetwork, NestedNetwork, ComplexNetwork, ExtremeNetwork]


def check(make_network, seed, as_loss, put, monkeypatch):
    """Both memory orders are tried, whichever the compiler would choose."""
    monkeypatch.setattr(layout, "ORDERS", [(False,), (True,), (False, True)][seed % 3])
    # In float32, rounding could move a value across a kink, and so change a gradient.
    dtype = np.float32 if seed % 2 and not as_loss else np.float64
    network = make_network(seed, dtype, put, as_loss)
    count = len(network.arguments)
    grad = tuple(random.Random(seed).sample(range(count), count - count // 3)) if as_loss else None
    compiled = graph.compile(partial(network, compile=graph.compile), grad)
    for _ in range(2):  # the second call finds the arena used and the weights packed
        assert_as_eager(compiled, network, network.arguments, grad, floor=1e-3)
        for variable in network.variables[::2]:
            overwrite(variable.data, (variable * -0.5).data)
        for variable in network.variables[1::2]:
            variable.data = variable * 0.75


@pytest.mark.any_device
@pytest.mark.parametrize("as_loss", [False, True], ids=["forward", "gradients"])
@pytest.mark.parametrize("seed", range(120))
def test_random_graphs(seed, as_loss, put, monkeypatch):
    check(NETWORKS[seed // 30], seed, as_loss, put, monkeypatch)


@pytest.mark.parametrize("seed", [1542, 1898])
def test_a_nested_call_does_not_change_a_gradient_s_order(seed, put, monkeypatch):
    check(ComplexNetwork, seed, True, put, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("as_loss", [False, True], ids=["forward", "gradients"])
@pytest.mark.parametrize("make_network", NETWORKS)
@pytest.mark.parametrize("seed", range(120, 500))
def test_many_random_graphs(seed, make_network, as_loss, put, monkeypatch):
    check(make_network, seed, as_loss, put, monkeypatch)
