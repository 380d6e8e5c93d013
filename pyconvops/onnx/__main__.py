"""Run an ONNX model on made-up inputs, and say what runs where and how long each op takes."""

import argparse
import textwrap
import timeit
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper

from .._base.dtypes import is_float
from ._profile import PLACES, Profile
from ._session import InferenceSession
from ._signature import NodeArg

_ROUNDS = 5  # Each time is the least of so many.
_WIDTH = 100
_SOME_LENGTH = 224


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, lengths = text.rpartition("=")
    if not name or not all(n.strip().isdecimal() for n in lengths.split(",") if lengths):
        raise argparse.ArgumentTypeError(f"{text!r} is not like x=1,3,224,224")
    return name, tuple(int(n) for n in lengths.split(",") if lengths)


def _made_up(value: ValueInfoProto, shape: tuple[int, ...] | None) -> Any:
    """Random floats, or else ones. A batch axis that varies has length 1."""
    declared = NodeArg.of(value)
    if not value.type.HasField("tensor_type"):
        raise ValueError(f"cannot make up input {value.name!r}, which is a {declared.type}")
    if shape is None:
        if not all(isinstance(n, int) for n in declared.shape[1:]):
            batch, *others = declared.shape
            lengths = [batch if isinstance(batch, int) else 1]
            lengths += [n if isinstance(n, int) else _SOME_LENGTH for n in others]
            raise ValueError(
                f"input {value.name!r} has shape {declared.shape}; give its lengths, as in "
                f"--shape {value.name}={','.join(map(str, lengths))}"
            )
        shape = tuple(n if isinstance(n, int) else 1 for n in declared.shape)
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    if is_float(dtype):
        return np.asarray(np.random.default_rng(0).uniform(0.5, 1, shape), dtype)
    return np.ones(shape, dtype)


def _report(session: InferenceSession, feed: dict[str, Any]) -> Iterator[str]:
    call = partial(session.run, None, feed)
    first, *later = timeit.repeat(call, repeat=1 + _ROUNDS, number=1)
    profiles = [Profile(session._runner_for(feed), feed) for _ in range(_ROUNDS)]
    for place in PLACES:
        nodes = profiles[0].nodes[place]
        kinds = ", ".join(f"{count}\xa0{kind}" for kind, count in nodes.most_common()) or "nothing"
        line = textwrap.fill(f"{place + ':':13}{kinds}", _WIDTH, subsequent_indent=" " * 13)
        yield line.replace("\xa0", " ")
    counts = {name: len(seconds) for name, seconds in profiles[0].seconds.items()}
    totals = {
        name: min(sum(x.seconds[name]) for x in profiles if name in x.seconds) for name in counts
    }
    yield f"\n{'ms':>9} {'share':>6} {'steps':>6}  op"
    for name in sorted(totals, key=totals.__getitem__, reverse=True):
        share = totals[name] / sum(totals.values())
        yield f"{1000 * totals[name]:9.3f} {share:6.1%} {counts[name]:6}  {name}"
    yield f"\nA call takes {1000 * min(later):.3f} ms. The first took {1000 * first:.0f} ms."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m pyconvops.onnx", description=__doc__)
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="NAME=1,3,224,224",
        help="the shape of an input whose lengths vary; repeat it for others",
    )
    arguments = parser.parse_args()
    shapes = dict(arguments.shape)
    try:
        session = InferenceSession(arguments.model)
        inputs = {x.name: x for x in session._model.inputs}
        if unknown := shapes.keys() - inputs.keys():
            raise ValueError(f"the model has no input {min(unknown)!r}; it takes {list(inputs)}")
        feed = {name: _made_up(x, shapes.get(name)) for name, x in inputs.items()}
        report = list(_report(session, feed))
    except (NotImplementedError, OSError, TypeError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    print(*report, sep="\n")


if __name__ == "__main__":
    main()
