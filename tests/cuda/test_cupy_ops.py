"""What is particular to CuPy arrays in quantization, space2depth, pooling and CTC."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_cupy import cupy, needs_gpu, on_gpu, whole_numbers
from test_cupy import pytestmark as pytestmark

import pyconvops as co


def test_ctc_takes_labels_and_lengths_from_either_side():
    logits, spelling = whole_numbers((6, 2, 4)), ([[1, 2], [3, 3]], [6, 5], [1, 2])
    expected = co.ctc_loss(logits, *spelling)
    moved = [cupy.asarray(np.array(part)) for part in spelling]
    assert_allclose(co.ctc_loss(on_gpu(logits), *spelling).get(), expected, 1e-6)
    assert_allclose(co.ctc_loss(on_gpu(logits), *moved).get(), expected, 1e-6)
    assert_array_equal(co.ctc_loss(logits, *moved), expected)


def test_packed_weights_are_not_moved_silently():
    w = whole_numbers((3, 5))
    with pytest.raises(TypeError, match="w is on the host"):
        co.quantized_linear(on_gpu(w), co.pack_log_weights(w))
    with pytest.raises(TypeError, match="w is on GPU"):
        co.quantized_linear(w, co.pack_log_weights(on_gpu(w)))


@needs_gpu
@pytest.mark.parametrize("rows", [1, 7, 40])
def test_large_packed_weights(rows):
    x, w, b = (whole_numbers(shape) for shape in [(rows, 4104), (4100, 4104), 4100])
    y = co.quantized_linear(on_gpu(x), co.pack_log_weights(on_gpu(w)), on_gpu(b))
    assert_array_equal(y.get(), np.sign(x) @ np.sign(w).T + b)


@needs_gpu
def test_arrays_past_2_to_the_31_elements():
    x = cupy.zeros((1, 9, 2**14, 2**14), np.float16)
    x[0, -1, -2:, -2:] = cupy.asarray(np.array([[1, 7], [3, 2]], np.float16))
    y = co.max_pool(x, 2)
    assert y[0, -1, -1, -2:].get().tolist() == [0, 7]
    assert co.max_pool_backward(y, x, 2)[0, -1, -2:, -2:].get().tolist() == [[0, 7], [0, 0]]
    assert co.space2depth(x, 2, order="crd")[0, -4:, -1, -1].get().tolist() == [1, 7, 3, 2]
    assert co.log_quantize(x, max_exponent=5)[0, -1, -1, -3:].get().tolist() == [0, 4, 2]
