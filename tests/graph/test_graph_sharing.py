"""The plans of one function share their constants, packed weights and arenas."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fresh_python import run_code
from gradient_checks import assert_close, normal
from process_memory import MB, needs_linux

import pyconvops as co
from pyconvops import autograd as ag
from pyconvops import graph
from pyconvops.graph import _programs

W = normal(176, 176, 3, 3, dtype=np.float32)  # over 1 MiB, so it is not copied
SCALE = normal(176, 1, 1, dtype=np.float32)


def image(width):
    return normal(1, 176, 6, width, dtype=np.float32)


def weights_of(compiled, x):
    (step,) = (s for s in compiled.plan(x)._graph.steps if s.op.name.startswith("conv"))
    return step.op.constant_weights


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: ag.conv(x, W),
        lambda x: ag.conv(x, W) * SCALE,
        lambda x: ag.conv(x, W * SCALE[..., None]),
        lambda x: ag.conv(x, W[:8].copy()),
    ],
    ids=["closed over", "folded", "computed anew", "small"],
)
def test_plans_have_the_same_weights_and_take_them_along(fn):
    compiled = graph.compile(fn)
    for width in (5, 9):
        assert_close(compiled(image(width)), fn(image(width)).data)
    shared = weakref.ref(weights_of(compiled, image(5)))
    assert weights_of(compiled, image(9)) is shared()
    del compiled
    assert shared() is None


def test_weights_that_differ_in_one_element_stay_apart():
    def fn(x):
        w = W.copy()
        w[1, 2, 1, 1] += x.shape[-1]
        return ag.conv(x, w)

    compiled = graph.compile(fn)
    for width in (5, 9, 5, 7, 9):
        assert_close(compiled(image(width)), fn(image(width)).data)


def test_the_packed_data_of_a_variable_follows_its_changes():
    w = ag.Variable(W.copy())
    compiled = graph.compile(lambda x: ag.conv(x, w.data))
    for width in (5, 9, 5, 5, 9):
        assert_close(compiled(image(width)), co.conv(image(width), w.data))
        w.data[0] += 1
    compiled(image(5)), compiled(image(9))
    programs = compiled._programs._by_key.values()
    assert len({id(program.closure.seen_data[0][1]) for program in programs}) == 1


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(_programs, "_MAX_PACKED_SHARE", 0)
    monkeypatch.setattr(_programs, "_FREE_PACKED_BYTES", 0)


@pytest.mark.usefixtures("no_room")
@pytest.mark.parametrize(("sizes", "kept"), [(2, 2), (3, 3), (6, 6), (9, 1)])
def test_only_a_short_cycle_of_sizes_keeps_all_its_packed_weights(sizes, kept):
    compiled = graph.compile(lambda x: ag.conv(x, W, padding=1))
    for width in [*range(1, sizes + 1)] * 4:
        compiled(image(width))
    assert sum(p.plan._is_ready for p in compiled._programs._by_key.values()) == kept


@pytest.mark.usefixtures("no_room")
def test_plans_that_let_go_of_their_weights_give_the_same_bits():
    compiled = graph.compile(lambda x: ag.conv(x, W, padding=1))
    images = [image(width) for width in (1, 4, 13, 40)]
    first = [compiled(x) for x in images]
    assert [p.plan._is_ready for p in compiled._programs._by_key.values()] == [0, 0, 0, 1]
    assert all(np.array_equal(compiled(x), y) for x, y in zip(images, first, strict=True))


def test_threads_with_different_shapes_take_turns_at_the_arenas():
    def fn(x):
        return ag.tanh(ag.conv(ag.relu(ag.conv(x, W, padding=1)), W[:4] / 100)).sum(1)

    compiled, images = graph.compile(fn), [image(width) for width in (3, 30, 8, 17)] * 10
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, images))
    assert all(np.array_equal(compiled(x), y) for x, y in zip(images, results, strict=True))
    assert 1 <= len(compiled._programs._arenas._idle) <= 4


RESNET18 = """
    from process_memory import bytes_of
    from pyconvops import autograd as ag, graph

    def layer(inputs, outputs, taps, stride=1):
        w = np.random.default_rng(len(held)).random((outputs, inputs, taps, taps), "f") / 1000
        held.append(w)
        scale = np.full((outputs, 1, 1), 1.1, "f")
        return lambda x: ag.conv(x, w, stride=stride, padding=taps // 2) * scale + scale

    def block(inputs, outputs):
        stride = outputs // inputs
        first, second = layer(inputs, outputs, 3, stride), layer(outputs, outputs, 3)
        skip = layer(inputs, outputs, 1, stride) if stride > 1 else lambda x: x
        return lambda x: ag.relu(second(ag.relu(first(x))) + skip(x))

    held, widths = [], (64, 64, 64, 128, 128, 256, 256, 512, 512)
    stem, blocks = layer(3, 64, 7, 2), list(map(block, widths, widths[1:]))

    def network(x):
        x = ag.max_pool(ag.relu(stem(x)), 3, stride=2, padding=1)
        for each in blocks:
            x = each(x)
        return x.mean((2, 3))

    co.set_num_threads(2)
    compiled, before = graph.compile(network), bytes_of("VmRSS")
    for width in range(160, 160 + 32 * {step}, {step}):
        compiled(np.ones((1, 3, 224, width), "f"))
    grown = bytes_of("VmRSS") - before
    del compiled
    print(grown, bytes_of("VmRSS") - before)
"""


@needs_linux
@pytest.mark.parametrize("step", [8, pytest.param(1, marks=pytest.mark.slow)])
def test_resnet18_over_32_widths_holds_little_and_gives_it_back(step):
    grown, left = map(int, run_code(RESNET18.format(step=step)).split())
    # Narrow vectors leave time to stream larger Winograd tiles, so one plan holds more.
    assert grown < (300 if co._cpu.isa().startswith("avx") else 350) * MB
    assert left < 26 * MB  # the threads' scratch and Python's own, in steps of a huge page
