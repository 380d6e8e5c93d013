"""ONNX's own node cases, from the installed package. With -s, this prints the counts."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, numpy_helper
from onnx_graphs import on_onnx_runtime, profile_of

from pyconvops.onnx import InferenceSession
from pyconvops.onnx._profile import INTERPRETED

LEAST_PASSED, LEAST_COMPILED = 0.99, 0.6


def value_of(x):
    if isinstance(x, TensorProto):
        return numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic) else x


def assert_expected(actual, expected, case):
    if isinstance(expected, list):
        for pair in zip(actual, map(value_of, expected), strict=True):
            assert_expected(*pair, case)
    elif expected.dtype.kind in "OSU":
        assert_array_equal(actual, expected)
    else:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert_allclose(actual.astype(complex), expected.astype(complex), case.rtol, case.atol)


def feed_of(case, inputs):
    return {
        x.name: value_of(value) for x, value in zip(case.model.graph.input, inputs, strict=False)
    }


def passing_session(load, case):
    """None if it fails in any way."""
    try:
        session = load(case.model)
        for inputs, outputs in case.data_sets:
            assert_expected(session.run(None, feed_of(case, inputs)), list(outputs), case)
    except Exception:
        return None
    return session


@pytest.mark.slow
def test_we_pass_what_onnx_runtime_passes():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The cases overflow and divide by zero as they are made.
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    theirs = [case for case in cases if passing_session(on_onnx_runtime, case)]
    failed, compiled = [], 0
    for case in theirs:
        if session := passing_session(InferenceSession, case):
            feed = feed_of(case, case.data_sets[0][0])
            compiled += not profile_of(session, feed).nodes[INTERPRETED]
        else:
            failed.append(case.name)
    passed = len(theirs) - len(failed)
    print(f"\nONNX Runtime passes {len(theirs)} of {len(cases)}, and we pass {passed} of those.")
    print(f"{compiled} run without the reference evaluator. We fail:", *failed, sep="\n  ")
    assert len(theirs) > len(cases) / 2
    assert passed >= LEAST_PASSED * len(theirs) and compiled >= LEAST_COMPILED * len(theirs)
