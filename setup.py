"""Has CMake build the extension modules. Everything else is in pyproject.toml."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


def cuda_choice():
    choices = {"": "AUTO", "0": "OFF", "1": "ON"}
    value = os.environ.get("PYCONVOPS_CUDA", "")
    if value not in choices:
        raise SystemExit(f"PYCONVOPS_CUDA must be 0, 1 or unset, got {value!r}")
    return choices[value]


class CMakeBuild(build_ext):
    def run(self):
        modules = Path(self.get_ext_fullpath("pyconvops._cpu")).resolve().parent
        if not self.inplace:
            for stale in modules.glob("*.so"):  # an earlier build may have chosen other modules
                stale.unlink()
        configure = [
            "--fresh",  # the cache would point into an earlier build's temporary environment
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-DCONVOPS_MODULE_DIR={modules}",
            f"-DCONVOPS_CUDA={cuda_choice()}",
            *(["-G", "Ninja"] if shutil.which("ninja") else []),
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        jobs = self.parallel or os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or os.cpu_count() or 1
        source = Path(__file__).resolve().parent
        subprocess.run(["cmake", "-S", source, "-B", self.build_temp, *configure], check=True)
        subprocess.run(["cmake", "--build", self.build_temp, "-j", str(jobs)], check=True)


setup(ext_modules=[Extension("pyconvops._cpu", sources=[])], cmdclass={"build_ext": CMakeBuild})
