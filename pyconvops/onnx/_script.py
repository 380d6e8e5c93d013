"""A graph's operations, less all that is dead, repeated or constant."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._operations import Operation
from ._translations import TAKE_QUANTIZED_WEIGHTS
from ._translations.operands import UnsupportedError, is_small, materialized


class Script(NamedTuple):
    operations: Sequence[Operation]
    constants: Mapping[str, Any]
    outputs: Sequence[str]
    last_reads: Mapping[str, int]  # the position of each value's last reader
    dropped: Counter[str]  # the nodes of each type that are not among the operations

    @classmethod
    def of(
        cls, given: Sequence[Operation], weights: Mapping[str, Any], outputs: Sequence[str]
    ) -> "Script":
        constants = dict(weights)
        operations = _unfolded(_needed(given, outputs), constants, outputs)
        operations = _distinct(operations, constants, outputs)
        last_reads = {name: i for i, step in enumerate(operations) for name in step.inputs}
        last_reads |= dict.fromkeys(outputs, len(operations))
        constants = {name: x for name, x in constants.items() if name in last_reads}
        dropped = Counter(x.kind for x in given) - Counter(x.kind for x in operations)
        return cls(operations, constants, outputs, last_reads, dropped)


def _needed(operations: Sequence[Operation], outputs: Collection[str]) -> list[Operation]:
    read, needed = set(outputs), []
    for operation in reversed(operations):
        if not read.isdisjoint(filter(None, operation.outputs)):
            needed.append(operation)
            read.update(operation.inputs)
    return needed[::-1]


def _unfolded(
    operations: Sequence[Operation], constants: dict[str, Any], outputs: Collection[str]
) -> list[Operation]:
    """Those that are left, once all that follows from the constants has been added to them."""
    readers = defaultdict(set, {name: {"the caller"} for name in outputs})
    for operation in operations:
        for name in operation.inputs:
            readers[name].add(operation.kind)
    left = []
    for operation in operations:
        if (results := _constant_results(operation, constants)) is None:
            left.append(operation)
            continue
        for name, result in zip(operation.outputs, results, strict=False):
            # Weights stay a node that dequantizes them, so that a layer can find their eight bits.
            is_weights = readers[name] <= TAKE_QUANTIZED_WEIGHTS
            if name:
                constants[name] = result if is_weights else materialized(result)
    return left


def _constant_results(operation: Operation, constants: Mapping[str, Any]) -> list[Any] | None:
    if not all(name in constants for name in operation.inputs if name):
        return None
    try:
        with np.errstate(all="ignore"):
            return operation.trace([constants.get(name) for name in operation.inputs])
    except (UnsupportedError, ValueError):  # A faulty node may be in a branch that no call takes.
        return None


def _distinct(
    operations: Sequence[Operation], constants: Mapping[str, Any], outputs: Collection[str]
) -> list[Operation]:
    """Exporters repeat their shape arithmetic, and every new shape would trace each copy."""
    first: dict[Hashable, Any] = {}
    renamed = {
        name: first.setdefault((x.dtype, x.shape, x.tobytes()), name)
        for name, x in constants.items()
        if is_small(x)
    }
    distinct = []
    for operation in operations:
        operation.inputs = tuple(renamed.get(name, name) for name in operation.inputs)
        earlier = first.setdefault((operation.identity, operation.inputs), operation)
        if earlier is operation or any(name in outputs for name in operation.outputs):
            distinct.append(operation)
        else:
            renamed.update(zip(operation.outputs, earlier.outputs, strict=True))
    return distinct
