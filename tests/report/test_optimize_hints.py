"""When a run's answer points to `optimize`, and with which command."""

import shlex
from pathlib import Path

import pytest

import made_up_runs as made_up
from backbench.analysis.rankings import Constraints
from backbench.records.schema import Selection
from backbench.report import content

NEAR = {"status": "inaccurate", "cosine": 0.995, "reason": "cosine 0.995 is below the gate"}


def commands(miss=NEAR, ms=5, scenario=None, selection=None, constraints=None, others=()):
    run = made_up.run(
        made_up.case("fp32", [10] * 3),
        made_up.case("int8", [ms] * 3, **miss),
        scenarios={"model": scenario or {"model": "model.onnx"}, **dict(others)},
        selection=selection or Selection(scenarios=["model.onnx"]),
    )
    return [hint.command for hint in content.Report([run], constraints).hints]


def drop(amount, spread):
    return made_up.scored("accuracy", 0.9 - amount, 0.9, amount, amount - spread, amount + spread)


@pytest.mark.parametrize("miss", [NEAR, drop(0.04, 0.01), drop(0.08, 0.075)])
def test_a_faster_case_that_just_misses_gets_a_command(miss):
    assert commands(miss) == ["backbench optimize model.onnx -o optimized"]


@pytest.mark.parametrize(
    "changes",
    [
        {"miss": {}},
        {"ms": 9.5},
        {"miss": NEAR | {"cosine": 0.98}},
        {"miss": drop(0.08, 0.01)},
        {"miss": NEAR | {"timing": "estimated"}},
        {"miss": NEAR | {"device_kind": "software"}},
        {"scenario": {"model": "model.engine"}},
        {"scenario": {"model": "m.onnx", "target": {"openvino:cpu": {"model": "m.xml"}}}},
        {"scenario": {"model": "m.onnx", "variant": {"v": {}}}, "miss": NEAR | {"variant": "v"}},
    ],
)
def test_no_other_case_does(changes):
    assert commands(**changes) == []


def test_the_command_repeats_the_runs_flags_for_a_shell():
    keys = {"data": "it's $(mine).csv", "task.input": ["a b", "c"], "task.label": ""}
    selection = Selection(
        scenarios=["my model.onnx"],
        targets=["openvino:cpu", "npu:emulated"],
        precisions=["int8"],
        dims={"n": [8, 16]},
        scenario_keys=keys | {"task.max_drop": 0.015},
    )
    (command,) = commands(selection=selection, constraints=Constraints(min_cosine=0.998))
    assert shlex.split(command) == [
        *("backbench", "optimize", "my model.onnx", "-t", "openvino:cpu", "--dim", "n=8,16"),
        *("--data", "it's $(mine).csv", "--input", "a b", "--input", "c", "--label", ""),
        *("--max-drop", "1.5%", "--min-cosine", "0.998", "-o", "optimized"),
    ]


@pytest.mark.parametrize(
    ("given", "source"),
    [
        ([], "model"),
        (["other.onnx", "model.toml"], "model.toml"),
        (["all"], Path("all/model.toml")),
    ],
)
def test_the_command_names_one_of_several_scenarios(given, source):
    Path("all").mkdir()
    Path("all/model.toml").touch()
    (command,) = commands(selection=Selection(scenarios=given), others={"other": {"model": "o"}})
    assert shlex.split(command)[2] == str(source)
