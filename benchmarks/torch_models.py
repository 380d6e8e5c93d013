"""Plain PyTorch models: those of `architectures`, over 1 to 3 axes, and some small ones."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from .backends import Backend


class Model(nn.Module):
    """A network of `architectures`. Its layers are made as it first runs, on data of `shape`."""

    def __init__(self, network, shape):
        super().__init__()
        self.network, self.layers = network, nn.ModuleList()
        with torch.no_grad():
            self(torch.randn(shape))

    def forward(self, x):
        return self.network(_Layers(self.layers, axes=x.ndim - 2), x)


class _Layers(Backend):
    def __init__(self, layers, axes):
        self.layers, self.made, self.axes = layers, iter(list(layers)), axes

    def _apply(self, kind, x, *arguments, **options):
        if (layer := next(self.made, None)) is None:
            layer = getattr(nn, kind.format(self.axes))(x.shape[1], *arguments, **options)
            self.layers.append(layer)
        return layer(x)

    def conv(self, x, outputs, taps, stride=1, groups=1, bias=True):
        options = {"padding": taps // 2, "groups": groups, "bias": bias}
        return self._apply("Conv{}d", x, outputs, taps, stride, **options)

    def normed_conv(self, x, outputs, taps, stride=1, groups=1):
        return self._apply("BatchNorm{}d", self.conv(x, outputs, taps, stride, groups, bias=False))

    def upsample(self, x, outputs):
        return self._apply("ConvTranspose{}d", x, outputs, 2, stride=2)

    def classify(self, x):
        return self._apply("Linear", self._means(x).flatten(1), 1000)

    def _means(self, x):
        return getattr(functional, f"adaptive_avg_pool{self.axes}d")(x, 1)

    def activate(self, x, name="relu"):
        return x.sigmoid() if name == "sigmoid" else getattr(functional, name)(x, inplace=True)

    def max_pool(self, x, taps, stride, padding):
        return getattr(functional, f"max_pool{self.axes}d")(x, taps, stride, padding)

    def enlarge(self, x):
        return functional.interpolate(x, scale_factor=2)

    def concatenate(self, xs):
        return torch.cat(xs, 1)


def lenet():
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 10)),
    )


def _with_relus(layers):
    return nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU())))[:-1]


def stack(taps, widths=(4, 8, 8, 8, 4)):
    return _with_relus(nn.Conv2d(a, b, taps, padding=taps // 2) for a, b in pairwise(widths))


def dilated_1d(width=64):
    """A temporal convolutional network, as for speech."""
    return _with_relus(nn.Conv1d(width, width, 3, padding=2**i, dilation=2**i) for i in range(6))


def generator():
    """That of a DCGAN, without its norms."""
    doublings = (nn.ConvTranspose2d(a, b, 4, 2, 1) for a, b in pairwise((512, 256, 128, 64, 3)))
    return _with_relus([nn.ConvTranspose2d(100, 512, 4), *doublings])
