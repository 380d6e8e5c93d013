"""What the tests of autograd and of the compiler share."""

import numpy as np
from layer_strategies import channels_last, is_channels_last

from pyconvops import autograd as ag
from pyconvops._arrays.devices import device_of
from pyconvops._arrays.specs import spec_of
from pyconvops._arrays.transfers import download
from pyconvops.graph._trace import placeholder, trace_graph, with_gradients

# The relative errors to allow between two ways of running a short network.
TOLERANCES = {"float64": 1e-11, "float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1}
TOLERANCES |= {"complex128": TOLERANCES["float64"], "complex64": TOLERANCES["float32"]}


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def normal_last(*shape, **options):
    return channels_last(normal(*shape, **options))


def host(value):
    """The NumPy array of a Variable or of a CuPy array."""
    array = value.data if isinstance(value, ag.Variable) else value
    return download(array)


def overwrite(array, values):
    """Assign in place, on the array's own device."""
    device_of(array).copy(values, array)


def assert_close(result, expected, tolerance=None, floor=0):
    """Relative to the largest value, or to `floor` where terms may cancel."""
    result, expected = host(result), host(expected)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    tolerance = TOLERANCES.get(result.dtype.name, 0) if tolerance is None else tolerance
    result, expected = result.astype(complex), expected.astype(complex)
    assert np.abs(result - expected).max(initial=0) <= tolerance * np.abs(expected).max(
        initial=floor
    )


def check_gradients(fn, arrays, put, order=1):
    """Compare each gradient with a central difference along a random direction.

    For the next order, the gradients become the function, of the operands and of gy.
    """
    variables = [ag.Variable(put(array)) for array in arrays]
    y = fn(*variables)
    gy = _like(host(y), seed=order)
    gradients = ag.grad(y, variables, put(gy))
    for i, (array, gradient) in enumerate(zip(arrays, gradients, strict=True)):
        assert (gradient.shape, gradient.dtype) == (array.shape, array.dtype)
        step = 1e-6 * _like(array, seed=10 + i)
        ahead, behind = (
            host(fn(*variables[:i], ag.Variable(put(np.asarray(moved))), *variables[i + 1 :]))
            for moved in (array + step, array - step)
        )
        measured = np.vdot(gy, ahead - behind).real / 2
        predicted = np.vdot(host(gradient), step).real
        assert abs(measured - predicted) <= 1e-6 * abs(measured) + 1e-13, f"operand {i}"

    def flat_gradients(gy, *xs):
        gradients = ag.grad(fn(*xs), xs, gy, create_graph=True)
        return ag.concatenate([gradient.reshape(-1) for gradient in gradients])

    if order > 1:
        check_gradients(flat_gradients, [gy, *arrays], put, order - 1)


def _like(array, seed):
    values = normal(*array.shape, seed=seed)
    return np.asarray(
        values + 1j * normal(*array.shape, seed=99) if array.dtype.kind == "c" else values
    )


def eager(fn, arrays, grad=None):
    """What the compiled function should return, as a flat list of arrays."""
    variables = [ag.Variable(array) for array in arrays]
    result = fn(*variables)
    results = list(result) if isinstance(result, tuple) else [result]
    if grad is not None:
        results += ag.grad(result, [variables[i] for i in grad])
    return [result.data for result in results]


def flat(result):
    return [x for part in result for x in flat(part)] if isinstance(result, tuple) else [result]


def assert_as_eager(compiled, fn, arrays, grad=None, floor=0):
    """The same values, dtypes and memory orders."""
    for result, expected in zip(flat(compiled(*arrays)), eager(fn, arrays, grad), strict=True):
        assert type(result) is type(expected)
        assert_close(result, expected, floor=floor)
        if expected.flags.c_contiguous:
            assert result.flags.c_contiguous
        if is_channels_last(expected):
            assert is_channels_last(result)


def traced(fn, *arrays, grad=None):
    """The graph before any rewrite."""
    inputs = [placeholder(spec_of(array)) for array in arrays]
    result = fn(*inputs)
    if grad is not None:
        result = with_gradients(result, [inputs[i] for i in grad])
    return trace_graph(inputs, result)[0]
