"""Check what users install: an sdist, the wheel that it builds, and an install from a git URL.

The wheel must pass auditwheel, and then the tests, in a new environment with the oldest NumPy.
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
MAX_INSTALLED_BYTES = 30 * 10**6
SHIPPED = ("py.typed", "_cpu.pyi", "cython_api.pxd")
QUICK_TESTS = ("layers", "operands", "errors", "repeated_calls", "runtime", "cython_api")
# These need packages that the new environment lacks.
LEFT_OUT = ("dask", "docs", "examples", "benchmarks")


def run(*command, cwd, **variables):
    print("+", *command, flush=True)
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=inherited | variables, check=True)


def only(paths):
    (path,) = paths
    return path


def build(kind, source, folder, **variables):
    command = sys.executable, "-m", "build", "--quiet", f"--{kind}", "--outdir", folder / kind
    run(*command, source, cwd=folder, CCACHE_BASEDIR=str(source), **variables)
    return only((folder / kind).iterdir())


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


def install(folder, *requirements, **variables):
    """The interpreter of a new environment that has them."""
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)
    python = folder / "bin" / "python"
    pip = sys.executable, "-m", "pip", "--python", python
    run(*pip, "install", "--quiet", *requirements, cwd=folder, **variables)
    run(python, "-m", "pyconvops", cwd=folder)
    return python


def check(folder, quick):
    with tarfile.open(build("sdist", CHECKOUT, folder)) as archive:
        archive.extractall(folder / "source", filter="data")
    source = only((folder / "source").iterdir())
    wheel = build("wheel", source, folder, **{"PYCONVOPS_CUDA": "0"} if quick else {})
    run(sys.executable, "-m", "auditwheel", "repair", "-w", "audited", wheel, cwd=folder)
    check_contents(wheel := only((folder / "audited").iterdir()))

    groups = [f"--group={source}/pyproject.toml:{name}" for name in ("wheel-test", "oldest-numpy")]
    python = install(folder / "oldest", wheel, *groups)
    shutil.rmtree(source / "pyconvops")  # so that the tests can import only the wheel's
    tests = [f"tests/test_{name}.py" for name in QUICK_TESTS if quick]
    ignored = [f"--ignore=tests/test_{name}.py" for name in LEFT_OUT]
    run(python, "-m", "pytest", "-q", *tests, *ignored, cwd=source)

    if not quick:
        install(folder / "git", f"git+{CHECKOUT.as_uri()}", PYCONVOPS_CUDA="0")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="no CUDA, no git URL, fewer tests")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        check(Path(temporary).resolve(), options.quick)
