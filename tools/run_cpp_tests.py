"""Build and run the C++ tests under the sanitizers, on emulated vector paths, or with clang."""

import argparse
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# What /proc/cpuinfo lists if the CPU runs the path itself.
FEATURES = {
    "avx2": {"avx2", "fma"},
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "neon": {"asimd"},
}


@dataclass
class Build:
    name: str
    flags: str
    quick_effort: int  # in percent of the cases of `make test`
    only_path: str = ""
    options: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()  # that must be installed


def native_paths():
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return ["neon"] * (platform.machine() == "arm64")
    words = set(re.findall(r"\w+", cpuinfo.read_text()))
    return [path for path, features in FEATURES.items() if features <= words]


def one_path():
    """The drivers are the same on every path, so most builds take just one."""
    return [*native_paths(), "portable"][0]


def sanitizer_builds(full):
    memory = "-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    # These checks keep a kernel's register tiles in memory, and it compiles 30 times slower.
    lighter = [
        "-fno-sanitize-address-use-after-scope",
        "-fno-sanitize=null,alignment,object-size" + ",pointer-overflow,bounds" * (not full),
        "--param=asan-instrumentation-with-call-threshold=0",
    ]
    kernels = f"-DCONVOPS_KERNEL_FLAGS={';'.join(lighter)}"
    return [
        Build("address", memory, 15, "" if full else one_path(), (kernels,)),
        Build("thread", "-O1 -g1 -fsanitize=thread", 5, one_path()),
    ]


def emulated_builds(full):
    """`make test` runs the paths that this CPU has. The full form emulates those as well."""
    # Not qemu for AVX2: in version 7.2 a masked load reads whole vectors, and hits the guard pages.
    on_simde = ("-DCONVOPS_SIMDE=ON",)
    compiler, emulator = "aarch64-linux-gnu-g++", "qemu-aarch64"
    under_qemu = (
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        f"-DCMAKE_CXX_COMPILER={compiler}",
        f"-DCMAKE_CROSSCOMPILING_EMULATOR={emulator};-cpu;cortex-a76",
        "-DCMAKE_EXE_LINKER_FLAGS=-static",
    )
    builds = [
        Build("avx2", "-O1", 10, "avx2", on_simde),
        Build("avx512", "-O1", 10, "avx512", on_simde),
        Build("neon", "-O1", 10, "neon", under_qemu, (compiler, emulator)),
    ]
    return [build for build in builds if full or build.name not in native_paths()]


def clang_builds(full):
    """With libc++, as on a Mac, and with the bindings. The quick form does not optimize."""
    compiler = "clang++-16"
    options = (
        f"-DCMAKE_CXX_COMPILER={compiler}",
        f"-DCMAKE_BUILD_TYPE={'Release' if full else 'None'}",
        *("-DCONVOPS_WERROR=ON", "-DCONVOPS_PYTHON=ON", "-DCONVOPS_CUDA=OFF"),
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-DCONVOPS_MODULE_DIR={ROOT / 'build' / 'clang'}",
    )
    return [Build("clang", "-stdlib=libc++", 2, "" if full else one_path(), options, (compiler,))]


def run(build, full, jobs):
    if missing := [program for program in build.programs if not shutil.which(program)]:
        sys.exit(f"{build.name} needs {' and '.join(missing)}; .ci/run lists Debian's packages")
    folder = ROOT / "build" / build.name
    effort = 100 if full else build.quick_effort
    options = [
        *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        *("-DCONVOPS_TESTS=ON", "-DCONVOPS_PYTHON=OFF", "-DCMAKE_BUILD_TYPE=None"),
        # With these flags, GCC warns of things that a release build shows to be sound.
        "-DCONVOPS_WERROR=OFF",
        f"-DCMAKE_CXX_FLAGS={build.flags}",
        f"-DCONVOPS_ONLY_ISA={build.only_path}",
        *build.options,
    ]
    environment = os.environ | {
        "CONVOPS_TEST_EFFORT": str(effort),
        # The tests ask for more memory than there is, and expect an exception.
        "ASAN_OPTIONS": "allocator_may_return_null=1",
        "TSAN_OPTIONS": "allocator_may_return_null=1 halt_on_error=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    print(f"--- {build.name}: {build.only_path or 'every path'}, effort {effort}%", flush=True)
    start = time.monotonic()
    for command in (
        ["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "--log-level=WARNING", *options],
        ["cmake", "--build", folder, "-j", jobs, "--", "--quiet"],
        ["ctest", "--test-dir", folder, "-j", jobs, "--output-on-failure", "--no-tests=error"],
    ):
        if subprocess.run(command, env=environment).returncode != 0:
            sys.exit(f"--- {build.name}: failed")
    print(f"--- {build.name}: passed in {time.monotonic() - start:.0f} s", flush=True)


def main():
    kinds = {"sanitizers": sanitizer_builds, "emulators": emulated_builds, "clang": clang_builds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("names", nargs="*", help="only these builds, such as thread or neon")
    parser.add_argument("--quick", action="store_true", help="fewer paths, and a sample of cases")
    parser.add_argument("--jobs", default=str(os.cpu_count()))
    arguments = parser.parse_intermixed_args()
    full, names = not arguments.quick, arguments.names
    builds = {build.name: build for build in kinds[arguments.kind](full)}
    if unknown := set(names) - set(builds):
        parser.error(f"no build is named {unknown.pop()!r}; there are {', '.join(builds)}")
    for name in names or builds:
        run(builds[name], full, arguments.jobs)


if __name__ == "__main__":
    main()
