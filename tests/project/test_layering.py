"""A call goes one way: each part imports only from those below it, and there is no circle."""

import ast
import graphlib
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import pyconvops as co

PACKAGE = Path(co.__path__[0])
CHECKOUT = Path(__file__).parents[2]

# From the bottom up. A part may import those before it.
PYTHON_PARTS = [
    *("_location", "_version", "_cpu", "cython_api", "_base", "_weights_file", "_arrays", "_ops"),
    *("_dask", "_functions", "autograd", "graph", "ndimage", "signal", "torch", "onnx"),
    *("__init__", "__main__"),
]
CPU_FOLDERS = ["core", "simd", "kernels", "elementwise", "conv", "ops", "filters", "bindings"]
CUDA_FOLDERS = ["nvidia", "frame", "elementwise", "conv", "ops", "bindings"]


def module_name(path):
    return ".".join(("pyconvops", *path.relative_to(PACKAGE).with_suffix("").parts))


def imported_modules(path):
    """Those of the package, also where a function imports them."""
    package = module_name(path).rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                names = f"{source}.{alias.name}", f"{source}.{alias.name}.__init__"
                yield next(name for name in (*names, source, f"{source}.__init__") if name in KNOWN)


KNOWN = {"pyconvops._cpu", *map(module_name, PACKAGE.rglob("*.py"))}
IMPORTS = {module_name(path): set(imported_modules(path)) for path in PACKAGE.rglob("*.py")}


def test_no_python_module_is_in_a_circle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == KNOWN


def test_python_imports_go_down():
    def floor(module):
        return PYTHON_PARTS.index(module.split(".")[1])

    upward = [(a, b) for a, imports in IMPORTS.items() for b in imports if floor(b) > floor(a)]
    assert upward == []


def test_only_the_two_dispatchers_import_the_dask_layer():
    importers = {a for a, imports in IMPORTS.items() if "pyconvops._dask.__init__" in imports}
    assert importers == {"pyconvops._functions.dispatch", "pyconvops.ndimage._filtering"}


def included_folders(folder, prefix=""):
    text = "".join(path.read_text() for path in (CHECKOUT / folder).rglob("*.*"))
    return set(re.findall(rf'#include "{prefix}(\w+)/', text))


@pytest.mark.parametrize("folder", CUDA_FOLDERS)
def test_cuda_includes_go_down(folder):
    included = included_folders(f"cuda/{folder}", "cuda/")
    assert folder in included
    assert included <= set(CUDA_FOLDERS[: CUDA_FOLDERS.index(folder) + 1])


@pytest.mark.parametrize("folder", CPU_FOLDERS)
def test_cpu_includes_go_down(folder):
    included = included_folders(f"csrc/{folder}")
    assert folder in included
    assert included <= set(CPU_FOLDERS[: CPU_FOLDERS.index(folder) + 1])
