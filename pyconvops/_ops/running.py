"""Running ops: one at once, or many as a routine that can be run again and again."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from .._arrays.device import Device
from .._arrays.devices import HOST
from .._arrays.operands import addressable
from .._arrays.specs import spec_of
from .._base.types import Array
from .nodes import Node, trace
from .op import Kernel, Op, View


def compute(op: Op, arrays: Sequence[Array], out: Array = None) -> Array:
    """The op's result: a view, or else `out` or a new array."""
    return compute_siblings(op, arrays, out)[op.place]


def compute_siblings(op: Op, arrays: Sequence[Array], out: Array = None) -> list[Array]:
    """All the results of one run of the op, of which its own goes to `out`."""
    specs = [spec_of(array) for array in arrays]
    device = specs[0].device
    with device.current():
        if isinstance(op, View):
            op.result(*specs)
            return [op.view(*arrays)]
        results = [
            out if out is not None and place == op.place else sibling.result(*specs).allocate()
            for place, sibling in enumerate(op.siblings())
        ]
        op.kernel(device)(*results, *map(addressable, arrays))
    return results


class Step(NamedTuple):
    """One run of a kernel. A result that nothing reads is None."""

    op: Op
    results: list[Node | None]
    operands: tuple[Node, ...]


def steps_of(nodes: Iterable[Node]) -> list[Step]:
    """The steps that write these nodes. Siblings are written together, where the first comes."""
    steps: list[Step] = []
    latest: dict[tuple[Op, tuple[Node, ...]], Step] = {}
    for node in nodes:
        if node.op is None or node.is_view:
            continue
        siblings = node.op.siblings()
        if len(siblings) == 1:
            steps.append(Step(node.op, [node], node.operands))
            continue
        key = siblings[0], node.operands
        if key not in latest or latest[key].results[node.op.place]:
            latest[key] = Step(siblings[0], [None] * len(siblings), node.operands)
            steps.append(latest[key])
        latest[key].results[node.op.place] = node
    return steps


class Routine:
    """Nodes in running order, with a kernel for each step. It holds no array of any call.

    A run fills a list with an array for each node. The caller supplies those of `given`, which
    may be results too, and the kernels add to those in `accumulating`.
    """

    def __init__(
        self, nodes: Collection[Node], given: Sequence[Node], accumulating: Collection[Node] = ()
    ) -> None:
        self.slots = {node: slot for slot, node in enumerate(given)}
        self.steps = list(map(_with_all_results, steps_of(nodes)))
        written = (node for step in self.steps for node in step.results if node)
        fresh = [node for node in written if node not in self.slots]
        views = [node for node in nodes if node.is_view and node not in self.slots]
        self.slots |= {node: slot for slot, node in enumerate(fresh + views, len(given))}

        self._allocators = [node.spec.allocator() for node in fresh]
        self._views = [
            (_on(node.spec.device, node.op.view), self.slots[node.operands[0]])
            for node in views
            if isinstance(node.op, View)
        ]
        self._kernels = [
            (
                _kernel_of(step, any(x in accumulating for x in step.results)),
                itemgetter(*(self.slots[x] for x in (*step.results, *step.operands) if x)),
            )
            for step in self.steps
        ]

    def run(self, arrays: list[Array]) -> list[Array]:
        """Add the other arrays to the given ones, and then run the kernels."""
        self._complete(arrays)
        for kernel, pick in self._kernels:
            kernel(*pick(arrays))
        return arrays

    def _complete(self, arrays: list[Array]) -> None:
        for allocate in self._allocators:
            arrays.append(allocate())
        for view, base in self._views:
            arrays.append(view(arrays[base]))


def _with_all_results(step: Step) -> Step:
    """With nodes also for those that nothing reads, since the kernel writes them too."""
    if None not in step.results:
        return step
    results = zip(step.results, step.op.siblings(), strict=True)
    return step._replace(results=[x or trace(sibling, *step.operands) for x, sibling in results])


def _kernel_of(step: Step, accumulate: bool) -> Kernel:
    device = next(filter(None, step.results)).spec.device
    return _on(device, step.op.kernel(device, accumulate))


def _on(device: Device, function: Callable[..., Any]) -> Callable[..., Any]:
    return function if device is HOST else partial(_call_on, device, function)


def _call_on(device: Device, function: Callable[..., Any], *arrays: Array) -> Any:
    with device.current():
        return function(*arrays)
