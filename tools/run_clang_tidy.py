"""Run clang-tidy over csrc/, in parallel: run_clang_tidy.py BUILD_DIR JOBS.

A kernel file is compiled once for each vector path. It is checked once, for the portable one.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[1] / "csrc"


def main(build, jobs):
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.is_relative_to(SOURCES) and (
            source not in commands or "CONVOPS_ISA=portable" in entry["command"]
        ):
            commands[source] = entry
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))

    def passes(source):
        run = subprocess.run(
            ["clang-tidy", "--quiet", "-p", database, source], capture_output=True, text=True
        )
        if run.returncode:
            print(run.stdout, run.stderr, flush=True)
        return run.returncode == 0

    with ThreadPoolExecutor(jobs) as pool:
        passed = sum(pool.map(passes, commands))
    print(f"clang-tidy: {passed} of {len(commands)} files are clean")
    return 0 if 0 < passed == len(commands) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
