"""The benchmark's own parts. Nothing here depends on how long a call takes."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fresh_python import run_code

import pyconvops as co
from benchmarks.comparison import check_agreement
from benchmarks.layer_results import LayerResult, family_table
from benchmarks.layers import ORDERS, PASSES, load_layers, make_operands
from benchmarks.random_layers import FAMILIES, random_layers
from benchmarks.timing import time_in_turns


def test_layers_have_the_shapes_that_the_library_gives():
    for layer in load_layers() + random_layers(seed=0, count=200):
        if layer.op != "linear":
            output_shape = getattr(co, f"{layer.op}_output_shape")
            assert layer.y_shape == output_shape(layer.x_shape, layer.w_shape, **layer.geometry)


def test_the_sweep_follows_its_seed():
    assert random_layers(1, 30) == random_layers(1, 30) != random_layers(2, 30)


def test_sides_take_turns_and_the_least_time_counts():
    order, times = [], iter([5, 4, 9, 8, 3, 6, 7, 9, 5, 5, 8, 8])
    calls = {name: lambda name=name: order.append(name) for name in "ab"}
    least = time_in_turns(calls, budget=1e-9, timer=lambda call: call() or next(times) * 1e-10)
    assert "".join(order) == "aabb" * 3
    assert least == pytest.approx({"a": 3e-10, "b": 7e-10}, rel=1e-9, abs=0)


@pytest.mark.parametrize("wrong", [1.01, np.nan])
def test_a_wrong_result_is_refused(wrong):
    with pytest.raises(AssertionError, match="differ"):
        check_agreement("row", np.float32([1, wrong]), np.float32([1, 1]))


def test_the_overall_mean_leaves_out_filter_and_tiny():
    common = {"batch": 1, "pass_name": "forward", "order": "c", "peak_time": 0.5}
    results = [
        LayerResult("layer", "PyTorch", 1, theirs, family=family, **common)
        for family, theirs in [("tiny", 100), ("3x3", 4.5), ("1x1", 0.5)]
    ]
    assert [row[:2] for row in family_table(results).rows] == [
        ["3x3", "4.50"],
        ["1x1", "0.50"],
        ["overall", "1.50"],
        ["tiny", "100.00"],
    ]


@pytest.mark.parametrize("order", ORDERS)
def test_both_sides_compute_the_same(order):
    pytest.importorskip("torch")
    from benchmarks.passes import our_passes, torch_passes

    for layer in random_layers(seed=0, count=len(FAMILIES)):
        layer = replace(layer, batch=2, c_in=2 * layer.groups, c_out=3 * layer.groups)
        operands = make_operands(layer, np.float32, order)
        ours, theirs = our_passes(layer, *operands), torch_passes(layer, *operands, order)
        for name in PASSES:
            check_agreement(f"{layer}, {name}", ours[name](), theirs[name]())


@pytest.mark.slow
def test_a_run_can_be_published(tmp_path):
    for package in ("torch", "onnxruntime", "onnx"):
        pytest.importorskip(package)
    results, page = tmp_path / "results.json", tmp_path / "page.md"
    options = [
        "--name",
        "lenet_second",
        "--batch",
        "1",
        "--budget",
        "0.01",
        "--algorithms",
        "--onnxruntime",
    ]
    for command in (
        ["benchmarks", "layers", "calls", *options, "--json", results],
        ["benchmarks.publish", results, "--page", page],
    ):
        subprocess.run([sys.executable, "-m", *command], check=True, cwd=Path(__file__).parents[2])
    assert len(json.loads(results.read_text())["suites"]["layers"]) == len(PASSES) * len(ORDERS)
    assert "| lenet_second | 1 |" in page.read_text()
    assert page.with_suffix(".svg").exists()


def test_onnx_runtime_is_told_to_send_no_telemetry():
    code = "import os, benchmarks; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    checkout = Path(__file__).parents[2]
    assert run_code(code, prelude="", env={"ORT_DISABLE_TELEMETRY": "0"}, cwd=checkout) == "1"


def test_both_sides_of_the_odd_cases_compute_the_same():
    pytest.importorskip("torch")
    pytest.importorskip("scipy")
    from benchmarks.odd_cases import FAMILIES, odd_cases

    for case in odd_cases(seed=0, count=len(FAMILIES)):
        check_agreement(case.name, case.ours(), case.theirs())
