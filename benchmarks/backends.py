"""The layers of a network in pyconvops, PyTorch and ONNX. Each draws the same seeded weights."""

from math import prod
from typing import NamedTuple

import numpy as np

from pyconvops import autograd as ag


class Backend:
    """Layers take their weights in turn from `given`, or draw them and note them in `drawn`."""

    def __init__(self, given=()):
        self.rng, self.given, self.drawn = np.random.default_rng(0), iter(given), []

    def parameter(self, shape, scale, centre=0.0):
        value = next(self.given, None)
        if value is None:
            value = centre + scale * self.rng.standard_normal(shape, np.float32)
            self.drawn.append(value)
        return value

    def weights(self, shape, outputs, fan_in=None):
        scale = (fan_in or prod(shape[1:])) ** -0.5
        return self.parameter(shape, 1.3 * scale), self.parameter((outputs,), 0.1)

    def channels(self, x):
        return x.shape[1]

    def conv(self, x, outputs, taps, stride=1, groups=1):
        w, b = self.weights((outputs, self.channels(x) // groups, taps, taps), outputs)
        return self._conv(x, w, b, stride=stride, padding=taps // 2, groups=groups)

    def normed_conv(self, x, outputs, taps, stride=1, groups=1):
        """A convolution, and a batch norm with fixed statistics."""
        w, shift = self.weights((outputs, self.channels(x) // groups, taps, taps), outputs)
        y = self._conv(x, w, None, stride=stride, padding=taps // 2, groups=groups)
        return self._scale(y, self.parameter((outputs,), 0.1, centre=1), shift)

    def upsample(self, x, outputs):
        inputs = self.channels(x)
        return self._deconv(x, *self.weights((inputs, outputs, 2, 2), outputs, inputs))

    def classify(self, x):
        return self._mean_and_linear(x, *self.weights((1000, self.channels(x)), 1000))

    def add(self, a, b):
        return a + b

    def multiply(self, a, b):
        return a * b

    def squeeze_and_excite(self, x, width, activation, gate="sigmoid"):
        means = self.activate(self.conv(self._means(x), width, 1), activation)
        return self.multiply(x, self.activate(self.conv(means, self.channels(x), 1), gate))


class Ours(Backend):
    """Its activations are written out, as in an exported model."""

    _conv = staticmethod(ag.conv)

    def __init__(self, given=(), batch_statistics=False):
        super().__init__(given)
        self.batch_statistics = batch_statistics

    def _means(self, x):
        return x.mean((2, 3), keepdims=True)

    def enlarge(self, x):
        return ag.resize(x, [2 * n for n in x.shape[2:]])

    def _scale(self, x, scale, shift):
        if self.batch_statistics:
            return ag.batch_norm(x, scale, shift)[0]
        return x * scale[:, None, None] + shift[:, None, None]

    def _deconv(self, x, w, b):
        return ag.deconv(x, w, b, stride=2)

    def _mean_and_linear(self, x, w, b):
        return ag.linear(x.mean((2, 3)), w, b)

    def activate(self, x, name="relu"):
        if name == "silu":
            return x * ag.sigmoid(x)
        if name == "hardswish":
            return x * ag.relu6(x + 3) / 6
        return getattr(ag, name)(x)

    def max_pool(self, x, taps, stride, padding):
        return ag.max_pool(x, taps, stride=stride, padding=padding)

    def concatenate(self, xs):
        return ag.concatenate(xs, 1)


class Torch(Backend):
    """Just the layers that are trained. Its parameters must be given, as tensors."""

    def __init__(self, given):
        import torch

        super().__init__(given)
        self.torch, self.functional = torch, torch.nn.functional
        self._conv = self.functional.conv2d

    def _scale(self, x, scale, shift):
        return self.functional.batch_norm(x, None, None, scale, shift, training=True)

    def _mean_and_linear(self, x, w, b):
        return self.functional.linear(x.mean((2, 3)), w, b)

    def _deconv(self, x, w, b):
        return self.functional.conv_transpose2d(x, w, b, stride=2)

    def activate(self, x, name="relu"):
        return getattr(self.functional, name)(x, inplace=True)

    def max_pool(self, x, taps, stride, padding):
        return self.functional.max_pool2d(x, taps, stride, padding)

    def concatenate(self, xs):
        return self.torch.cat(xs, 1)


class OnnxValue(NamedTuple):
    name: str
    channels: int


class Onnx(Backend):
    """Collects the nodes and the constants of a model."""

    def __init__(self):
        super().__init__()
        self.nodes, self.constants = [], []

    def _node(self, kind, channels, *operands, **attributes):
        from onnx import helper, numpy_helper

        names = []
        for operand in operands:
            if isinstance(operand, np.ndarray):
                self.constants.append(numpy_helper.from_array(operand, f"c{len(self.constants)}"))
                operand = self.constants[-1]
            names.append("" if operand is None else operand.name)
        result = OnnxValue(f"v{len(self.nodes)}", channels)
        self.nodes.append(
            helper.make_node(kind, names if names[-1] else names[:-1], [result.name], **attributes)
        )
        return result

    def channels(self, x):
        return x.channels

    def _conv(self, x, w, b, stride, padding, groups):
        options = {"strides": [stride] * 2, "pads": [padding] * 4, "group": groups}
        return self._node("Conv", len(w), x, w, b, **options)

    def _scale(self, x, scale, shift):
        statistics = np.zeros_like(scale), np.ones_like(scale)
        return self._node(
            "BatchNormalization", x.channels, x, scale, shift, *statistics, epsilon=0.0
        )

    def _deconv(self, x, w, b):
        return self._node("ConvTranspose", len(b), x, w, b, strides=[2, 2])

    def _mean_and_linear(self, x, w, b):
        x = self._node("Flatten", x.channels, self._means(x))
        return self._node("Gemm", len(b), x, w, b, transB=1)

    def activate(self, x, name="relu"):
        if name == "relu6":
            return self._node("Clip", x.channels, x, np.array(0, "f"), np.array(6, "f"))
        if name == "silu":
            return self.multiply(x, self.activate(x, "sigmoid"))
        if name == "hardsigmoid":
            return self._node("HardSigmoid", x.channels, x, alpha=1 / 6)
        kinds = {"relu": "Relu", "sigmoid": "Sigmoid", "hardswish": "HardSwish"}
        return self._node(kinds[name], x.channels, x)

    def _means(self, x):
        return self._node("GlobalAveragePool", x.channels, x)

    def enlarge(self, x):
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self._node("Resize", x.channels, x, None, np.array([1, 1, 2, 2], "f"), **options)

    def multiply(self, a, b):
        return self._node("Mul", a.channels, a, b)

    def max_pool(self, x, taps, stride, padding):
        options = {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
        return self._node("MaxPool", x.channels, x, **options)

    def concatenate(self, xs):
        return self._node("Concat", sum(x.channels for x in xs), *xs, axis=1)

    def add(self, a, b):
        return self._node("Add", a.channels, a, b)
