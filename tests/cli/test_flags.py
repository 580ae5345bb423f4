"""Groups of options, as typer sees them and as a command gets them."""

import pytest
from typer.testing import CliRunner

from backbench.cli.flags import SelectionFlags, ThresholdFlags, commands, group
from backbench.records.metrics import Thresholds

CASES, THRESHOLDS = group("targets dims"), group()


def invoke(*arguments):
    received = []

    def command(cases: SelectionFlags = CASES, thresholds: ThresholdFlags = THRESHOLDS):
        received.extend([cases.parse(), thresholds.parse()])

    return CliRunner().invoke(commands(command), arguments).exit_code, *received


def test_a_command_gets_each_group_as_one_value():
    _, selection, thresholds = invoke("-t", "ort:cpu", "--dim", "seq=8", "--threshold", "7%")
    assert (selection.targets, selection.dims) == (["onnxruntime:cpu"], {"seq": [8]})
    assert thresholds.shares["latency"] == 0.07


def test_a_command_refuses_the_options_of_a_group_that_it_does_not_name():
    assert invoke("--threads", "2") == (2,)


def test_the_default_thresholds_are_those_of_the_table_of_metrics():
    *_, defaults = invoke()
    for metric in Thresholds().judged():
        for base in 1, 1e6:
            assert defaults.of(metric, base) == Thresholds().of(metric, base)


def test_a_flag_sets_its_related_metrics_and_a_named_threshold_overrides_it():
    named = "--metric-threshold=Latency=9", "--metric-threshold=first_call=off"
    *_, thresholds = invoke("--threshold=7%", "--memory-threshold=8%", "--memory-floor=50", *named)
    assert {metric.name: thresholds.of(metric, 500) for metric in thresholds.judged()} == {
        "latency": 0.09,
        "p90": 0.1,
        "p99": 0.25,
        "throughput": 0.07,
        "first-token": 0.07,
        "per-token": 0.07,
        "kv-cache": 0.08,
        "load": 0.2,
        "memory": 0.1,
        "steady-memory": 0.1,
        "accuracy": 0.25,
        "task-score": 0.01,
    }


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("p999=5%", "did you mean 'p99'?"),
        ("p99", "expected such as p99=40%"),
        ("p99=high", "expected such as p99=40%"),
        ("p99=0.4", "write 40% or 0.4%"),
        ("p99=nan", "expected a percentage"),
    ],
)
def test_a_bad_metric_threshold_is_explained(cli, value, said):
    done = cli("trend", "--metric-threshold", value)
    assert done.code == 2
    assert said in " ".join(done.stderr.replace("│", "").split())
