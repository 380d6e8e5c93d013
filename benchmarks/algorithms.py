"""What the cost model expects of each algorithm, beside what it takes."""

from functools import partial

from pyconvops import _cpu
from pyconvops._base.dtypes import arithmetic_code, arithmetic_type
from pyconvops._ops.layers.layer import Problem

from .layers import PASSES, Layer
from .tables import format_time
from .timing import Call


def estimates(layer: Layer, pass_name: str, x, w, gy, constant_weights=False) -> dict[str, float]:
    """The algorithms that apply, the model's pick first, with their estimated cycles on a core."""
    which = PASSES.index(pass_name)
    if layer.op == "deconv":  # a convolution with the roles of x and y exchanged
        x, gy, which = gy, x, (1, 0, 2)[which]
    problem = Problem(
        arithmetic_code(arithmetic_type(x.dtype, w.dtype)),
        layer.groups,
        stride=layer.stride,
        dilation=layer.dilation,
        before=layer.padding,
        after=layer.padding,
    )
    return _cpu.conv_candidates(problem, which, x, w, gy, constant_weights)


def _run_forced(algorithm: str, call: Call):
    _cpu.force_conv_algorithm(algorithm)
    try:
        return call()
    finally:
        _cpu.force_conv_algorithm("")


def forced(algorithm: str, call: Call) -> Call:
    return partial(_run_forced, algorithm, call)


def describe(algorithms: list[dict]) -> str:
    """A line for each. With a perfect model, all would show the same estimated cycles a second."""
    fastest = min(algorithms, key=lambda a: a["time"])
    return "\n".join(
        f"    {a['name']:24}{format_time(a['time']):>9}   model {a['cycles'] / 1e6:8.3f} Mcycles"
        f" ({a['cycles'] / a['time'] / 1e9:4.1f} G/s)"
        + " picked" * (a is algorithms[0])
        + f" fastest, by {algorithms[0]['time'] / a['time']:.2f}"
        * (a is fastest is not algorithms[0])
        for a in algorithms
    )
