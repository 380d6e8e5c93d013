"""Other libraries' arrays and dtypes that we cannot take are refused, by the argument's name."""

import ml_dtypes
import numpy as np
import pytest

import pyconvops as co
from pyconvops import _cpu, graph
from pyconvops import autograd as ag

ONES = np.ones((1, 1, 2, 2), np.float32)
LOGITS = np.ones((4, 1, 3), np.float32)
REFUSED_DTYPES = [
    kind
    for kind in vars(ml_dtypes).values()
    if isinstance(kind, type) and issubclass(kind, np.generic) and kind is not ml_dtypes.bfloat16
]

# The name that the error must give, and a call that passes `value` there.
PLACES = [
    ("x", lambda value: co.conv(value, ONES)),
    ("w", lambda value: co.deconv(ONES, value)),
    ("b", lambda value: co.conv(ONES, ONES, value)),
    ("out", lambda value: co.conv(ONES, ONES[..., :1, :1], out=value)),
    ("gy", lambda value: co.conv_backward(value, ONES, ONES)),
    ("x", lambda value: co.max_pool(value, 2)),
    ("x", lambda value: co.log_quantize(value)),
    ("w", lambda value: co.pack_log_weights(value)),
    ("logits", lambda value: co.ctc_loss(value, [[1]])),
    ("labels", lambda value: co.ctc_loss(LOGITS, value)),
    ("labels", lambda value: co.ctc_loss(LOGITS, [value])),
    ("input_lengths", lambda value: co.ctc_loss(LOGITS, [[1]], input_lengths=value)),
    ("data", ag.Variable),
    ("argument 0", lambda value: graph.compile(lambda x: x)(value)),
]


def assert_refused_everywhere(value, reason):
    for name, call in PLACES:
        with pytest.raises(TypeError, match=rf"(?s)^{name}\b.*({reason}|NumPy or CuPy array)"):
            call(value)


class Refusing:
    def __init__(self, error):
        self.error = error

    def refuse(self, *arguments, **options):
        raise self.error


class RefusingArray(Refusing):
    __array__ = Refusing.refuse


class RefusingDLPack(Refusing):
    __dlpack__ = Refusing.refuse

    def __dlpack_device__(self):
        return ONES.__dlpack_device__()


@pytest.mark.parametrize("holder", [RefusingArray, RefusingDLPack])
@pytest.mark.parametrize("error", [RuntimeError, BufferError, NotImplementedError, TypeError])
def test_whatever_numpy_fails_to_convert(holder, error):
    assert_refused_everywhere(holder(error("detach it first")), "detach it first")


@pytest.mark.parametrize("error", [MemoryError, OSError, KeyboardInterrupt])
def test_a_failure_that_is_not_the_arguments_passes_through(error):
    with pytest.raises(error):
        co.conv(RefusingArray(error()), ONES)


def test_pytorchs_tensors():
    torch = pytest.importorskip("torch")
    assert_refused_everywhere(torch.ones(ONES.shape, requires_grad=True), "requires grad")
    assert_refused_everywhere(torch.ones(ONES.shape, dtype=torch.bfloat16), "BFloat16")


@pytest.mark.parametrize("dtype", REFUSED_DTYPES, ids=lambda dtype: dtype.__name__)
def test_of_ml_dtypes_only_bfloat16_is_taken(dtype):
    for taken in np.float16, ml_dtypes.bfloat16:  # a repeated call must not let `dtype` through
        co.conv(ONES.astype(taken), ONES)
        co.conv_backward_weight(ONES, ONES, (1, 1, 1, 1), dtype=np.dtype(taken))
    array = np.ones(ONES.shape, dtype)
    assert_refused_everywhere(array, dtype.__name__)
    with pytest.raises(TypeError, match=f"^dtype .* got {dtype.__name__}"):
        co.conv_backward_weight(ONES, ONES, (1, 1, 1, 1), dtype=array.dtype)
    with pytest.raises(TypeError, match="incompatible function arguments"):
        _cpu.largest_magnitude(array[0, 0], np.empty(1))
