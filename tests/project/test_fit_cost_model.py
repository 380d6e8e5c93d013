"""The script that fits the cost model, on times that follow from known constants."""

import json
from dataclasses import asdict

import pytest

from benchmarks import architectures
from benchmarks import fit_cost_model as script
from benchmarks.layers import ORDERS, PASSES
from benchmarks.random_layers import random_layers
from pyconvops import _cpu

FITTED = _cpu.fitted_conv_costs()
OTHER_MACHINE = FITTED | {"copy": 25.0, "store": 2.0, "winograd_products": 2.0}


def cases_of(layer, costs):
    cases = [script.Case(layer, order, name) for order in ORDERS for name in PASSES]
    with script.trying(costs):
        for case in cases:
            case.times = {name: cycles / 3e9 for name, cycles in case.estimates().items()}
    return cases


def test_the_fit_recovers_known_constants():
    cases = [case for layer in random_layers(0, 11) for case in cases_of(layer, OTHER_MACHINE)]
    names = ("copy", "store", "winograd_products", "read_weights", "transpose")
    found = script.fit(cases, {name: FITTED[name] for name in names}, prior=1e-4)
    assert found == pytest.approx({name: OTHER_MACHINE[name] for name in names}, rel=0.01)
    assert max(script.regrets(cases, FITTED)) > 1.05
    assert max(script.regrets(cases, found)) < 1.01


def test_trial_constants_last_only_for_the_trial():
    case = script.Case(random_layers(0, 1)[0], "c", "forward")
    before = case.estimates()
    with script.trying(OTHER_MACHINE):
        assert case.estimates() != before
    assert case.estimates() == before
    with pytest.raises(ValueError, match="no cost named 'typo'"), script.trying({"typo": 1}):
        pass


def test_every_contender_is_timed_inside_a_network():
    cases = script.time_network(architectures.mobilenet_v1, (1, 3, 32, 32))
    assert len(cases) >= 5
    for case in cases:
        assert case.in_network
        assert set(case.times) == set(case.contenders())


def test_the_command_reports_on_saved_times(tmp_path, capsys):
    saved = {
        f"{_cpu.isa()} {layer!r}": list(map(asdict, cases_of(layer, OTHER_MACHINE)))
        for layer in random_layers(0, 4)
    }
    (tmp_path / "times.json").write_text(json.dumps(saved))
    script.main(["--count", "4", "--networks", "0", "--times", str(tmp_path / "times.json")])
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("double ") for line in lines) == len(FITTED)
    errors = [float(line.split()[-1]) for line in lines if "rms log error" in line]
    assert errors[1] < 0.95 * errors[0]  # With so few cases, the prior holds the fit back.
