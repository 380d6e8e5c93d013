"""The arguments of a Python call as one dict, by position or by keyword, in the caller's order."""

from typing import Any, TypeAlias

Given: TypeAlias = dict[int | str, Any]


def joined(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Given:
    return dict(enumerate(args)) | kwargs


def split(given: Given) -> tuple[list[Any], dict[str, Any]]:
    args = [value for place, value in given.items() if isinstance(place, int)]
    return args, {name: value for name, value in given.items() if isinstance(name, str)}
