from pathlib import Path

import pytest

from backbench import BackbenchError
from backbench.backends.catalog import installed
from backbench.scenario import overrides, selection


def selected(text, **flags):
    Path("folder").mkdir(exist_ok=True)
    Path("folder/case.toml").write_text(f"model = 'm.onnx'\n{text}")
    chosen = selection.parse(installed(), ["folder/case.toml"], **flags)
    return overrides.selected(chosen, Path(), installed())[0].scenario


def test_a_flag_replaces_its_key_and_keeps_the_others():
    text = "task = {label = 'stars', max_drop = 0.5}\naccuracy.int8-weights.min_cosine = 0.9"
    scenario = selected(text, max_drop=0.01, task="Classification", input=["a", "b"], samples=7)
    assert scenario.task.model_dump(exclude_none=True) == {
        "kind": "classification",
        "input": ["a", "b"],
        "label": "stars",
        "max_drop": 0.01,
    }
    assert (scenario.accuracy.samples, scenario.accuracy.gate("int8-weights").min_cosine) == (
        7,
        0.9,
    )


def test_the_path_of_a_flag_starts_from_the_current_folder():
    scenario = selected("data = 'own'\ncalibration = 'own'", data="a.csv", processor="hf://a/b")
    assert Path(scenario.data) == Path("a.csv").absolute()
    assert (scenario.calibration, scenario.task.processor) == ("own", "hf://a/b")


def test_a_scenario_cannot_name_a_function_to_run():
    with pytest.raises(BackbenchError, match=r"unknown key `task\.metric`"):
        selected("task.metric = 'scores:mine'")


@pytest.mark.parametrize(
    ("typed", "message"),
    [("1", "write 1% or 100%"), ("-1%", "expected such as 1%"), ("nan", "expected"), ("x%", "x%")],
)
def test_an_unclear_max_drop_is_refused(cli, typed, message):
    done = cli("run", "m.onnx", f"--max-drop={typed}")
    assert done.code == 2
    assert message in done.stderr
