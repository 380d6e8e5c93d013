"""Bad input gets SciPy's type of error, with the argument's name, and nothing is written."""

import sys
import types

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

from pyconvops import ndimage, signal

a, v = np.ones((3, 4)), np.ones(5)

# The call, with N and S for the two modules, and what the message says.
AS_IN_SCIPY = {
    "N.correlate(a, v)": "weights.ndim",
    "N.correlate(a, a[:0])": r"weights has shape \(0, 4\)",
    "N.correlate(a, a, mode='x')": "mode .* got 'x'",
    "N.correlate(a, a, mode=['wrap'] * 2)": "mode must be one for all",
    "N.correlate(a, a, np.zeros(3))": r"output has shape \(3,\)",
    "N.correlate(a, a, 'U3')": "output has dtype <U3",
    "N.correlate(a, a, complex)": "output has dtype complex128",
    "N.correlate(a, a, np.broadcast_to(0.0, a.shape))": "output is read-only",
    "N.correlate(a, a, origin=0.5)": "origin: 0.5",
    "N.correlate(a, a, origin=2)": "origin must be from -1 to 1 .* got 2",
    "N.correlate(a, a, cval=None)": "cval .* None",
    "N.correlate(a, a, cval=1j)": "cval .* 1j",
    "N.correlate(a, 1j * a, cval=1j)": "cval .* 1j",
    "N.correlate(a, v, axes=5)": "axes=5",
    "N.correlate(a.astype('f2'), a)": "input has dtype float16",
    "N.convolve1d(a, a)": r"weights has shape \(3, 4\)",
    "N.convolve1d(a, v, 3)": "axis 3",
    "N.gaussian_filter(a, (1, 2, 3))": r"sigma=\(1, 2, 3\)",
    "N.gaussian_filter(a, 'x')": "sigma .* 'x'",
    "N.gaussian_filter(a, 1, -1)": "order .* -1",
    "N.gaussian_filter(a, 1, axes=(1, -1))": r"axes .* \(1, -1\)",
    "N.gaussian_filter1d(a, 0)": "sigma",
    "N.gaussian_filter1d(a, -1)": "sigma=-1",
    "N.gaussian_laplace(a, 1, size=3)": "size",
    "N.uniform_filter1d(a, 0)": "size .* 0",
    "N.uniform_filter1d(a, 2.5)": "size: 2.5",
    "S.convolve(v[:0], v)": r"\(0,\) and \(5,\)",
    "S.convolve(a, v)": r"\(3, 4\) and \(5,\)",
    "S.convolve(v, v, 0)": "mode .* 0",
    "S.correlate(v, v, method='x')": "method .* 'x'",
    "S.correlate(a, a.T, 'valid')": r"\(3, 4\) and \(4, 3\)",
    "S.fftconvolve(a, a[:2], axes=1)": "axes=1",
    "S.convolve2d(a, a, boundary='x')": "boundary .* 'x'",
    "S.convolve2d(a, a, fillvalue=[1, 2])": r"fillvalue.* \[1, 2\]",
    "S.upfirdn(a, v)": r"h .* \(3, 4\)",
    "S.upfirdn(v, v, 0)": "up .* 0",
    "S.upfirdn(v, v, axis=2)": "axis 2",
    "S.upfirdn(v, v, mode='x')": "mode .* 'x'",
    "S.resample_poly(v, 2.5, 3)": "up .* 2.5",
    "S.resample_poly(v, 2, 3, window=a)": r"window .* \(3, 4\)",
    "S.resample_poly(v, 2, 3, padtype='mean', cval=1)": "cval=1",
}


@pytest.mark.parametrize(("call", "message"), AS_IN_SCIPY.items())
def test_errors_have_scipys_types(call, message):
    with pytest.raises(Exception) as theirs:
        eval(call, globals() | {"N": scipy.ndimage, "S": scipy.signal})
    with pytest.raises(theirs.type, match=message):
        eval(call, globals() | {"N": ndimage, "S": signal})


@pytest.mark.parametrize(
    "call",
    [
        lambda: ndimage.uniform_filter(a, 2**40),
        lambda: ndimage.uniform_filter1d(a, 2**48),
        lambda: ndimage.uniform_filter(a, 10**30),
        lambda: ndimage.gaussian_filter(a, 1e12),
        lambda: signal.upfirdn(v, v, 2**45),
    ],
)
def test_what_no_memory_holds(call):
    with pytest.raises(MemoryError):
        call()


def test_huge_factors_with_a_small_result():
    assert signal.upfirdn([2.0], v, 2**44, 2**45).tolist() == [2, 2, 2]
    assert signal.upfirdn([2.0], v, 2**44 + 1, 2**45).tolist() == [2, 0, 0]
    assert signal.upfirdn(v, v, 1, 2**47).tolist() == [1]


def test_a_cupy_array_is_sent_to_cupyx(monkeypatch):
    cupy = types.SimpleNamespace(ndarray=type("ndarray", (), {}))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    for call in (
        lambda x: ndimage.sobel(x),
        lambda x: ndimage.convolve(a, x),
        lambda x: signal.fftconvolve(v, x),
        lambda x: signal.resample_poly(x, 2, 3),
        lambda x: signal.resample_poly(v, 2, 3, window=x),
    ):
        with pytest.raises(TypeError, match=r"cupyx\.scipy"):
            call(cupy.ndarray())
