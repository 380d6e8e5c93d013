"""Runs code in an interpreter of its own, for what touches the whole process."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pyconvops as co

PRELUDE = "import numpy as np\nimport pyconvops as co\n"


def run_python(*arguments, env=(), timeout=300, check=True, cwd=None):
    """What the interpreter prints, or with check=False the finished process."""
    ignored = ("PYCONVOPS_NUM_THREADS", "OMP_NUM_THREADS")
    variables = {name: value for name, value in os.environ.items() if name not in ignored}
    paths = Path(co.__file__).parents[1], Path(__file__).parent
    variables |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.run(
        [sys.executable, *arguments],
        env=variables | dict(env),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if not check:
        return process
    assert process.returncode == 0, f"status {process.returncode}\n{process.stdout}{process.stderr}"
    return process.stdout.strip()


def run_code(code, prelude=PRELUDE, **options):
    return run_python("-c", prelude + textwrap.dedent(code), **options)


def status_of_fork(check, *arguments):
    """0 if a forked child finds the check true, and neither raises, crashes nor hangs."""
    if (pid := os.fork()) == 0:
        signal.alarm(120)
        try:
            os._exit(0 if check(*arguments) else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1]
