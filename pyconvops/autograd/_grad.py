"""Gradients as Variables."""

from collections.abc import Sequence

from .._base.arguments import as_bool, show
from .._base.types import Array
from ._backward import find_gradients
from ._variable import Variable


def grad(
    y: Variable, xs: Sequence[Variable], gy: Array | None = None, *, create_graph: bool = False
) -> tuple[Variable, ...]:
    """The gradients of `y` with respect to `xs`. No Variable's `grad` is touched.

    Parameters
    ----------
    y : Variable
        The result to differentiate.
    xs : sequence of Variables
        Leaves, or results on the way from them to `y`.
    gy : array or Variable, optional
        The gradient of `y`. It is needed unless `y` is a scalar.
    create_graph : bool
        Record how the gradients are computed, so that they can be differentiated in turn.

    Returns
    -------
    tuple of Variables
        One for each of `xs`, with zeros for one that `y` does not depend on.

    Examples
    --------
    >>> from pyconvops import autograd as ag
    >>> x = ag.Variable(np.array(2.0))
    >>> (slope,) = ag.grad(x**3, [x], create_graph=True)
    >>> ag.grad(slope, [x])
    (Variable(array(12.)),)
    """
    create_graph = as_bool("create_graph", create_graph)
    if not isinstance(y, Variable):
        raise TypeError(f"y must be a Variable, got {show(y)}")
    if not isinstance(xs, (list, tuple)):
        raise TypeError(f"xs must be a list or tuple of Variables, got {show(xs)}")
    for i, x in enumerate(xs):
        if not isinstance(x, Variable):
            raise TypeError(f"xs[{i}] must be a Variable, got {show(x)}")
        if not x._tracked:
            raise ValueError(
                f"xs[{i}] was computed from constants alone, so its uses were not recorded; "
                "wrap it in Variable() before using it"
            )
    results = find_gradients(y, xs, gy, create_graph)
    return tuple(Variable._of(x._stored, x._op, x._operands, x._siblings) for x in results)
