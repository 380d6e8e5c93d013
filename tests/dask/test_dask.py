"""Dask arrays give lazy results, equal to those in memory however they are chunked."""

from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from filter_cases import MODES, assert_like, pick, random_array, random_origin, random_shape
from fresh_python import run_code
from hypothesis import assume, given
from hypothesis import strategies as st
from layer_reference import assert_matches
from layer_strategies import FLOATS, conv_layers, linear_layers, operands, rngs, whole_numbers
from numpy.testing import assert_allclose, assert_array_equal

import pyconvops as co
from pyconvops import ndimage

DTYPES = [*FLOATS, *map(np.dtype, ("f4", "f4", "i2", "c8"))]
BACKWARD_WEIGHT = co.conv_backward_weight, co.deconv_backward_weight


def refuse_to_compute(*_, **__):
    raise AssertionError("a Dask array was loaded")


@pytest.fixture(autouse=True)
def _only_explicit_computing():
    with dask.config.set(scheduler=refuse_to_compute):
        yield


def chunked(rng, array):
    """Cut at random, into at most some dozens of chunks, of which some may be empty."""
    chunks, count = [(n,) for n in array.shape], 1
    for axis in rng.permutation(array.ndim):
        n = array.shape[axis]
        cuts = np.sort(rng.integers(0, n + 1, rng.integers(max(12 // count, 1))))
        chunks[axis] = tuple(np.diff([0, *cuts, n]).tolist())
        count *= len(cuts) + 1
    return da.from_array(array, tuple(chunks))


def computed(lazy):
    """With a check that every block is as the array declares it."""
    assert isinstance(lazy, da.Array)
    blocks = dask.compute(*lazy.to_delayed().ravel(), scheduler="sync")
    for index, block in zip(np.ndindex(lazy.numblocks), blocks, strict=True):
        assert block.shape == tuple(c[i] for c, i in zip(lazy.chunks, index, strict=True))
        assert block.dtype == lazy.dtype
    return lazy.compute(scheduler="sync")


def assert_same(lazy, expected):
    result = computed(lazy)
    assert result.dtype == expected.dtype
    assert_array_equal(result, expected)


@pytest.mark.parametrize("name", ["conv", "deconv"])
@given(rng=rngs, data=st.data())
def test_every_pass_of_a_convolution(name, rng, data):
    layer = data.draw(conv_layers([name], ranks=(1, 1, 2, 2, 3)))
    layer.options["algorithm"] = "direct"
    x, w, b, gy = data.draw(operands(layer, DTYPES))
    activation = None if any(map(np.iscomplexobj, (x, w, b))) else "relu"
    lazy_x, lazy_gy = chunked(rng, x), chunked(rng, gy)
    lazy_w, lazy_b = (chunked(rng, w), chunked(rng, b)) if rng.random() < 0.2 else (w, b)

    y = layer.run(lazy_x, lazy_w, lazy_b, activation=activation)
    assert_same(y, layer.run(x, w, b, activation=activation))
    gx = layer.call("_backward_input", lazy_gy, lazy_w, x.shape)
    assert_same(gx, layer.call("_backward_input", gy, w, x.shape))
    pair = [(lazy_gy, lazy_x), (lazy_gy, x), (gy, lazy_x)][rng.integers(3)]
    gw = layer.call("_backward_weight", *pair, w.shape)
    assert_same(gw, layer.call("_backward_weight", gy, x, w.shape))


@given(linear_layers(), rngs, st.data())
def test_linear(layer, rng, data):
    x, w, b, _ = data.draw(operands(layer))
    assert_matches(computed(layer.run(chunked(rng, x), w, b)), layer.forward(x, w, b), x.dtype)


@given(rngs, st.integers(1, 3), st.sampled_from(["f4", "f2", "i2"]), st.booleans(), st.booleans())
def test_pools(rng, rank, dtype, ceil_mode, count_include_pad):
    x = whole_numbers(rng, (2, 3, *rng.integers(1, 30 // rank, rank)), dtype)
    options = {
        "kernel_size": rng.integers(2, 5, rank),
        "stride": rng.integers(1, 5, rank),
        "dilation": rng.integers(1, 3, rank),
        "padding": rng.integers(0, 2, (rank, 2)),
        "ceil_mode": ceil_mode,
    }
    try:
        largest = co.max_pool(x, **options)
    except co.ShapeError:
        assume(False)
    assert_same(co.max_pool(chunked(rng, x), **options), largest)
    options["count_include_pad"] = count_include_pad
    assert_same(co.avg_pool(chunked(rng, x), **options), co.avg_pool(x, **options))


@pytest.mark.parametrize("mode", ["zeros", "reflect", "symmetric", "replicate", "circular"])
def test_chunks_and_data_shorter_than_the_filter(mode):
    x, w = np.arange(5.0).reshape(1, 1, 5), np.arange(9.0).reshape(1, 1, 9)
    options = {"padding": [(11, 7)], "padding_mode": mode, "algorithm": "direct"}
    y = co.conv(x, w, **options)
    assert_same(co.conv(da.from_array(x, 1), w, **options), y)
    gx = co.conv_backward_input(da.from_array(y, 1), w, x.shape, **options)
    assert_same(gx, co.conv_backward_input(y, w, x.shape, **options))


def test_an_empty_batch():
    x, w = da.ones((0, 2, 8), chunks=4), np.ones((3, 2, 3))
    y = co.conv(x, w)
    assert computed(y).shape == (0, 3, 6)
    assert_same(co.conv_backward_weight(y, x, w.shape), np.zeros_like(w))


def test_same_padding_keeps_the_chunks_and_merges_the_channels():
    x = da.ones((4, 6, 100, 90), chunks=(2, 2, (30, 70), 25), dtype=">f4")
    y = co.conv(x, np.ones((5, 6, 3, 4), np.float32), padding="same")
    assert (y.chunks, y.dtype) == ((x.chunks[0], (5,), *x.chunks[2:]), np.float32)


def test_a_block_reads_only_its_neighbours():
    read = []

    def load(block_id):
        read.append(block_id[2])
        return np.ones((1, 1, 10))

    x = da.map_blocks(load, chunks=((1,), (1,), (10,) * 1000), meta=np.empty((0, 0, 0)))
    computed(co.conv(x, np.ones((1, 1, 5)), padding="same")[..., 5000:5010])
    assert set(read) == {499, 500, 501}


def test_calls_that_differ_are_not_confused():
    x, w = da.arange(-8.0, 8, chunks=4).reshape(1, 1, 16), np.ones((1, 1, 3))

    def calls(x):
        return [
            co.conv(x, w, padding=1),
            co.conv(x, 2 * w, padding=1),
            co.conv(x, w, padding=1, activation="relu"),
            co.conv(x, w, padding=[(2, 0)]),
            co.avg_pool(x, 3, stride=1, padding=1),
            co.avg_pool(x, 3, stride=1, padding=1, count_include_pad=False),
        ]

    assert_allclose(computed(da.stack(calls(x))), calls(computed(x)), atol=1e-12)
    weights = [f(x[..., ::-1] ** 2, x, w.shape, padding=1) for f in BACKWARD_WEIGHT]
    assert_array_equal(computed(da.stack(weights)), list(map(computed, weights)))
    assert [y.name for y in calls(x)] == [y.name for y in calls(x)]


def test_the_weights_may_change_after_the_call():
    w = np.ones((1, 1, 1))
    y = co.conv(da.ones((1, 1, 4), chunks=2), w)
    w[...] = 5
    assert_same(y, np.ones((1, 1, 4)))


def test_mistakes_are_found_before_anything_is_computed():
    x, w = da.ones((1, 1, 4, 4), chunks=2), np.ones((1, 1, 1, 1))
    for error, message, call in [
        (TypeError, "out cannot be used", lambda: co.conv(x, w, out=np.ones(x.shape))),
        (TypeError, "out cannot be used", lambda: co.max_pool(x, 1, out=x)),
        (TypeError, "out must be", lambda: co.conv(np.ones(x.shape), w, out=x)),
        (TypeError, "w is a Dask array", lambda: co.conv(np.ones(x.shape), x)),
        (TypeError, "gy is a Dask array", lambda: co.conv_backward(x, x, w)),
        (TypeError, "x is a Dask array", lambda: co.log_quantize(x)),
        (TypeError, "x is a Dask array", lambda: co.space2depth(x, 2)),
        (TypeError, "x is a Dask array", lambda: co.quantized_linear(x, np.ones((1, 4)))),
        (TypeError, "logits is a Dask array", lambda: co.ctc_loss(x[0], [[1]] * 4)),
        (TypeError, "labels.* Dask array", lambda: co.ctc_loss(w[0], da.zeros((1, 0), dtype=int))),
        (TypeError, "x has dtype object", lambda: co.conv(x.astype(object), w)),
        (TypeError, "x is a masked array", lambda: co.conv(da.ma.masked_less(x, 0), w)),
        (TypeError, "no activation", lambda: co.conv(x * 1j, w, activation="relu")),
        (ValueError, "compute_chunk_sizes", lambda: co.conv(x[x[:, 0, 0, 0] > 0], w)),
        (co.ShapeError, "groups=2", lambda: co.conv(x, w, groups=2)),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_on_a_cluster_of_two_worker_processes():
    code = """
        import dask.array as da
        from distributed import Client, LocalCluster

        rng = np.random.default_rng(0)
        x, w = rng.standard_normal((2, 3, 40, 40)), rng.standard_normal((4, 3, 5, 5))
        options = dict(stride=2, padding="same", padding_mode="reflect")

        def step(x):
            y = co.conv(x, w, activation="tanh", **options)
            gx = co.conv_backward_input(y, w, x.shape, **options)
            return co.max_pool(gx, 3), co.conv_backward_weight(y, x, w.shape, **options)

        place = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0")
        with LocalCluster(n_workers=2, threads_per_worker=1, **place) as cluster:
            with Client(cluster) as client:
                client.wait_for_workers(2)
                results = client.compute(step(da.from_array(x, (1, 2, 16, 13))), sync=True)
                loaded = client.run(lambda: "pyconvops._dask" in __import__("sys").modules)
        for result, expected in zip(results, step(x)):
            np.testing.assert_allclose(result, expected, atol=1e-10)
        print(list(loaded.values()))
    """
    assert run_code(code) == "[True, True]"


@given(rngs)
def test_ndimage_filters(rng):
    x = random_array(rng, ("f4", "f8", "u1", "c8"), int(rng.integers(1, 4)), size=3000)
    w = rng.integers(-3, 4, random_shape(rng, x.ndim, size=60))
    modes, origin = [pick(rng, MODES) for _ in x.shape], [random_origin(rng, k) for k in w.shape]
    for call in (
        partial(ndimage.convolve, weights=w, mode=modes[0], origin=origin),
        partial(ndimage.uniform_filter, size=w.shape, mode=modes, origin=origin),
        partial(ndimage.sobel, mode=modes, output="c16" if x.dtype.kind == "c" else "i2"),
        partial(ndimage.gaussian_laplace, sigma=1.5, mode=modes),
    ):
        assert_like(computed(call(chunked(rng, x), cval=2)), call(x, cval=2))


def test_a_separable_filter_exchanges_its_halos_once():
    x = da.ones((40, 40, 40), chunks=10)
    y = ndimage.gaussian_gradient_magnitude(x, 1)
    assert len(y.dask.layers) == len(x.dask.layers) + 1
    assert y.name == ndimage.gaussian_gradient_magnitude(x, 1).name
    assert y.name != ndimage.gaussian_gradient_magnitude(x, 1.01).name
    with pytest.raises(TypeError, match="output must be a dtype"):
        ndimage.sobel(x, output=np.empty(x.shape))
