"""One node on ONNX's reference evaluator, which is kept from ignoring what the node asks for."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from .._base.types import Array
from ._protos import captured

# The evaluator's recurrent ops have just these activations.
_RECURRENT = {
    "GRU": [b"sigmoid", b"tanh"],
    "LSTM": [b"sigmoid", b"tanh", b"tanh"],
    "RNN": [b"tanh"],
}
_LENGTHS, _FIRST_STATE, _PEEPHOLES = 4, 5, 7  # among their inputs
_SEEDS = 1 << 31  # NumPy takes twice as many, which leaves room to count on.
_SCAN_OPTIONS = [f"scan_{side}_{x}" for side in ("input", "output") for x in ("axes", "directions")]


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
        self._seeds = count(int(self._attributes.get("seed", 0)) % _SEEDS)
        if "seed" in self._attributes:
            node = _with_linked_seed(node)
        # With no inputs declared, an op that is defined as a function takes the call's types.
        graph = helper.make_graph([node], "node", [], outputs)
        try:
            self._evaluator = ReferenceEvaluator(graph, opsets)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise NotImplementedError(f"{node.domain}.{node.op_type}".lstrip(".")) from error

    def __call__(self, *values: Any) -> list[Any]:
        """A result for each of the node's outputs, and None for those that it leaves out."""
        if self._node.op_type == "STFT" and values[0].ndim == 2:  # as PyTorch writes it
            return self._run([values[0][..., None], *values[1:]])
        if self._node.op_type in _RECURRENT and _at(values, _LENGTHS) is not None:
            return self._by_lengths(values)
        return self._run(values)

    def _run(self, values: Sequence[Any]) -> list[Any]:
        feed = {name: value for name, value in zip(self._inputs, values, strict=True) if name}
        results = iter(self._evaluator.run(None, feed, {"seed": next(self._seeds)}))
        return [next(results) if name else None for name in self._node.output]

    def _ignored_attribute(self) -> str | None:
        kind, given = self._node.op_type, self._attributes
        if kind == "Scan":
            return next((name for name in _SCAN_OPTIONS if any(given.get(name, ()))), None)
        if kind not in _RECURRENT:
            return None
        named = [name.lower() for name in given.get("activations", ())]
        if named not in ([], _RECURRENT[kind], 2 * _RECURRENT[kind]):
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


def _with_linked_seed(given: NodeProto) -> NodeProto:
    """The evaluator starts from the seed in every call, so each must bring another."""
    node = NodeProto()
    node.CopyFrom(given)
    next(x for x in node.attribute if x.name == "seed").ref_attr_name = "seed"
    return node


def _at(values: Sequence[Any], index: int) -> Any:
    return values[index] if index < len(values) else None


def _place(whole: Array, part: Array, samples: Array, axis: int) -> None:
    """Along the other axes, the part lies at the start."""
    key: list[Any] = [slice(length) for length in part.shape]
    key[axis] = samples
    whole[tuple(key)] = part
