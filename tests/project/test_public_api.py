"""The public names and signatures are pinned, and a user's type checker accepts them.

After adding to the API, run `make public-api`, which writes public_api.txt again. No line
of that file may go, and a function may only gain keywords that have defaults.
"""

import importlib.util
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
from fresh_python import run_python

import pyconvops as co

TESTS = Path(__file__).parent
SUBMODULES = [m.name for m in pkgutil.iter_modules(co.__path__) if not m.name.startswith("_")]
ABSENT = [name for name in ("onnx", "torch") if not importlib.util.find_spec(name)]
MODULES = [co, *(importlib.import_module(f"pyconvops.{n}") for n in SUBMODULES if n not in ABSENT)]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def describe(name, value):
    if inspect.isclass(value):
        ours = [own for own in value.__mro__ if own.__module__.startswith("pyconvops")]
        bases = [
            base.__name__ for own in ours for base in own.__bases__ if base.__module__ == "builtins"
        ]
        yield f"class {name}({', '.join(bases)})"
        for member in sorted({member for own in ours for member in vars(own)}):
            if not member.startswith("_") or member == "__init__":
                yield from describe(f"{name}.{member}", getattr(value, member))
    else:
        yield f"{name}{signature(value) if callable(value) else ''}"


def public_api():
    for module in MODULES:
        yield f"module {module.__name__}"
        for name in sorted(getattr(module, "__all__", ())):
            yield from describe(name, getattr(module, name))


def test_names_and_signatures_are_as_pinned():
    pinned = (TESTS / "public_api.txt").read_text()
    for name in ABSENT:
        pinned = re.sub(rf"module pyconvops\.{name}\n(?:(?!module ).*\n)*", "", pinned)
    assert list(public_api()) == pinned.splitlines()


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_nothing_else_looks_public(module):
    names = {name for name in dir(module) if not name.startswith("_")}
    assert names - set(SUBMODULES) == set(getattr(module, "__all__", ()))


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_name_is_documented(module):
    manual = " ".join(page.read_text() for page in TESTS.parents[1].glob("docs/*.md"))
    for name in getattr(module, "__all__", ()):
        assert inspect.getdoc(getattr(module, name)), name
        assert re.search(rf"\b{name}\b", manual), name


def test_mypy_accepts_a_users_script(tmp_path):
    pytest.importorskip("mypy")
    run_python(TESTS / "typed_script.py", cwd=tmp_path)
    run_python("-m", "mypy", "--strict", "--config-file=", TESTS / "typed_script.py", cwd=tmp_path)


if __name__ == "__main__":
    print(*public_api(), sep="\n")
