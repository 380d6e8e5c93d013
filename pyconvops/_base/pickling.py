"""Pickle stores a function as the name of its module, so that name must stay."""

import sys
from types import FunctionType


def publish(package_name: str, former_modules: tuple[str, ...] = ()) -> None:
    """Give a package's public functions its name, in place of their private modules'.

    Those that it loads on first use get the name then. The first release stored them all under
    `former_modules`, which now lead to the package.
    """
    package = sys.modules[package_name]
    for name in package.__all__:
        if isinstance(function := vars(package).get(name), FunctionType):
            function.__module__ = package_name
    for former in former_modules:
        sys.modules[f"{package_name}.{former}"] = package
