# pyconvops for other extensions: `from pyconvops cimport cython_api as co`. See docs/cython.md.
#
# Compiled clients depend on every name, value and field here. New ones only go at the end.

from libc.string cimport memset

cdef enum:  # what each function returns
    OK = 0
    BAD_ARGUMENT = 1
    BAD_SHAPE = 2
    OUT_OF_MEMORY = 3
    FAILED = 4

cdef enum:  # Array.dtype
    FLOAT32 = 0
    FLOAT64 = 1
    FLOAT16 = 2
    BFLOAT16 = 3

cdef enum:  # Problem.padding_mode
    ZEROS = 0
    REFLECT = 1
    SYMMETRIC = 2
    REPLICATE = 3
    CIRCULAR = 4

cdef enum:  # Problem.activation
    NO_ACTIVATION = 0
    RELU = 1
    RELU6 = 2
    LEAKY_RELU = 3
    SIGMOID = 4
    TANH = 5
    GELU = 6
    GELU_TANH = 7
    SILU = 8
    HARDSWISH = 9
    HARDSIGMOID = 10

cdef enum:  # a min_exponent under which nothing rounds to zero
    NO_MIN_EXPONENT = -4096

ctypedef struct Array:
    void* data
    int dtype
    int ndim
    Py_ssize_t shape[8]
    Py_ssize_t strides[8]  # in bytes

ctypedef struct Problem:
    size_t size  # of this struct, as the client was compiled
    Py_ssize_t groups
    Py_ssize_t stride[6]
    Py_ssize_t dilation[6]
    Py_ssize_t pad_before[6]
    Py_ssize_t pad_after[6]
    int padding_mode
    int activation
    double slope  # of LEAKY_RELU
    bint direct
    bint accumulate

cdef int conv(const Problem* problem, Array x, Array w, Array b, Array y) noexcept nogil
cdef int conv_backward_input(const Problem* problem, Array gy, Array w, Array gx) noexcept nogil
cdef int conv_backward_weight(const Problem* problem, Array gy, Array x, Array gw) noexcept nogil
cdef int linear(const Problem* problem, Array x, Array w, Array b, Array y) noexcept nogil
cdef int log_quantize(Array x, Array y, int min_exponent, int max_exponent) noexcept nogil

# Why this thread's last failed call failed.
cdef const char* last_error() noexcept nogil


cdef inline Problem default_problem() noexcept nogil:
    cdef Problem problem
    cdef int axis
    memset(&problem, 0, sizeof(Problem))
    problem.size = sizeof(Problem)
    problem.groups = 1
    problem.slope = 0.01
    for axis in range(6):
        problem.stride[axis] = 1
        problem.dilation[axis] = 1
    return problem


cdef inline Array no_array() noexcept nogil:
    cdef Array absent
    memset(&absent, 0, sizeof(Array))
    return absent


# With `strides` NULL, the elements are in C order.
cdef inline Array array(
    const void* data, int dtype, int ndim, const Py_ssize_t* shape, const Py_ssize_t* strides
) noexcept nogil:
    cdef Array result = no_array()
    cdef size_t dense = 4 if dtype == FLOAT32 else 8 if dtype == FLOAT64 else 2
    cdef int axis
    result.data = <void*>data
    result.dtype = dtype
    result.ndim = ndim
    for axis in reversed(range(ndim if ndim <= 8 else 0)):
        result.shape[axis] = shape[axis]
        result.strides[axis] = <Py_ssize_t>dense if strides == NULL else strides[axis]
        dense *= <size_t>shape[axis]
    return result
