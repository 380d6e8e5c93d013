"""A pytest plugin under which SciPy's own tests call our functions.

It writes the outcome of each test that called one of them to the file that $OUTCOMES names.
"""

import functools
import inspect
import json
import os
import re
from pathlib import Path

import pytest
import scipy.ndimage
import scipy.signal
from scipy._lib._array_api import xp_capabilities_table

import pyconvops.ndimage
import pyconvops.signal

PAIRS = [(scipy.ndimage, pyconvops.ndimage), (scipy.signal, pyconvops.signal)]
NAMES = re.compile("|".join(name for _, ours in PAIRS for name in ours.__all__))

calls = []
outcomes = {}


def counted(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        calls.append(function)
        return function(*args, **kwargs)

    return call


def pytest_configure():
    for theirs, ours in PAIRS:
        for name in ours.__all__:
            function = counted(getattr(ours, name))
            # SciPy's tests look up each function's array libraries.
            xp_capabilities_table[function] = xp_capabilities_table[getattr(theirs, name)]
            setattr(theirs, name, function)


def pytest_collection_modifyitems(items):
    """Leave out the tests of other functions, which would only take time."""
    source_of = functools.cache(inspect.getsource)
    items[:] = [x for x in items if NAMES.search(x.path.name + x.nodeid + source_of(x.function))]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" and calls and not report.skipped:
        outcomes[item.nodeid] = "" if report.passed else call.excinfo.exconly()
    if call.when != "setup":
        calls.clear()
    return report


def pytest_sessionfinish():
    Path(os.environ["OUTCOMES"]).write_text(json.dumps(outcomes))
