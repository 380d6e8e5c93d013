"""A model's inputs and outputs as it declares them, and the checks of a feed against those."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto, helper

from .._arrays.devices import is_cupy
from .._arrays.operands import addressable, as_array
from .._arrays.specs import spec_of
from .._base.arguments import show
from .._base.dtypes import native
from .._base.errors import ShapeError
from .._base.types import Array
from ._translations.operands import is_plain


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A length that varies is its name, or None if it has none."""

    name: str
    shape: list[int | str | None]
    type: str

    @classmethod
    def of(cls, value: ValueInfoProto) -> "NodeArg":
        return cls(value.name, _shape(value.type.tensor_type), _type_name(value.type))


def _shape(tensor: TypeProto.Tensor) -> list[int | str | None]:
    """Some exporters write -1 for a length that varies."""
    return [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or None
        for x in tensor.shape.dim
    ]


def _type_name(kind: TypeProto) -> str:
    if kind.HasField("sequence_type"):
        return f"seq({_type_name(kind.sequence_type.elem_type)})"
    if kind.HasField("optional_type"):
        return f"optional({_type_name(kind.optional_type.elem_type)})"
    if kind.HasField("map_type"):
        return (
            f"map({_element_name(kind.map_type.key_type)},{_type_name(kind.map_type.value_type)})"
        )
    return f"tensor({_element_name(kind.tensor_type.elem_type)})"


def _element_name(element: Any) -> str:
    return str(TensorProto.DataType.Name(element)).lower()


class Input:
    def __init__(self, name: str, kind: TypeProto) -> None:
        self._name, self.is_optional = name, kind.HasField("optional_type")
        kind = kind.optional_type.elem_type if self.is_optional else kind
        self._element = self._dtype = self._lengths = None
        if kind.HasField("sequence_type"):
            self._element = Input(name, kind.sequence_type.elem_type)
        elif kind.HasField("tensor_type"):
            self._dtype = helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
            if kind.tensor_type.HasField("shape"):
                self._lengths = _shape(kind.tensor_type)

    def checked(self, value: Any) -> Any:
        if value is None and self.is_optional:
            return None
        if self._element is not None:
            if not isinstance(value, (list, tuple)):
                raise TypeError(f"input {self._name!r} must be a list, got {show(value)}")
            return [self._element._array(element) for element in value]
        if self._dtype is None:
            return value
        array = self._array(value)
        if self._lengths is not None and not _fits(array.shape, self._lengths):
            raise ShapeError(
                f"input {self._name!r} has shape {array.shape}, but the model takes {self._lengths}"
            )
        return array

    def _array(self, value: Any) -> Any:
        name, dtype = f"input {self._name!r}", self._dtype
        if dtype is None:
            return self.checked(value)
        if is_cupy(value):
            raise TypeError(f"{name} is a CuPy array, but sessions run on the CPU; use .get()")
        array = as_array(name, value)
        is_text = dtype.kind == "O" and array.dtype.kind in "OSU"
        # Python's own numbers have no dtype, and take the model's if they are of its kind.
        is_untyped = type(value) in (list, tuple, bool, int, float)
        if is_text or (is_untyped and _can_convert(array, dtype)):
            array = array.astype(dtype)
        if native(array.dtype) != dtype:
            raise TypeError(f"{name} has dtype {array.dtype}, but the model takes {dtype}")
        if not is_plain(array):
            return array
        array = addressable(array)
        # Each new set of strides would be compiled anew.
        return array if spec_of(array).is_dense else np.array(array, order="C")


def _can_convert(array: Array, dtype: np.dtype[Any]) -> bool:
    if array.dtype.kind not in "biuf":
        return False
    with np.errstate(all="ignore"):
        return dtype.kind not in "biu" or bool((array.astype(dtype) == array).all())


def _fits(shape: tuple[int, ...], lengths: list[int | str | None]) -> bool:
    pairs = zip(shape, lengths, strict=False)
    return len(shape) == len(lengths) and all(n == m or not isinstance(m, int) for n, m in pairs)
