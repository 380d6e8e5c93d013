"""The rules for every function, on quantization, space2depth, pooling and CTC."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from fresh_python import run_code
from layer_strategies import FLOATS, LAYOUTS, byte_swapped, channels_last, is_channels_last
from numpy.testing import assert_allclose, assert_array_equal
from thread_counts import has_the_same_bits

import pyconvops as co

any_device = pytest.mark.any_device
IMAGES, POOLED, LOGITS = (2, 4, 6, 8), (2, 4, 3, 4), (5, 2, 4)
WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}


class Op(NamedTuple):
    name: str
    shapes: tuple  # of the operands
    options: Callable  # from the batch size

    def operands(self, dtype=np.float32, batch=2):
        """Whole numbers. The batch is the first axis of length 2."""
        rng = np.random.default_rng(0)
        shapes = [(*s[: s.index(2)], batch, *s[s.index(2) + 1 :]) for s in self.shapes]
        return [rng.integers(0, 4, shape).astype(dtype) for shape in shapes]

    def __call__(self, *operands, batch=2, **options):
        return getattr(co, self.name)(*operands, **self.options(batch), **options)


OPS = [
    Op("log_quantize", (IMAGES,), lambda n: {}),
    Op("log_quantize_backward", (IMAGES, IMAGES), lambda n: {}),
    Op("quantized_linear", ((2, 3),), lambda n: {"w": co.pack_log_weights(np.eye(3))}),
    Op("space2depth", (IMAGES,), lambda n: {"r": 2}),
    Op("depth2space", (IMAGES,), lambda n: {"r": 2}),
    Op("max_pool", (IMAGES,), lambda n: WINDOW),
    Op("avg_pool", (IMAGES,), lambda n: WINDOW),
    Op("max_pool_backward", (POOLED, IMAGES), lambda n: WINDOW),
    Op("avg_pool_backward", (POOLED,), lambda n: {"input_shape": (n, *IMAGES[1:]), **WINDOW}),
    Op("ctc_loss", (LOGITS,), lambda n: {"labels": [[1, 2]] * n}),
    Op("ctc_loss_backward", ((2,), LOGITS), lambda n: {"labels": [[1, 2]] * n}),
]


def each(ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


def assert_close(actual, expected):
    tolerance = 1e-2 if actual.itemsize == 2 else 1e-6
    assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance)


@any_device
@each(OPS)
def test_any_dtype_and_strides(op):
    expected = op(*op.operands(np.float64))
    for dtype in FLOATS:
        for layout in LAYOUTS.values():
            operands = [layout(array) for array in op.operands(dtype)]
            for array in operands:
                array.flags.writeable = False
            result = op(*operands)
            assert result.dtype == dtype
            assert_close(result, expected)
            follows = layout is channels_last and result.ndim == 4
            assert is_channels_last(result) if follows else result.flags.c_contiguous
    assert_close(op(*op.operands(np.uint8)), expected)


@any_device
@each([op for op in OPS if len(op.shapes[0]) == 4])
def test_a_slice_of_channels_last_data_gives_c_order(op):
    operands = [channels_last(np.repeat(array, 2, 2))[:, :, ::2] for array in op.operands()]
    assert op(*operands).flags.c_contiguous


def test_no_call_changes_the_dtype_of_a_later_one():
    x = np.ones((1, 1, 5, 7))
    co.max_pool(x.astype(np.dtype("i2", metadata={"enum": 1})), 2)
    assert co.max_pool(x.astype("i2"), 2).dtype.metadata is None
    for code in "ql":
        assert co.max_pool(x.astype(code), 2).dtype.char == code


@each(OPS)
def test_host_operands_of_other_kinds(op):
    operands = op.operands(np.float64)
    expected = op(*operands)
    assert_array_equal(op(*map(byte_swapped, operands)), expected, strict=True)
    assert_array_equal(op(*(array.tolist() for array in operands)), expected, strict=True)
    repeated = [np.broadcast_to(array[..., :1], array.shape) for array in operands]
    assert_close(op(*repeated), op(*map(np.ascontiguousarray, repeated)))
    for unfit in np.ma.array, lambda a: a.astype(object), lambda a: a.astype(str):
        with pytest.raises(TypeError, match=r"^(x|gy|logits) "):
            op(*map(unfit, operands))


@any_device
@each([op for op in OPS if "depth" not in op.name])
def test_complex_data_is_refused(op):
    with pytest.raises(TypeError, match="complex64"):
        op(*op.operands(np.complex64))


@any_device
@each(OPS)
def test_an_empty_batch(op):
    result = op(*op.operands(batch=0), batch=0)
    assert (result.size, result.ndim) == (0, op(*op.operands()).ndim)


@any_device
@each(OPS)
def test_out_of_any_dtype_and_strides(op):
    expected = op(*op.operands())
    for dtype in FLOATS:
        for layout in LAYOUTS.values():
            out = layout(np.full(expected.shape, np.nan, dtype))
            assert op(*op.operands(), out=out) is out
            assert_close(out, expected)
            if op.name.endswith("backward"):
                op(*op.operands(), out=out, accumulate=True)
                assert_close(out, 2 * expected)


@any_device
@each(OPS)
def test_out_may_overlap_an_operand(op):
    *others, last = op.operands()
    expected = op(*others, last)
    memory = np.zeros(last.size + expected.size, np.float32)
    memory[: last.size] = last.ravel()
    out = memory[1 : 1 + expected.size].reshape(expected.shape)
    op(*others, memory[: last.size].reshape(last.shape), out=out)
    assert_array_equal(out, expected)


@any_device
@each(OPS)
def test_an_unfit_out_is_refused(op):
    operands = op.operands()
    shape = op(*operands).shape
    with pytest.raises(co.ShapeError, match="out has shape"):
        op(*operands, out=np.zeros((1, *shape)))
    with pytest.raises(TypeError, match="out has dtype int32"):
        op(*operands, out=np.zeros(shape, np.int32))
    with pytest.raises(ValueError, match="overlaps itself"):
        op(*operands, out=np.lib.stride_tricks.as_strided(np.zeros(1), shape, [0] * len(shape)))
    if op.name.endswith("backward"):
        with pytest.raises(ValueError, match="out is None"):
            op(*operands, accumulate=True)
        with pytest.raises(co.ShapeError, match="gy has shape"):
            op(operands[0][:1], *operands[1:])


def test_the_same_bits_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 20, 90, 90), np.float32)
    labels = rng.integers(1, 90, (40, 20))

    def results():
        rows = x.reshape(-1, 900)
        arrays = [co.quantized_linear(rows[:5], co.pack_log_weights(rows))]
        arrays += co.ctc_loss_and_grad(x.reshape(90, 40, 90), labels)
        for images in x, channels_last(x):
            y = co.avg_pool(images, **WINDOW)
            arrays += y, co.avg_pool(images, 90), co.max_pool_backward(y, images, **WINDOW)
            arrays.append(co.avg_pool_backward(y, x.shape, **WINDOW))
        return arrays

    assert has_the_same_bits((1, 2, 7), results)


@pytest.mark.parametrize(
    "call",
    [
        "max_pool(ones(1, 1, 10**6, 10**6), 10**6)",
        "avg_pool(ones(1, 1, 4000, 4000), 2000, stride=1)",
        "max_pool_backward(ones(1, 1, 1001, 1001), ones(1, 1, 2000, 2000), 1000, stride=1)",
        "avg_pool_backward(ones(1, 1, 1001, 1001), (1, 1, 2000, 2000), 1000, stride=1)",
        "ctc_loss(ones(10**6, 1, 10**5), [[1]])",
    ],
    ids=lambda call: call.split("(")[0],
)
def test_ctrl_c_ends_a_long_call(call):
    code = f"""
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        co.set_num_threads(2)
        ones = lambda *shape: np.broadcast_to(np.float32(1), shape)

        def interrupt():
            global sent
            sent = time.process_time()
            os.kill(os.getpid(), signal.SIGINT)

        threading.Timer(0.2, interrupt).start()
        try:
            co.{call}
        except KeyboardInterrupt:
            print(time.process_time() - sent < 2)  # CPU time: under a second on each thread
    """
    assert run_code(code, timeout=60) == "True"


@any_device
@pytest.mark.slow
def test_arrays_of_more_than_2_to_the_31_elements():
    x = np.zeros((1, 3, 2**15, 2**15), np.uint8)
    x[0, -1, -2:, -2:] = [[1, 4], [3, 2]]
    y = co.max_pool(x, 2)
    assert y[0, -1, -1, -1] == y.sum() == 4
    y = co.space2depth(x, 2, order="crd")
    assert y[0, -4:, -1, -1].tolist() == [1, 4, 3, 2] and np.count_nonzero(y) == 4
