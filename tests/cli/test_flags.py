"""Groups of options, as typer sees them and as a command gets them."""

from typer.testing import CliRunner

from backbench.cli.flags import SelectionFlags, ThresholdFlags, commands, group
from backbench.records.metrics import Thresholds, judged_metrics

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
    for metric in judged_metrics():
        for base in 1, 1e6:
            assert defaults.of(metric, base) == Thresholds().of(metric, base)
