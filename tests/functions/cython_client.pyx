# Passes whatever a test gives it to pyconvops.cython_api. Structs come as dicts.

from libc.stdint cimport uintptr_t

from pyconvops cimport cython_api as co

include "manual.pxi"

constants = {
    "OK": co.OK, "BAD_ARGUMENT": co.BAD_ARGUMENT, "BAD_SHAPE": co.BAD_SHAPE,
    "OUT_OF_MEMORY": co.OUT_OF_MEMORY, "NO_MIN_EXPONENT": co.NO_MIN_EXPONENT,
    "float32": co.FLOAT32, "float64": co.FLOAT64, "float16": co.FLOAT16, "bfloat16": co.BFLOAT16,
    "zeros": co.ZEROS, "reflect": co.REFLECT, "symmetric": co.SYMMETRIC,
    "replicate": co.REPLICATE, "circular": co.CIRCULAR,
    None: co.NO_ACTIVATION, "relu": co.RELU, "relu6": co.RELU6, "leaky_relu": co.LEAKY_RELU,
    "sigmoid": co.SIGMOID, "tanh": co.TANH, "gelu": co.GELU, "gelu_tanh": co.GELU_TANH,
    "silu": co.SILU, "hardswish": co.HARDSWISH, "hardsigmoid": co.HARDSIGMOID,
}

ctypedef struct FutureProblem:
    co.Problem problem
    Py_ssize_t new_field


def default_problem():
    return co.default_problem()


cdef co.Array as_array(description) except *:
    if description is None:
        return co.no_array()
    cdef Py_ssize_t shape[9]
    cdef Py_ssize_t strides[9]
    cdef const Py_ssize_t* given_strides = NULL
    for axis, length in enumerate(description["shape"]):
        shape[axis] = length
    for axis, stride in enumerate(description["strides"] or ()):
        strides[axis] = stride
        given_strides = strides
    cdef uintptr_t address = description["data"]
    return co.array(
        <void*>address, description["dtype"], len(description["shape"]), shape, given_strides
    )


cdef outcome(int status):
    return status, "" if status == co.OK else co.last_error().decode()


def call(function, fields, arrays):
    cdef FutureProblem future
    cdef const co.Problem* problem = NULL
    if fields is not None:
        future.problem = fields
        future.new_field = fields.get("new_field", 0)
        problem = &future.problem
    cdef co.Array a[4]
    for i, description in enumerate(arrays):
        a[i] = as_array(description)
    cdef int which = ["conv", "linear", "conv_backward_input", "conv_backward_weight"].index(function)
    cdef int status
    with nogil:
        if which == 0:
            status = co.conv(problem, a[0], a[1], a[2], a[3])
        elif which == 1:
            status = co.linear(problem, a[0], a[1], a[2], a[3])
        elif which == 2:
            status = co.conv_backward_input(problem, a[0], a[1], a[2])
        else:
            status = co.conv_backward_weight(problem, a[0], a[1], a[2])
    return outcome(status)


def log_quantize(x, y, int min_exponent, int max_exponent):
    cdef co.Array source = as_array(x), result = as_array(y)
    with nogil:
        status = co.log_quantize(source, result, min_exponent, max_exponent)
    return outcome(status)
