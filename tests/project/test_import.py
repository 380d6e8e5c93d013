"""What an import loads, and that a name which loads on first use behaves like any other."""

import ast
from pathlib import Path

import pytest
from fresh_python import run_code

import pyconvops as co


def modules_loaded_by(code):
    prelude = "import sys; sys.modules['threadpoolctl'] = None\nimport numpy\n"
    prelude += "before = set(sys.modules)\nimport pyconvops as co\n"
    return set(run_code(f"{code}\nprint(*set(sys.modules) - before)", prelude=prelude).split())


SLOW_TO_IMPORT = {"pathlib", "shutil", "zipfile"}


def test_an_import_loads_the_runtime_and_no_op():
    loaded = modules_loaded_by("co.config(), dir(co), hasattr(co, 'convolve')")
    functions = {name for name in loaded if name.startswith("pyconvops._functions.")}
    assert functions == {"pyconvops._functions.runtime", "pyconvops._functions.cpu_count"}
    assert "pyconvops._cpu" in loaded
    assert not loaded & {"pyconvops._ops", "dataclasses", *SLOW_TO_IMPORT}


def test_a_convolution_loads_no_other_function():
    loaded = modules_loaded_by("co.conv([[[1, 2]]], [[[1.0]]])") - modules_loaded_by("")
    functions = {name.split(".")[-1] for name in loaded if name.startswith("pyconvops._functions.")}
    assert functions == {"conv", "dispatch", "gradients"}
    assert not loaded & SLOW_TO_IMPORT


def test_numpy_is_the_only_dependency():
    code = """
        import sys
        sys.modules["threadpoolctl"] = None
        import numpy
        known = {*sys.stdlib_module_names, *(name.partition(".")[0] for name in sys.modules)}
        import pyconvops as co
        from pyconvops import *
        co.conv([[[1, 2]]], [[[1.0]]])
        loaded = {name.partition(".")[0] for name in sys.modules} - known
        print(loaded, "pyconvops._cuda" in sys.modules)
    """
    assert run_code(code, prelude="") == "{'pyconvops'} False"


def test_type_checkers_see_the_names_that_a_program_gets():
    seen = set()
    for node in ast.walk(ast.parse(Path(co.__file__).read_text())):
        if isinstance(node, ast.ImportFrom):
            seen |= {alias.name for alias in node.names if alias.asname is None}
    assert seen - {"_location"} == set(co.__all__)


@pytest.mark.parametrize(
    "check",
    [
        "set(co.__all__) <= set(dir(co))",
        "'conv_backward(gy' in pydoc.plain(pydoc.render_doc(co))",
        "pickle.loads(b'cpyconvops._pool\\nmax_pool\\n.') is co.max_pool",
        "all(b'._' not in pickle.dumps(getattr(co, name), 0) for name in co.__all__)",
    ],
)
def test_a_name_is_there_before_its_first_use(check):
    assert run_code(f"import pickle, pydoc\nprint({check})") == "True"


def test_a_wrong_name_is_the_usual_error():
    with pytest.raises(AttributeError, match="module 'pyconvops' has no attribute 'convolve'"):
        _ = co.convolve


def test_threads_may_use_names_first_all_at_once():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        names = co.__all__ * 2
        with ThreadPoolExecutor(len(names)) as pool:
            values = list(pool.map(lambda name: getattr(co, name), names))
        print(values == [getattr(co, name) for name in names])
    """
    assert run_code(code) == "True"


def test_a_child_that_is_forked_during_a_first_use_can_use_the_name():
    code = """
        import os, sys, threading
        from fresh_python import status_of_fork

        importing, forking = threading.Event(), threading.Event()
        os.register_at_fork(before=forking.set)

        def pause(event, arguments):
            if event == "import" and arguments[0] == "pyconvops._functions.dispatch":
                importing.set()
                forking.wait()

        sys.addaudithook(pause)
        threading.Thread(target=lambda: co.conv).start()
        importing.wait()
        print(status_of_fork(lambda: co.conv([[[2]]], [[[3.0]]]) == 6))
    """
    assert run_code(code) == "0"
