"""Which folder the package's modules are loaded from.

Python looks in the working directory first. In a clone, after ``pip install .``, it therefore finds
the sources, which have no kernels beside them. All other modules then come from the installed copy,
so that the kernels never run under Python code of another version.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec


def is_built() -> bool:
    return find_spec("._cpu", __package__) is not None


def installed_copy() -> str:
    """The first folder of this package on `sys.path` that has kernels for this Python."""
    sources = os.path.dirname(__file__)
    for entry in sys.path:
        folder = os.path.abspath(os.path.join(entry, os.path.basename(sources)))
        if PathFinder.find_spec("_cpu", [folder]):
            return folder
    raise ImportError(
        f"{sources} has no compiled kernels for {sys.executable}, and no other copy of pyconvops "
        "is installed there. In the clone, run `pip install .` with that Python."
    )
