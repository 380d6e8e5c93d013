"""Check what users install: an sdist, the wheels that it builds, and an install from a git URL.

One wheel is for the oldest Python and NumPy, and must pass auditwheel. The other is for the newest,
and is built by clang with libc++. Each must pass the tests in a new environment.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
MAX_INSTALLED_BYTES = 15 * 10**6
SHIPPED = ("py.typed", "_cpu.pyi", "cython_api.pxd")
OLDEST_PYTHON = "3.10"
WITHOUT_CUDA = {"PYCONVOPS_CUDA": "0"}
WITH_CLANG = {"CXX": "clang++-16", "CXXFLAGS": "-stdlib=libc++"}
QUICK_TESTS = ("layers", "operands", "errors", "repeated_calls", "runtime", "cython_api")
# These need packages that the new environment lacks.
LEFT_OUT = ("dask", *(f"project/test_{name}.py" for name in ("docs", "examples", "benchmarks")))


def run(*command, cwd, **variables):
    print("+", *command, flush=True)
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=inherited | variables, check=True)


def only(paths):
    (path,) = paths
    return path


def pip(python, command, *arguments, **variables):
    tool = sys.executable, "-m", "pip", "--python", python
    run(*tool, command, "--quiet", *arguments, cwd=python.parent, **variables)


def new_environment(folder):
    """The interpreter of an empty environment, of this Python."""
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=CHECKOUT)
    return folder / "bin" / "python"


def fetch_python(folder, requirement):
    """The interpreter of an empty environment, of a Python from conda-forge."""
    create = "micromamba", "create", "--quiet", "--yes", "--channel=conda-forge"
    run(*create, "--prefix", folder, requirement, cwd=CHECKOUT)
    return folder / "bin" / "python"


def unpack(sdist, folder):
    with tarfile.open(sdist) as archive:
        archive.extractall(folder, filter="data")
    return only(folder.iterdir())


def build_wheel(python, source, **variables):
    wheels = source.parent / "wheel"
    pip(python, "wheel", "--no-deps", "-w", wheels, source, CCACHE_BASEDIR=str(source), **variables)
    return only(wheels.iterdir())


def audit(wheel):
    run(sys.executable, "-m", "auditwheel", "repair", "-w", "audited", wheel, cwd=wheel.parent)
    return only((wheel.parent / "audited").iterdir())


def check_contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    faults = [f"lacks {name}" for name in SHIPPED if f"pyconvops/{name}" not in sizes]
    faults += [f"holds {name}" for name in sizes if not name.startswith("pyconvops")]
    if sum(sizes.values()) > MAX_INSTALLED_BYTES:
        faults.append("is too large")
    print(f"{wheel.name} installs {sum(sizes.values()) / 1e6:.1f} MB")
    if faults:
        raise SystemExit(f"The wheel {', '.join(faults)}")


def check_wheel(python, wheel, source, groups, quick):
    check_contents(wheel)
    pip(python, "install", wheel, *(f"--group={source}/pyproject.toml:{name}" for name in groups))
    run(python, "-VV", cwd=source)
    run(python, "-m", "pyconvops", cwd=source)  # beside the sources, as in a clone
    shutil.rmtree(source / "pyconvops")  # so that the tests can import only the wheel's
    tests = [f"tests/functions/test_{name}.py" for name in QUICK_TESTS if quick]
    ignored = [f"--ignore=tests/{path}" for path in LEFT_OUT]
    run(python, "-m", "pytest", "-q", *tests, *ignored, cwd=source)


def check_oldest(sdist, folder, quick):
    if quick:
        python = new_environment(folder / "environment")
    else:
        python = fetch_python(folder / "environment", f"python={OLDEST_PYTHON}")
    source = unpack(sdist, folder / "source")
    wheel = audit(build_wheel(python, source, **WITHOUT_CUDA if quick else {}))
    check_wheel(python, wheel, source, ("wheel-test", "oldest-numpy"), quick)


def check_newest(sdist, folder):
    python = fetch_python(folder / "environment", "python")
    source = unpack(sdist, folder / "source")
    wheel = build_wheel(python, source, **WITH_CLANG, **WITHOUT_CUDA)
    check_wheel(python, wheel, source, ("wheel-test",), quick=False)


def check_git_url(folder):
    python = new_environment(folder / "environment")
    pip(python, "install", f"git+{CHECKOUT.as_uri()}", **WITHOUT_CUDA)
    run(python, "-m", "pyconvops", cwd=folder)


def check(folder, quick):
    if not quick and not shutil.which("micromamba"):
        sys.exit("The full check gets its Pythons with micromamba, which is not on PATH")
    run(sys.executable, "-m", "build", "--quiet", "--sdist", "-o", "sdist", CHECKOUT, cwd=folder)
    sdist = only((folder / "sdist").iterdir())
    check_oldest(sdist, folder / "oldest", quick)
    if not quick:
        check_newest(sdist, folder / "newest")
        check_git_url(folder / "git")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one wheel, of this Python, no CUDA")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        check(Path(temporary).resolve(), options.quick)
