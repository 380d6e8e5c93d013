"""SciPy's tests of these functions, from the installed package, with ours in their place."""

import json
import re

import pytest
from fresh_python import run_python

# With the fewest cases that must reach our functions. The last takes long even to collect.
FILES = [
    ("scipy.ndimage.tests.test_filters", 800),
    ("scipy.signal.tests.test_upfirdn", 150),
    pytest.param("scipy.signal.tests.test_signaltools", 10_000, marks=pytest.mark.slow),
]
# Each is among the differences in docs/scipy.md.
DELIBERATE = re.compile("longdtype|longdouble|test_fft_nan|test_complex_fir_dlti")


@pytest.mark.parametrize(("module", "fewest"), FILES)
def test_at_least_98_percent_pass(module, fewest, tmp_path):
    report = tmp_path / "outcomes.json"
    plugins = "-p", "in_place_of_scipy", "-p", "no:cacheprovider"
    options = "-q", "--tb=no", "--assert=plain", "-m", "not xslow", *plugins, "--pyargs", module
    process = run_python(
        "-m",
        "pytest",
        *options,
        env={"OUTCOMES": report},
        cwd=tmp_path,
        check=False,
    )
    outcomes = json.loads(report.read_text())
    failures = {name: error for name, error in outcomes.items() if error}
    assert len(outcomes) >= fewest, process.stdout
    assert len(failures) <= 0.02 * len(outcomes)
    assert {name: error for name, error in failures.items() if not DELIBERATE.search(name)} == {}
