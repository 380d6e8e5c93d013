"""The session."""

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
from onnx import ModelProto

from .._base.arguments import show
from ._loading import load
from ._runner import Runner
from ._signature import Input, NodeArg


class InferenceSession:
    """An ONNX model that is ready to run, with the interface of ONNX Runtime's class of this name.

    The model is compiled in the first call with each set of input shapes.

    Parameters
    ----------
    path_or_bytes : str, path, bytes or onnx.ModelProto
        A model with external data must be given by its path.
    sess_options, providers, provider_options
        Accepted and ignored. Models run on the CPU, on `pyconvops.get_num_threads()` threads.

    Raises
    ------
    ValueError
        If the file is damaged, or no ONNX model.
    NotImplementedError
        If it has ops that are not standard, or that ONNX's reference evaluator lacks.
    """

    __module__ = "pyconvops.onnx"

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | ModelProto,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
    ) -> None:
        self._model = model = load(path_or_bytes)
        declared = (*model.inputs, *model.inputs_with_defaults)
        self._inputs = {x.name: Input(x.name, x.type) for x in declared}
        self._required = [x.name for x in model.inputs]
        self._places = {x.name: i for i, x in enumerate(model.outputs)}
        # By the initializers that a feed overrides, which are then no constants.
        self._runners: dict[frozenset[str], Runner] = {}
        self._runner_for(())
        self._accepted_layout: list[Any] | None = None

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a feed needs, each with a `name`, a `shape` and a `type`."""
        return [NodeArg.of(x) for x in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, each with a `name`, a `shape` and a `type`."""
        return [NodeArg.of(x) for x in self._model.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """Compute the named outputs, or all if there are no names. Threads may call it at once.

        `input_feed` has an array for each input's name. `run_options` is ignored.
        """
        places = None if output_names is None else self._places_of(output_names)
        # Each line of Python is slow after a network has flushed the caches, so a feed that is laid
        # out like the last one, which needed no conversion, skips the checks.
        feed, layout = input_feed, _layout_of(input_feed)
        if layout is None or layout != self._accepted_layout:
            feed = self._checked(input_feed)
            is_unchanged = list(map(id, feed.values())) == list(map(id, input_feed.values()))
            self._accepted_layout = layout if is_unchanged else None
        outputs = self._runner_for(feed)(feed)
        if places is None:
            return outputs
        return [copy(outputs[i]) if i in places[:n] else outputs[i] for n, i in enumerate(places)]

    def _runner_for(self, fed: Iterable[str]) -> Runner:
        model = self._model
        overridden = frozenset(name for name in fed if name in model.weights)
        if overridden not in self._runners:
            weights = {name: x for name, x in model.weights.items() if name not in overridden}
            self._runners.setdefault(overridden, Runner(model.graph, model.opsets, weights))
        return self._runners[overridden]

    def _places_of(self, names: Any) -> list[int] | None:
        if isinstance(names, (str, Mapping)) or not isinstance(names, Iterable):
            raise TypeError(f"output_names must be None or a list of names, got {show(names)}")
        names = list(names)
        for name in names:
            if not isinstance(name, str) or name not in self._places:
                raise ValueError(f"the model has no output {name!r}, only {list(self._places)}")
        return [self._places[name] for name in names] or None

    def _checked(self, feed: Any) -> dict[str, Any]:
        if not isinstance(feed, Mapping):
            raise TypeError(f"input_feed must be a dict of arrays by name, got {show(feed)}")
        for name in feed:
            if name not in self._inputs:
                raise ValueError(f"the model has no input {name!r}; it takes {self._required}")
        if missing := [x for x in self._required if not (x in feed or self._inputs[x].is_optional)]:
            raise ValueError(f"input_feed lacks the inputs {missing}; it has {list(feed)}")
        # In one order, whichever the caller's is, since that is a part of each stage's key.
        names = dict.fromkeys([*self._required, *sorted(feed)])
        return {name: self._inputs[name].checked(feed.get(name)) for name in names}


def _layout_of(feed: Any) -> list[Any] | None:
    """All that the checks read of a feed, if it is a dict of plain arrays."""
    if type(feed) is not dict:
        return None
    layout = []
    for name, x in feed.items():
        if type(x) is not np.ndarray:
            return None
        layout.append((name, x.dtype, x.shape, x.strides, x.flags.aligned))
    return layout
