"""Options and settings for every test."""

import inspect

import pytest
from hypothesis import HealthCheck, Phase, settings

import pyconvops as co

SEEDED = {"derandomize": True, "deadline": None, "suppress_health_check": list(HealthCheck)}
SEEDED["phases"] = Phase.explicit, Phase.generate  # a seed does not shrink, and trying is slow
settings.register_profile("quick", max_examples=60, **SEEDED)
settings.register_profile("thorough", max_examples=1500, **SEEDED)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--cupy", action="store_true", help="run just the tests marked any_device, on CuPy arrays"
    )
    parser.addoption(
        "--emulate-cuda",
        metavar="BUILD",
        help="use a stand-in for CuPy, and the emulated kernels from this build folder",
    )


def pytest_configure(config):
    if build := config.getoption("--emulate-cuda"):
        import fake_cupy

        fake_cupy.install(build)


def pytest_ignore_collect(collection_path, config):
    """A machine with a GPU need not have what only the other tests import."""
    if config.getoption("--cupy") and collection_path.match("test_*.py"):
        return "any_device" not in collection_path.read_text() or None
    return None


def pytest_collection_modifyitems(config, items):
    if config.getoption("--cupy"):
        items[:] = [item for item in items if item.get_closest_marker("any_device")]


@pytest.fixture(autouse=True, scope="session")
def _on_cupy(request):
    """With --cupy, each call of a public function moves its arrays to the GPU and back."""
    if not request.config.getoption("--cupy"):
        yield
        return
    from on_cupy import away_from_home, through_cupy

    with pytest.MonkeyPatch.context() as patch, away_from_home():
        patch.setattr("each_algorithm.on_gpu", True)
        for name in co.__all__:
            if inspect.isfunction(function := getattr(co, name)):
                patch.setattr(co, name, through_cupy(function))
        yield


@pytest.fixture
def put(request):
    """Moves an array to the device under test, with its strides. For autograd and graph."""
    if not request.config.getoption("--cupy"):
        return lambda array: array
    from on_cupy import Mirror

    return lambda array: Mirror([array]).view(array)
