"""These tests need PyTorch, and each starts and ends with its own kernels."""

import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


@pytest.fixture(autouse=True)
def _seeded_and_disabled():
    import torch

    import pyconvops.torch

    torch.manual_seed(0)
    yield
    pyconvops.torch.disable()


@pytest.fixture
def runs(monkeypatch):
    """A list that gets the thread count of each of our kernels that runs."""
    from pyconvops.torch import _operators

    counts, run = [], _operators._run_on_team

    def counting(threads, *arguments):
        counts.append(threads)
        run(threads, *arguments)

    monkeypatch.setattr(_operators, "_run_on_team", counting)
    return counts
