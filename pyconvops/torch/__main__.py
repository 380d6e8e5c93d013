"""Run a script with our kernels under its PyTorch models."""

import argparse
import runpy
import sys
from pathlib import Path

from . import enable


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m pyconvops.torch", usage="%(prog)s script.py [its arguments]"
    )
    parser.add_argument("script", type=Path, help="runs as it would under `python script.py`")
    script = parser.parse_args(sys.argv[1:2]).script
    if not script.exists():
        parser.error(f"there is no file {str(script)!r}")
    del sys.argv[0]
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(script.resolve().parent)
    enable()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
