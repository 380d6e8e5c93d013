"""Whole networks, written once over the layers of `backends`."""


def resnet(net, x, depths, bottleneck):
    x = net.max_pool(net.activate(net.normed_conv(x, 64, 7, stride=2)), 3, 2, 1)
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            y = net.activate(net.normed_conv(x, width, 1)) if bottleneck else x
            y = net.activate(net.normed_conv(y, width, 3, stride=stride))
            outputs, taps = (4 * width, 1) if bottleneck else (width, 3)
            if net.channels(x) != outputs:
                x = net.normed_conv(x, outputs, 1, stride=stride)
            x = net.activate(net.add(net.normed_conv(y, outputs, taps), x))
    return net.classify(x)


def resnet18(net, x):
    return resnet(net, x, (2, 2, 2, 2), bottleneck=False)


def resnet50(net, x):
    return resnet(net, x, (3, 4, 6, 3), bottleneck=True)


def mobilenet_v2(net, x):
    def unit(x, *arguments, **options):
        return net.activate(net.normed_conv(x, *arguments, **options), "relu6")

    x = unit(x, 32, 3, stride=2)
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, depth, stride in stages:
        for block in range(depth):
            y = x if outputs == 16 else unit(x, 6 * net.channels(x), 1)
            y = unit(y, net.channels(y), 3, stride=1 if block else stride, groups=net.channels(y))
            y = net.normed_conv(y, outputs, 1)
            x = net.add(y, x) if block else y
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


def unet(net, x, widths=(16, 32, 64)):
    """The network of examples/unet_denoiser.py."""

    def convs(x, width):
        return net.activate(net.conv(net.activate(net.conv(x, width, 3)), width, 3))

    skips = [convs(x, widths[0])]
    for width in widths[1:]:
        skips.append(convs(net.max_pool(skips[-1], 2, 2, 0), width))
    y = skips.pop()
    for skip in reversed(skips):
        y = convs(net.concatenate([net.upsample(y, net.channels(skip)), skip]), net.channels(skip))
    return net.add(net.conv(y, net.channels(x), 1), x)
