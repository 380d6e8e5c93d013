"""Run a script with our kernels under its PyTorch models."""

import argparse
import sys
from pathlib import Path
from types import ModuleType

from . import enable


def run_as_main(script: Path) -> None:
    """Unlike runpy, it leaves the script as `__main__`, for what is pickled as Python exits."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(script.absolute())
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(script.resolve().parent)
    exec(compile(script.read_bytes(), module.__file__, "exec"), vars(module))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m pyconvops.torch", usage="%(prog)s script.py [its arguments]"
    )
    parser.add_argument("script", type=Path, help="runs as it would under `python script.py`")
    script = parser.parse_args(sys.argv[1:2]).script
    if not script.is_file():
        parser.error(f"there is no file {str(script)!r}")
    del sys.argv[0]
    enable()
    run_as_main(script)


if __name__ == "__main__":
    main()
