"""Lists, tuples and dicts, nested to any depth, as their leaves and a way to put those back."""

from collections.abc import Callable, Hashable, Iterator
from copy import copy
from operator import is_
from typing import Any


def is_branch(value: Any) -> bool:
    """A list or a dict that has made itself hashable is a leaf."""
    if isinstance(value, tuple):
        return True
    return isinstance(value, (list, dict)) and not isinstance(value, Hashable)


def children(branch: Any) -> Any:
    """Pairs of a key or an index, and what is there."""
    return branch.items() if isinstance(branch, dict) else enumerate(branch)


def leaves(tree: Any) -> Iterator[Any]:
    if is_branch(tree):
        for _, child in children(tree):
            yield from leaves(child)
    else:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same containers, with `function` of each leaf, taken in order.

    A tuple in which nothing changes stays the same object.
    """
    if not is_branch(tree):
        return function(tree)
    if isinstance(tree, tuple):
        items = [map_leaves(function, child) for child in tree]
        return tree if all(map(is_, items, tree)) else getattr(tree, "_make", tuple)(items)
    mapped = copy(tree)
    for key, child in children(tree):
        mapped[key] = map_leaves(function, child)
    return mapped
