"""Whole networks, written once over the layers of `backends`."""


def resnet(net, x, depths, bottleneck, groups=1):
    x = net.max_pool(net.activate(net.normed_conv(x, 64, 7, stride=2)), 3, 2, 1)
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            inner = width if groups == 1 else 2 * width
            y = net.activate(net.normed_conv(x, inner, 1)) if bottleneck else x
            y = net.activate(net.normed_conv(y, inner, 3, stride=stride, groups=groups))
            outputs, taps = (4 * width, 1) if bottleneck else (width, 3)
            if net.channels(x) != outputs:
                x = net.normed_conv(x, outputs, 1, stride=stride)
            x = net.activate(net.add(net.normed_conv(y, outputs, taps), x))
    return net.classify(x)


def resnet18(net, x):
    return resnet(net, x, (2, 2, 2, 2), bottleneck=False)


def resnet50(net, x):
    return resnet(net, x, (3, 4, 6, 3), bottleneck=True)


def resnext50(net, x):
    return resnet(net, x, (3, 4, 6, 3), bottleneck=True, groups=32)


def regnet_y(net, x):
    """The one of 400 million multiply-adds: groups of 8 channels, with squeeze and excite."""
    x = net.activate(net.normed_conv(x, 32, 3, stride=2))
    for width, depth in (48, 1), (104, 3), (208, 6), (440, 6):
        for block in range(depth):
            y = net.activate(net.normed_conv(x, width, 1))
            y = net.normed_conv(y, width, 3, stride=1 if block else 2, groups=width // 8)
            y = net.squeeze_and_excite(net.activate(y), net.channels(x) // 4, "relu")
            x = x if block else net.normed_conv(x, width, 1, stride=2)
            x = net.activate(net.add(net.normed_conv(y, width, 1), x))
    return net.classify(x)


def mobilenet_v1(net, x):
    x = net.activate(net.normed_conv(x, 32, 3, stride=2))
    for outputs in 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024:
        inputs = net.channels(x)
        stride = 2 if inputs < outputs > 64 else 1
        x = net.activate(net.normed_conv(x, inputs, 3, stride=stride, groups=inputs))
        x = net.activate(net.normed_conv(x, outputs, 1))
    return net.classify(x)


def inverted_residual(net, x, width, outputs, taps, stride, activation, excite=None):
    """`excite` holds the arguments of its squeeze-and-excite gate."""
    y = x if width == net.channels(x) else net.activate(net.normed_conv(x, width, 1), activation)
    y = net.activate(net.normed_conv(y, width, taps, stride=stride, groups=width), activation)
    y = net.normed_conv(net.squeeze_and_excite(y, *excite) if excite else y, outputs, 1)
    return net.add(y, x) if stride == 1 and outputs == net.channels(x) else y


def efficientnet_b0(net, x):
    x = net.activate(net.normed_conv(x, 32, 3, stride=2), "silu")
    stages = (16, 1, 3, 1), (24, 2, 3, 2), (40, 2, 5, 2), (80, 3, 3, 2), (112, 3, 5, 1)
    for outputs, depth, taps, stride in *stages, (192, 4, 5, 2), (320, 1, 3, 1):
        for block in range(depth):
            width = net.channels(x) * (1 if outputs == 16 else 6)
            excite = net.channels(x) // 4, "silu"
            x = inverted_residual(
                net, x, width, outputs, taps, 1 if block else stride, "silu", excite
            )
    return net.classify(net.activate(net.normed_conv(x, 1280, 1), "silu"))


def mobilenet_v3(net, x):
    """The large one, with one linear layer at its end."""
    x = net.activate(net.normed_conv(x, 16, 3, stride=2), "hardswish")
    # The width, the outputs, the taps, the stride, and the width of any gate.
    early = (16, 16, 3, 1, 0), (64, 24, 3, 2, 0), (72, 24, 3, 1, 0), (72, 40, 5, 2, 24)
    early += ((120, 40, 5, 1, 32),) * 2
    late = (240, 80, 3, 2, 0), (200, 80, 3, 1, 0), *[(184, 80, 3, 1, 0)] * 2, (480, 112, 3, 1, 120)
    late += (672, 112, 3, 1, 168), (672, 160, 5, 2, 168), *[(960, 160, 5, 1, 240)] * 2
    for blocks, activation in (early, "relu"), (late, "hardswish"):
        for *shape, gate in blocks:
            x = inverted_residual(
                net, x, *shape, activation, gate and (gate, "relu", "hardsigmoid")
            )
    return net.classify(net.activate(net.normed_conv(x, 960, 1), "hardswish"))


def detector(net, x):
    """The backbone and the neck of YOLOv5n, with its three heads enlarged and added up."""

    def unit(x, outputs, taps=1, stride=1):
        return net.activate(net.normed_conv(x, outputs, taps, stride=stride), "silu")

    def stage(x, outputs, depth, adds=True):
        y = unit(x, outputs // 2)
        for _ in range(depth):
            z = unit(unit(y, outputs // 2), outputs // 2, 3)
            y = net.add(z, y) if adds else z
        return unit(net.concatenate([y, unit(x, outputs // 2)]), outputs)

    levels = [unit(x, 16, 3, 2)]
    for outputs, depth in (32, 1), (64, 2), (128, 3), (256, 1):
        levels.append(stage(unit(levels[-1], outputs, 3, 2), outputs, depth))
    pooled = [unit(levels[4], 128)]
    for _ in range(3):
        pooled.append(net.max_pool(pooled[-1], 5, 1, 2))
    top = unit(unit(net.concatenate(pooled), 256), 128)
    middle = unit(stage(net.concatenate([net.enlarge(top), levels[3]]), 128, 1, False), 64)
    fine = stage(net.concatenate([net.enlarge(middle), levels[2]]), 64, 1, False)
    medium = stage(net.concatenate([unit(fine, 64, 3, 2), middle]), 128, 1, False)
    y = net.conv(stage(net.concatenate([unit(medium, 128, 3, 2), top]), 256, 1, False), 255, 1)
    for level in medium, fine:
        y = net.add(net.conv(level, 255, 1), net.enlarge(y))
    return y


def mobilenet_v2(net, x):
    def unit(x, *arguments, **options):
        return net.activate(net.normed_conv(x, *arguments, **options), "relu6")

    x = unit(x, 32, 3, stride=2)
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, depth, stride in stages:
        for block in range(depth):
            width = net.channels(x) * (1 if outputs == 16 else 6)
            x = inverted_residual(net, x, width, outputs, 3, 1 if block else stride, "relu6")
    return net.classify(unit(x, 1280, 1))


def squeezenet(net, x):
    """Version 1.1, with a linear layer for its last convolution."""
    x = net.activate(net.conv(x, 64, 3, stride=2))
    for stage in (16, 16), (32, 32), (48, 48, 64, 64):
        x = net.max_pool(x, 3, 2, 0)
        for width in stage:
            x = net.activate(net.conv(x, width, 1))
            x = net.concatenate([net.activate(net.conv(x, 4 * width, taps)) for taps in (1, 3)])
    return net.classify(x)


def vgg11(net, x):
    """Its convolutions, then the mean over the pixels and one linear layer."""
    for stage in (64,), (128,), (256, 256), (512, 512), (512, 512):
        for width in stage:
            x = net.activate(net.conv(x, width, 3))
        x = net.max_pool(x, 2, 2, 0)
    return net.classify(x)


def unet(net, x, widths=(16, 32, 64), normed=False):
    """By default, the network of examples/unet_denoiser.py."""
    conv = net.normed_conv if normed else net.conv

    def convs(x, width):
        return net.activate(conv(net.activate(conv(x, width, 3)), width, 3))

    skips = [convs(x, widths[0])]
    for width in widths[1:]:
        skips.append(convs(net.max_pool(skips[-1], 2, 2, 0), width))
    y = skips.pop()
    for skip in reversed(skips):
        y = convs(net.concatenate([net.upsample(y, net.channels(skip)), skip]), net.channels(skip))
    return net.add(net.conv(y, net.channels(x), 1), x)
