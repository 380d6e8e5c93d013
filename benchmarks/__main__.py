"""Run benchmark suites: `python -m benchmarks [SUITE ...] [options]`."""

import argparse
import importlib
import json
from dataclasses import asdict
from pathlib import Path

import torch

import pyconvops as co

from . import SUITES
from .machine import describe_machine, warning_if_busy
from .options import Options, add_options


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(
        f"  {name:16}{summary}{' (default)' * default}"
        for name, (_, summary, default) in SUITES.items()
    )
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog=f"suites:\n{listing}\n  {'all':16}every one that needs no GPU",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE")
    parser.add_argument("--threads", type=int, default=co.get_num_threads(), help="for every side")
    parser.add_argument("--json", type=Path, help="save the results, for benchmarks.publish")
    add_options(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {*SUITES, "all"}:
        parser.error(f"no suite is named {unknown.pop()!r}; there are {', '.join(SUITES)}")
    return arguments


def choose_suites(names: list[str], options: Options) -> list[str]:
    if "all" in names:
        return [name for name in SUITES if not name.startswith("cuda")]
    if not names and options.is_narrowed:
        return ["layers"]
    return names or [name for name, (_, _, default) in SUITES.items() if default]


def main() -> None:
    arguments = parse_arguments()
    options = Options.from_arguments(arguments)
    co.set_num_threads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    machine = describe_machine()
    print(", ".join(f"{key}: {value}" for key, value in machine.items()))

    results = {}
    for name in choose_suites(arguments.suites, options):
        path, summary, _ = SUITES[name]
        module, function = path.split(":")
        print(f"\n{name}: {summary}\n")
        suite = getattr(importlib.import_module(f".{module}", __package__), function)
        with warning_if_busy():
            results[name] = [asdict(row) for row in suite(options)]
        if arguments.json:
            arguments.json.write_text(json.dumps({"machine": machine, "suites": results}, indent=1))


if __name__ == "__main__":
    main()
