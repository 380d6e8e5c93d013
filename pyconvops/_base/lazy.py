"""Public names whose modules are imported on first use: a program pays only for what it calls."""

import os
import sys
import threading
from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any

# A fork waits for an import on another thread. The child would inherit that module's lock without
# the thread that releases it.
_importing = threading.RLock()
os.register_at_fork(
    before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
)


def load_on_first_use(
    package_name: str, modules: Mapping[str, Collection[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a package that takes these names from these modules."""
    package = sys.modules[package_name]
    homes = {name: module for module, names in modules.items() for name in names}

    def __getattr__(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
        with _importing:
            value = getattr(import_module(homes[name], package_name), name)
        value.__module__ = package_name  # which pickle stores
        setattr(package, name, value)
        return value

    def __dir__() -> list[str]:
        return sorted({*vars(package), *homes})

    return __getattr__, __dir__
