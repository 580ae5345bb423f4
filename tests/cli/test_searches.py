"""`backbench optimize`'s flags, progress and exit code, around a made-up search."""

from pathlib import Path
from unittest import mock

import pytest

import small_models
from backbench.cli import searches
from backbench.jobs.run import find_scenarios
from made_up_searches import result, search


@pytest.fixture
def job(monkeypatch):
    found = search(result("int8", 2)), Path("out/model.onnx")
    monkeypatch.setattr(searches, "optimize", job := mock.Mock(return_value=found))
    return job


def test_the_flags_reach_the_search(cli, job):
    flags = ["--goal", " Memory", "--budget", 9, "--overwrite", "--timeout", 7, "--json"]
    outcome = cli("optimize", "m.onnx", "-o", "out", *flags)
    options = job.call_args.args[1]
    assert (options.goal, options.budget_s, options.overwrites) == ("memory", 9, True)
    assert options.limits.timeout_s == 7
    assert (outcome.code, Path(outcome.json["winner"]["file"])) == (0, Path("out/model.onnx"))
    refused = cli("optimize", "m.onnx", "-o", "out", "--goal", "speed")
    assert (refused.code, "expected latency or memory" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "gate"), [(["--min-cosine", 0.9], (0.9, None)), (["--min-sqnr-db", 12], (-1, 12))]
)
def test_a_gate_flag_replaces_every_precisions_gate(cli, job, flags, gate):
    gates = "accuracy = {min_sqnr_db = 50, int8-weights = {min_cosine = 0.99, min_sqnr_db = 60}}"
    Path("s.toml").write_text(f"model = '{small_models.mlp()}'\n{gates}")
    cli("optimize", "s.toml", "-o", "out", *flags)
    (loaded,) = find_scenarios(job.call_args.args[0])
    for precision in "fp32", "int8", "int8-weights":
        found = loaded.scenario.accuracy.gate(precision)
        assert (found.min_cosine, found.min_sqnr_db) == gate


@pytest.mark.parametrize(("cosine", "code"), [(1.0, 0), (0.9, 1)])
def test_only_a_winner_that_misses_is_a_failure(cli, job, cosine, code):
    job.return_value = search(None, baseline=result("fp32", 1, cosine=cosine)), Path("model.onnx")
    assert cli("optimize", "m.onnx", "-o", "out").code == code


@pytest.mark.parametrize("has_measured", [False, True])
def test_an_interrupt_says_how_to_resume_if_there_is_anything_to(cli, job, has_measured):
    def interrupted(_selection, _options, progress):
        if has_measured:
            progress.best("a", 1, 100, 1)
        raise KeyboardInterrupt

    job.side_effect = interrupted
    outcome = cli("optimize", "m.onnx", "-o", "out")
    assert outcome.code == 130
    assert ("the same command resumes" in outcome.stderr) == has_measured


def test_a_log_gets_each_step_once_in_a_while(capsys):
    with searches.BudgetBar(60, "latency", iter([0, 1, 2, 3, 40]).__next__) as bar:
        bar.activity("timing round 1 of 9 (process 1)")
        bar.activity("timing round 2 of 12 (process 2)")
        bar.best("m/int8", 1.5, 80, 3)
        bar.activity("timing round 3 of 9 (process 3)")
    assert capsys.readouterr().err.splitlines() == [
        "[1 of 60 s] timing round 1 of 9 (process 1)",
        "[3 of 60 s] best so far (provisional): 1.50× fp32's speed, m/int8",
        "[40 of 60 s] timing round 3 of 9 (process 3)",
    ]


def test_a_terminal_is_drawn_without_a_thread(capsys, monkeypatch):
    for name, value in ("TTY_COMPATIBLE", "1"), ("TTY_INTERACTIVE", "1"), ("TERM", "xterm"):
        monkeypatch.setenv(name, value)
    with mock.patch("threading.Thread.start") as start, searches.BudgetBar(60, "memory") as bar:
        bar.best("m/int8", 1.5, 80, 3)
        bar.activity("checking [bold]m")
    drawn = capsys.readouterr().err
    assert "of 60 s  checking [bold]m" in drawn
    assert "best so far (provisional): a peak of 80 MiB, m/int8" in drawn
    start.assert_not_called()
