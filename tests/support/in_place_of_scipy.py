"""A pytest plugin under which SciPy's own tests call our functions.

It writes the outcome of each test that called one of them to the file that $OUTCOMES names.
"""

import functools
import inspect
import json
import os
import re
from collections import defaultdict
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
    """Keep the tests of these functions, and of each an even sample of at most $MOST_CASES."""
    cases = defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)
    items.clear()
    for name, own in cases.items():
        text = own[0].path.name + name + inspect.getsource(own[0].function)
        own = [item for item in own if NAMES.search(text + item.name)]
        items += own[:: 1 + len(own) // int(os.environ.get("MOST_CASES", 10**9))]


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
