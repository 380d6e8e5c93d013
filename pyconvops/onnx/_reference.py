"""One node on ONNX's reference evaluator, which is kept from ignoring what the node asks for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from .._base.types import Array
from ._protos import captured

# The evaluator's recurrent ops have these activations, whichever the node names.
_RECURRENT = {"GRU": [b"sigmoid", b"tanh"], "LSTM": [b"sigmoid", b"tanh", b"tanh"], "RNN": None}
_LENGTHS, _FIRST_STATE, _PEEPHOLES = 4, 5, 7  # among their inputs


class Reference:
    """It takes the node's inputs, and then the values that its subgraphs capture.

    Making one raises NotImplementedError if the evaluator lacks the op.
    """

    def __init__(self, node: NodeProto, opsets: dict[str, int]) -> None:
        # This import takes longer than loading most models, which never need it.
        from onnx.reference import ReferenceEvaluator

        self._node, self._inputs = node, [*node.input, *captured(node)]
        self._attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        if ignored := self._ignored_attribute():
            raise NotImplementedError(f"{node.op_type} with {ignored}")
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        # With no inputs declared, an op that is defined as a function takes the call's types.
        graph = helper.make_graph([node], "node", [], outputs)
        try:
            self._evaluator = ReferenceEvaluator(graph, opsets)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise NotImplementedError(f"{node.domain}.{node.op_type}".lstrip(".")) from error

    def __call__(self, *values: Any) -> list[Any]:
        """A result for each of the node's outputs, and None for those that it leaves out."""
        if self._node.op_type == "Optional":  # The evaluator would wrap it in a list.
            return [_at(values, 0)]
        if self._node.op_type in _RECURRENT and _at(values, _LENGTHS) is not None:
            return self._by_lengths(values)
        return self._run(values)

    def _run(self, values: Sequence[Any]) -> list[Any]:
        feed = {name: value for name, value in zip(self._inputs, values, strict=True) if name}
        results = iter(self._evaluator.run(None, feed))
        return [next(results) if name else None for name in self._node.output]

    def _ignored_attribute(self) -> str | None:
        if self._node.op_type not in _RECURRENT:
            return None
        given, usual = self._attributes, _RECURRENT[self._node.op_type]
        named = [name.lower() for name in given.get("activations", ())]
        if usual and named not in ([], usual, 2 * usual):
            return "other activations"
        return next((name for name in ("clip", "input_forget") if given.get(name)), None)

    def _by_lengths(self, values: Sequence[Any]) -> list[Any]:
        """The evaluator ignores sequence_lens, so the samples of each length run apart."""
        is_batch_first = bool(self._attributes.get("layout"))
        time, batch = (1, 0) if is_batch_first else (0, 1)
        lengths, steps = values[_LENGTHS], values[0].shape[time]
        if (lengths == steps).all():
            return self._run(values)
        if lengths.shape != (values[0].shape[batch],) or lengths.min() < 0 or lengths.max() > steps:
            raise ValueError(f"sequence_lens is {lengths}, for data of shape {values[0].shape}")
        results = [y if y is None else np.zeros_like(y) for y in self._run(values)]
        for length in np.unique(lengths[lengths > 0]):
            (samples,) = np.nonzero(lengths == length)
            part = list(values)
            part[0] = values[0].take(samples, batch).take(range(length), time)
            for i, state in enumerate(values[_FIRST_STATE:_PEEPHOLES], _FIRST_STATE):
                part[i] = state if state is None else state.take(samples, batch)
            for i, (whole, y) in enumerate(zip(results, self._run(part), strict=True)):
                if y is not None:
                    _place(whole, y, samples, 0 if is_batch_first else 2 if i == 0 else 1)
        return results


def _at(values: Sequence[Any], index: int) -> Any:
    return values[index] if index < len(values) else None


def _place(whole: Array, part: Array, samples: Array, axis: int) -> None:
    """Along the other axes, the part lies at the start."""
    key: list[Any] = [slice(length) for length in part.shape]
    key[axis] = samples
    whole[tuple(key)] = part
