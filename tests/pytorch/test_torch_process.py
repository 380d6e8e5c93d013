"""What touches the whole process: the switch, the threads, the heap and the command line."""

import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from fresh_python import run_code, run_python

import pyconvops as co
from pyconvops.torch import disable, enable

PRELUDE = """\
import os, resource, torch, pyconvops as co, pyconvops.torch
x, w = torch.randn(4, 32, 32, 32), torch.randn(32, 32, 3, 3)
"""
X, W = torch.randn(4, 32, 32, 32), torch.randn(32, 32, 3, 3)


def whose_kernel():
    """The three differ in their last bits."""
    y = torch.conv2d(X, W).numpy()
    names = [name for name in ("auto", "direct") if (y == co.conv(X, W, algorithm=name)).all()]
    return names[0] if names else "pytorch"


def test_either_function_may_be_called_twice(runs):
    for _ in range(2):
        for _ in range(2):
            enable()
            assert whose_kernel() == "auto"
        for _ in range(2):
            runs.clear()
            disable()
            torch.conv2d(X, W)
            assert runs == []


def test_a_block_restores_the_state_before_it(runs):
    with enable("direct"):
        with pytest.raises(KeyError), enable():
            assert whose_kernel() == "auto"
            raise KeyError
        assert whose_kernel() == "direct"
        with enable():
            disable()
        assert whose_kernel() == "direct"
    runs.clear()
    torch.conv2d(X, W)
    assert runs == []


def test_a_bad_algorithm_changes_nothing():
    enable("direct")
    with pytest.raises(ValueError, match=r"algorithm.*'winograd'"):
        enable("winograd")
    assert whose_kernel() == "direct"


def test_disabling_leaves_nothing_in_the_dispatcher():
    def registrations():
        names = "convolution", "_convolution", "convolution_backward"
        return [torch._C._dispatch_dump(f"aten::{name}") for name in names]

    before = registrations()
    with enable():
        assert registrations() != before
    assert registrations() == before


def test_a_forward_pass_and_its_backward_pass_may_differ_in_state():
    w = W.clone().requires_grad_()
    (expected,) = torch.autograd.grad(torch.conv2d(X, w).square().sum(), w)
    with enable():
        loss = torch.conv2d(X, w).square().sum()
    loss.backward()
    assert (w.grad - expected).abs().max() < 1e-4 * expected.abs().max()


def test_python_threads_convolve_at_once():
    enable()
    expected = torch.conv2d(X, W)
    with ThreadPoolExecutor(3) as pool:
        assert all(torch.equal(y, expected) for y in pool.map(torch.conv2d, [X] * 12, [W] * 12))


@pytest.mark.skipif(platform.system() != "Linux", reason="it reads /proc")
def test_the_threads_are_pytorchs_own():
    """Each thread that PyTorch is given works for us, with the same bits, and we start none."""
    run_code(
        """
        def busy_times():
            paths = [f"/proc/self/task/{task}/schedstat" for task in os.listdir("/proc/self/task")]
            return {path: int(open(path).read().split()[0]) for path in paths}

        co.set_num_threads(2)
        pyconvops.torch.enable()
        results = []
        for threads in 1, 3:
            torch.set_num_threads(threads)
            torch.ones(1 << 20).sum()  # starts its team
            before = busy_times()
            results += [torch.conv2d(x, w) for _ in range(100)]
            after = busy_times()
            assert after.keys() == before.keys()
            assert sum(after[task] > before[task] for task in after) == threads
        assert all(torch.equal(y, results[0]) for y in results)
        assert co.get_num_threads() == 2
        """,
        PRELUDE,
        env={"OMP_WAIT_POLICY": "passive"},
    )


def test_a_forked_child_does_not_wait_for_the_team_of_its_parent():
    run_code(
        """
        from fresh_python import status_of_fork

        torch.set_num_threads(2)
        pyconvops.torch.enable()
        y = torch.conv2d(x, w).numpy()
        assert status_of_fork(lambda: (torch.conv2d(x, w).numpy() == y).all()) == 0
        """,
        PRELUDE,
    )


