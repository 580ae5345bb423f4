"""In a pipe, every command's tables fit 100 columns and keep their names and figures."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.cells import cell_len

import made_up_outcomes
import made_up_runs as made_up
import made_up_searches
from backbench.analysis import trend
from backbench.analysis.rankings import Constraints
from backbench.cli import inspection, runs, searches, verdicts
from backbench.cli.commands import devices, measuring
from backbench.jobs.compare import compare
from backbench.jobs.error_rates import ErrorRates, Finding, Tally
from backbench.models.cache import Cache
from backbench.records import history
from backbench.records.conformance import Check, Conformance, Device
from backbench.records.inspection import Inspection, Tensor
from backbench.records.metrics import Thresholds
from backbench.records.profiles import Op, OperatorProfile, Roof
from backbench.records.stages import Stage
from backbench.records.store import read_run
from backbench_runners.arrivals import Arrivals

PROSE = "it could not be loaded, since a library is missing; " * 4 + "run `pip install a b c`"
TIMES_MS = 1234.5, 1240.5, 1250.5
EXAMPLE = Path(__file__).parents[2] / "results/example"


@pytest.fixture(params=[8, 70], ids=["usual", "long"])
def names(request):
    """Two names that differ only in the middle."""
    half = ("/encoder/layer" * 5)[1 : request.param // 2 + 1]
    return [f"{half}-{middle}-{half}" for middle in "AB"]


@pytest.fixture
def fits(capsys):
    """Checks what was printed: the width, that no name lost a letter, and that figures are whole.

    Only a path or an id that stands alone in prose may overrun.
    """

    def check(names, *figures):
        text = capsys.readouterr().out
        for line in text.splitlines():
            assert cell_len(line) <= 100 or " " not in line.strip(), text
            assert line == line.rstrip()
        assert all(len(rule) <= 100 for rule in re.findall("─+", text))
        assert all(name in text for name in names), text
        assert all(figure in text for figure in figures), text
        return text

    return check


def show_report(*cases):
    runs.show_report([made_up.run(*cases)], None, False, Path("results"), Constraints())


def test_the_example_has_one_line_for_each_case(fits):
    runs.show_report(list(map(read_run, EXAMPLE.glob("*.jsonl"))), None, False, EXAMPLE)
    text = fits([])
    assert re.search(r"\nopenvino:cpu int8 +[\d.]+ ms \(\S+\) +[\d.]+× \(\S+\) .* misses", text)
    assert max(map(len, text.splitlines())) <= 100


def test_a_report_of_tasks_tokens_and_stages(fits, names):
    task = made_up.scored("accuracy", 0.904, 0.91, 0.006, -0.004, 0.018)
    tokens = {"ttft_ms": 123.4, "tpot_ms": 12.3, "new_tokens": 32, "tokens_per_s": 81.3}
    stage = {"target": "openvino:cpu", "precision": "fp32", "repeats": 2, "timing": "measured"}
    stages = [Stage(stage=name, latency_ms=617, share=0.5, **stage) for name in names]
    cases = [
        made_up.case(precision, TIMES_MS, variant=name, file_mib=86, **task, **tokens)
        for name in names
        for precision in ("fp32", "int8-dynamic")
    ]
    cases.append(made_up.case("fp32", TIMES_MS, size=9, hand_over_ms=6).replace(stages=stages))
    show_report(*cases, made_up.case("fp16", status="skipped", reason=PROSE))
    fits(names, "(1,222–1,262)", "(-0.4 to 1.8)", "81.3", "617", "`pip install a b c`")


def test_a_report_of_cases_under_load(fits, names):
    rate = {"throughput_per_s": 12345, "throughput_lo_per_s": 12000, "throughput_hi_per_s": 12999}
    served = {"workload": Arrivals.name, "rate_per_s": 50, "p99_ms": 4321, "late_share": 0.5}
    served |= {"service_ms": 4, "requests": 1}
    cases = [made_up.case("int8", TIMES_MS, variant=name, requests=4, **rate) for name in names]
    show_report(*cases, *(made_up.case("fp32", TIMES_MS, variant=n, **served) for n in names))
    fits(names, "(12,000–12,999)", "4,321", "50.0%")


def test_ab(fits, names):
    ids = [f"{name}/onnxruntime:cpu/int8" for name in names]
    rows = [made_up_outcomes.judged(name, 1.234, "regressed") for name in ids]
    outcome = made_up_outcomes.outcome(rows[0], rows[1].replace(reason=PROSE), added=ids)
    verdicts.show_outcome(outcome, None, None, results=Path("results"), as_json=False)
    fits(ids, "(+21.0% to +25.9%)", "1.00 → 1.23 ms")


def test_compare_and_trend(fits, names):
    for night in range(12):
        ms = [(10 if night < 8 else 20) + night % 2 / 100] * 3
        made_up.run(*(made_up.case("fp32", ms, scenario=n) for n in names), run_id=f"r{night:02}")
    outcome = compare("r06", "r08", Path("results"), Thresholds())
    verdicts.show_outcome(outcome, None, None, results=Path("results"), as_json=False)
    fits(names, "10.0 → 20.0 ms")
    series = trend.analyse(history.read([Path("results")]), "", Thresholds())
    verdicts.show_trend(series, Path("index.html"), None, as_json=False)
    fits(names, "10.0 → 20.0 ms")


def test_the_error_rates_of_ab(fits, names):
    tally = Tally(trials=2000, regressed=1234, inconclusive=0, unchanged=766, improved=0)
    figures = {"sequential_alarms": 9, "ratio": 1.0312, "median_s": 12, "max_s": 120}
    findings = [
        Finding(condition=name, live=tally, replayed=tally, live_trials=[], **figures)
        for name in names
    ]
    case = {"case_id": names[0], "latency_ms": 1, "threshold": 0.02, "budget_s": 1}
    machine = made_up.run().header.machine
    verdicts.show_error_rates(ErrorRates(machine=machine, findings=findings, **case), False)
    fits(names, "1234 of 2000", "1.031")


def test_profile(fits, names):
    sizes = {"time_ms": 0.0123, "share": 0.5, "gmacs": 1.23, "gmacs_per_s": 1234, "traffic_mib": 1}
    kernel = {"kernel": "k", "kernel_type": "brgconv_avx512_amx_1x1_bf16", "ran_precision": "bf16"}
    ops = [Op(node=name, nodes=[name], op_type="MatMul", **kernel, **sizes) for name in names]
    roof = Roof(gmacs_per_s=2000, gb_per_s=20)
    rows = (made_up.case(precision, TIMES_MS).row for precision in ("fp32", "bf16"))
    found = [OperatorProfile(**row.model_dump(), ops=ops, roof=roof) for row in rows]
    runs.show_profiles(found, [], 2, None, as_json=False)
    fits(names, "0.0123", "1,234", kernel["kernel_type"])


def test_optimize(fits, names):
    task = made_up.scored("accuracy", 0.904, 0.91, 0.006, -0.004, 0.018)
    results = (made_up_searches.result("mixed", 2, name, **task) for name in names)
    searches.show_search(made_up_searches.search(*results), Path("out/model.onnx"), False)
    fits(names, "2.00× (1.96–2.04)", "(-0.4 to 1.8)")


def test_tune(fits, names):
    row = made_up.case("config", TIMES_MS, reason=PROSE, accuracy_samples=8).row
    search = SimpleNamespace(promotions=dict.fromkeys(names, "int16"), out_of_time=True)
    found = {"start": "int8", "search_samples": 8, "checks": [row], "met": True}
    verdicts.show_tuned(SimpleNamespace(search=search, output="a b.json", **found), None, False)
    fits(names, "0.999900", "37.0 dB", "Wrote a b.json")


def test_devices_and_their_checks(fits, names):
    precisions = ["fp32", "fp16", "bf16", "int8", "int8-dynamic", "int8-weights", "int4-weights"]
    listed = [
        Device(target="openvino:cpu", usable=True, name=names[0], precisions=precisions),
        Device(target="onnxruntime:directml", usable=False, reason=PROSE),
    ]
    devices._show_devices(listed, as_json=False)
    fits(names[:1], "`pip install a b c`")
    checks = [Check("openvino:cpu", "int8-dynamic", "accuracy", False, PROSE, "precisions")]
    machine = made_up.run().header.machine
    devices._show_checks(
        Conformance(machine=machine, versions={}, devices=listed, checks=checks), as_json=False
    )
    fits(names[:1], "FAIL", "`pip install a b c`")


def test_inspect(fits, names):
    inputs = [Tensor(name=name, dtype="float32", shape=[1, "sequence", 4096]) for name in names]
    ops = {f"Operator{at}": 1000 + at for at in range(30)}
    inspection.show(Inspection(format="ONNX", inputs=inputs, ops=ops, notes=[PROSE]), None, False)
    fits(names, "[1, sequence, 4096]", "`pip install a b c`")


def test_the_cache(fits, names, monkeypatch, tmp_path):
    monkeypatch.setenv("BACKBENCH_CACHE", str(tmp_path / "cache"))
    for at, name in enumerate(names):
        Cache().folder("int8", str(at), f"{name} {PROSE}")
    measuring.list_entries(as_json=False)
    fits(names, "0.0 MiB")
