"""What the first release pickled still loads. That release wrote the samples."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import pyconvops as co
from pyconvops import autograd as ag

DATA = Path(__file__).parents[1] / "data"


def load(name):
    pytest.importorskip("numpy._core.multiarray", reason="the samples hold NumPy 2's arrays")
    return pickle.loads((DATA / f"{name}_first_release.pickle").read_bytes())


def test_a_leaf_variable_keeps_its_data_and_gradient_and_goes_on_training():
    w = load("variable")
    assert (type(w), w.dtype) == (ag.Variable, np.float32)
    assert (w.data.tolist(), w.grad.tolist()) == ([[1.5, -2], [0.25, 4]], [[3, -4], [0.5, 8]])
    ag.linear(np.ones((1, 2), np.float32), w).sum().backward()
    assert w.grad.tolist() == [[4, -3], [1.5, 9]]
    assert pickle.loads(pickle.dumps(w)).grad.tolist() == w.grad.tolist()


@pytest.mark.parametrize(
    ("module", "function"),
    [("_conv", co.conv), ("_pool", co.max_pool), ("autograd._gradients", ag.grad)],
)
def test_functions_are_stored_by_their_public_names_and_load_by_their_old_ones(module, function):
    stored = f"cpyconvops.{module}\n{function.__name__}\n.".encode()
    assert pickle.loads(stored) is function
    assert b"._" not in pickle.dumps(function, 0)


def test_log_weights():
    w = load("log_weights")
    assert (type(w), w.shape, w.bits) == (co.LogWeights, (2, 3), 4)
    assert w.unpack().tolist() == [[1, -0.25, 2**-6], [0, 0.125, -1]]
    assert co.quantized_linear([[1.0, 1.0, 0.0]], w).tolist() == [[0.75, 0.125]]