def test_ctrl_c_ends_a_long_convolution():
    run_code(
        """
        import signal

        torch.set_num_threads(2)
        pyconvops.torch.enable("direct")
        y = torch.conv2d(x, w)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        image = torch.ones(1).expand(1, 64, 2000, 2000)
        try:
            torch.conv2d(image, torch.ones(4, 64, 400, 400))  # 10^14 multiply-adds
        except KeyboardInterrupt:
            assert torch.equal(torch.conv2d(x, w), y)
        else:
            raise AssertionError("it was not interrupted")
        """,
        PRELUDE,
        timeout=100,
    )


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other heaps are left alone")
@pytest.mark.parametrize("is_tuned", [False, True])
def test_freed_memory_is_kept_only_while_enabled(is_tuned):
    code = """
        import ctypes

        libc = ctypes.CDLL(None)
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

        def is_kept():
            faults = []
            for _ in range(2):
                faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
                blocks = [libc.malloc(16 << 20) for _ in range(16)]
                for block in blocks:
                    ctypes.memset(block, 1, 16 << 20)
                for block in reversed(blocks):
                    libc.free(block)
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults[1] < 32

        with pyconvops.torch.enable():
            print(is_kept())
        print(is_kept())
        """
    env = {"MALLOC_TRIM_THRESHOLD_": "1000000"} if is_tuned else {}
    assert run_code(code, PRELUDE, env=env).split() == [str(not is_tuned), "False"]


def test_importing_pyconvops_does_not_import_pytorch():
    code = "import sys, pyconvops.autograd, pyconvops.graph; print('torch' in sys.modules)"
    assert run_code(code) == "False"


def test_the_command_runs_a_script_as_python_would(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "sibling.py").write_text("STATUS = 3")
    (folder / "train.py").write_text(
        "import sys, torch, pyconvops as co, sibling\n"
        "x, w = torch.randn(4, 32, 32, 32), torch.randn(32, 32, 3, 3)\n"
        "print(__name__, sys.argv, (torch.conv2d(x, w).numpy() == co.conv(x, w)).all())\n"
        "sys.exit(sibling.STATUS)"
    )
    arguments = ["project/train.py", "-h", "--", "--epochs", "2"]
    process = run_python("-m", "pyconvops.torch", *arguments, cwd=tmp_path, check=False)
    assert (process.returncode, process.stdout) == (3, f"__main__ {arguments} True\n")


def test_the_script_stays_the_main_module_to_the_end(tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import atexit, pickle\n"
        "class Net: pass\n"
        "atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Net()))) is Net, __file__))"
    )
    assert run_python("-m", "pyconvops.torch", script.name, cwd=tmp_path) == f"True {script}"


@pytest.mark.parametrize(("arguments", "message"), [([], "required"), (["no.py"], "'no.py'")])
def test_the_command_needs_a_script(arguments, message, tmp_path):
    process = run_python("-m", "pyconvops.torch", *arguments, cwd=tmp_path, check=False)
    assert process.returncode == 2
    assert message in process.stderr


@pytest.mark.slow
def test_the_example_learns_as_pytorch_does():
    script = Path(__file__).parents[2] / "examples" / "pytorch_training.py"
    output = run_python(script, "--steps", "4", "--batch", "8")
    (first, plain), (_, ours) = re.findall(r"loss ([\d.]+) to ([\d.]+)", output)
    assert float(ours) == pytest.approx(float(plain), rel=0.02)
    assert float(ours) < float(first)


@pytest.mark.slow
def test_the_benchmark_runs():
    arguments = "-m", "benchmarks", "torch", "--name", "LeNet training", "--budget", "0.01"
    output = run_python(*arguments, cwd=Path(__file__).parents[2])
    assert len(re.findall(r"LeNet training step.*PyTorch.* \d+\.\d+$", output, re.MULTILINE)) == 2
