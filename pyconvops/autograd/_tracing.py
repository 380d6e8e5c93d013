"""How Variables reach the compiler while it traces a function."""

import threading
from collections.abc import Iterable
from typing import Any, Protocol

from .._types import Array
from ._nodes import Node


class Tracer(Protocol):
    """It stands between the traced function and each Variable. A value is an array or a Node."""

    def adopt(self, variable: Any) -> None:
        """Note that the function has made this Variable. It closes over all others."""

    def value_of(self, variable: Any) -> Array:
        """What the Variable holds, as the function sees it."""

    def assign(self, variable: Any, value: Array) -> None:
        """Make the Variable hold another value."""

    def data_of(self, variable: Any) -> Array:
        """The Variable's array, or its Node if it depends on the function's arguments."""

    def depends_on_arguments(self, variables: Iterable[Any]) -> bool:
        """Whether any of them does."""

    def grad_of(self, variable: Any) -> Array:
        """The Variable's `grad`."""

    def constant(self, array: Array) -> Node:
        """The node of an array that a traced op reads."""


class _ThisThread(threading.local):
    tracer: Tracer | None = None


this_thread = _ThisThread()
