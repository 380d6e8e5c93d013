"""What a new user meets: an import inside the clone, and an nvcc that will not do."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fresh_python import run_code, run_python

import pyconvops as co

CHECKOUT = Path(__file__).parents[2]
PACKAGE = Path(co.__path__[0])


def copy_package(folder, *left_out):
    ignore = shutil.ignore_patterns("__pycache__", "_cuda.*", *left_out)
    return shutil.copytree(PACKAGE, folder / "pyconvops", ignore=ignore)


def test_a_clone_without_kernels_gives_the_installed_copy(tmp_path):
    sources = copy_package(tmp_path, "*.so")
    (sources / "_functions/conv.py").write_text(
        "raise SystemExit('of another version than the kernels')"
    )
    code = """
        from pyconvops import autograd, graph
        print(co.conv([[[1, 2]]], [[[3.0]]]).tolist(), co.__file__, graph.__file__)
    """
    expected = f"[[[3.0, 6.0]]] {sources / '__init__.py'} {PACKAGE / 'graph' / '__init__.py'}"
    assert run_code(code, cwd=tmp_path) == expected


def test_a_clone_with_kernels_comes_before_the_installed_copy(tmp_path):
    built = copy_package(tmp_path)
    assert run_code("print(co._cpu.__file__)", cwd=tmp_path).startswith(str(built))


def test_a_clone_without_kernels_or_an_installed_copy_says_what_to_do(tmp_path):
    sources = copy_package(tmp_path, "*.so")
    # With -S and -E, Python sees neither site-packages nor PYTHONPATH.
    process = run_python("-S", "-E", "-c", "import pyconvops", cwd=tmp_path, check=False)
    last_line = process.stderr.splitlines()[-1]
    assert last_line.startswith(f"ImportError: {sources} has no compiled kernels")
    assert "`pip install .`" in last_line


@pytest.fixture(scope="module")
def build_folder(tmp_path_factory):
    """The tests share it, so that CMake examines the C++ compiler once."""
    pytest.importorskip("cmake")
    pytest.importorskip("pybind11")
    return tmp_path_factory.mktemp("build")


def configure(build_folder, package, release, choice):
    """Run CMake as setup.py does, beside an nvcc that tells its version and compiles nothing."""
    nvcc = package.parent / "nvcc"
    nvcc.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "release {release}, V{release}.0"\n')
    nvcc.chmod(0o755)
    options = {"Python_EXECUTABLE": sys.executable, "CONVOPS_MODULE_DIR": package}
    options["CONVOPS_CUDA"] = choice
    command = [sys.executable, "-m", "cmake", "-S", CHECKOUT, "-B", build_folder, "-U*CUDA*"]
    return subprocess.run(
        command + [f"-D{name}={value}" for name, value in options.items()],
        env=os.environ | {"PATH": f"{nvcc.parent}{os.pathsep}{os.environ['PATH']}", "CUDACXX": ""},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("release", "reason"),
    [("11.8", "is version 11.8, and 12 or later is needed"), ("12.4", "failed on a test program")],
)
def test_an_nvcc_that_will_not_do_is_left_out_and_named(build_folder, tmp_path, release, reason):
    package = copy_package(tmp_path)
    process = configure(build_folder, package, release, "AUTO")
    assert process.returncode == 0, process.stderr
    printed = run_python("-m", "pyconvops", cwd=tmp_path)
    assert f"cuda: False\nBuilt without CUDA: {tmp_path / 'nvcc'} {reason}" in printed

    assert configure(build_folder, package, release, "OFF").returncode == 0
    assert run_python("-m", "pyconvops", cwd=tmp_path).endswith("cuda: False")


def test_an_old_nvcc_is_an_error_if_cuda_was_asked_for(build_folder, tmp_path):
    process = configure(build_folder, copy_package(tmp_path), "11.8", "ON")
    assert process.returncode != 0
    assert "is version 11.8, and 12 or later is needed" in " ".join(process.stderr.split())
