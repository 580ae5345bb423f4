"""A generation's figures, verdicts, trends, exports and report, from turns with chosen times."""

import io
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from rich.console import Console

import made_up_runs as made_up
from backbench.analysis import trend, verdicts
from backbench.exchange.exporting import JSON_FORMATS
from backbench.jobs.compare import compare
from backbench.jobs.pair_rule import PairRule
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.recording import to_record
from backbench.records import history
from backbench.records.metrics import FIRST_TOKEN, LATENCY, PER_TOKEN, Thresholds
from backbench.records.row import NO_RUN, Status
from backbench.records.schema import Process
from backbench.report import content, files, generation_chart, terminal
from backbench_runners.timing import Block

SCENARIO = """model = "builtin:decoder?width=64&depth=1&vocab=64"
targets = "onnxruntime:cpu"
precisions = ["fp32", "int8-dynamic"]
generate = {prompt_tokens = [8, 32], new_tokens = %d}
"""


@pytest.fixture
def measured(plan):
    plans = {}

    def make(first_ms, gap_ms, new_tokens=41, cache_mib=0.5, precision="fp32", prompt=8):
        if new_tokens not in plans:
            plans[new_tokens] = plan(SCENARIO % new_tokens)
        shape = f"prompt_tokens={prompt},"
        case = next(
            c for c in plans[new_tokens].cases if c.precision == precision and shape in c.shape
        )
        parts = case.names, Status(status="ok")
        side = Measurement(PreparedCase(case=case, parts=parts, first_outputs=Path()), "g")
        for process, factor in enumerate((1, 0.9999, 1.0001)):
            first_ns = round(first_ms * 1e6 * factor)
            whole_ns = first_ns + round((new_tokens - 1) * gap_ms * 1e6 * factor)
            laps = {"first_token": [first_ns], "runtime": [round(0.98 * whole_ns)]}
            side.blocks.append(Block(process, 0, [whole_ns], laps_ns=laps))
            sizes = {"peak_rss_mib": 99, "steady_rss_mib": 99, "device_mem_mib": None}
            starts = {"load_ms": 9, "first_call_ms": 9, "cache_hit": False}
            side.processes.append(Process(kv_cache_mib=cache_mib, **sizes, **starts))
            side.process_s.append(1)
        return side

    return make


def record(side):
    made = to_record(side, NO_RUN)
    return made.replace(row=made.row.replace(cosine=0.9999))


def test_the_figures_follow_from_the_laps(measured):
    row = record(measured(10, 2)).row
    figures = row.latency_ms, row.ttft_ms, row.tpot_ms, row.tokens_per_s, row.loop_share
    assert figures == pytest.approx((90, 10, 2, 500, 0.02))
    assert (row.prompt_tokens, row.new_tokens, row.kv_cache_mib) == (8, 41, 0.5)
    assert row.ttft_lo_ms < 10 < row.ttft_hi_ms
    assert row.tokens_lo_per_s == pytest.approx(1000 / row.tpot_hi_ms)
    single = record(measured(10, 2, new_tokens=1)).row
    assert (single.ttft_ms, single.tpot_ms, single.tokens_per_s) == (10, None, None)


@pytest.mark.parametrize(
    ("head", "regressed"),
    [
        ((10, 2), []),
        ((11, 2), ["first-token"]),
        ((10, 2.2), ["latency", "per-token"]),
        ((10, 2, 41, 1), ["kv-cache"]),
    ],
)
def test_ab_names_the_part_that_changed_and_names_it_once(measured, head, regressed):
    rule, sides = PairRule(Thresholds(), budget_s=6), [measured(10, 2), measured(*head)]
    assert set(rule.finished(sides).values()) == {"decided"}
    pair = verdicts.Pair(*map(record, sides))
    found = verdicts.compare(pair, lambda metric: rule.evidence(*sides, metric), rule.thresholds)
    assert [one.metric for one in found if one.verdict == "regressed"] == regressed


def test_a_generations_times_share_one_error_rate(measured):
    share, row = Thresholds().share_of_alpha, record(measured(10, 2)).row
    assert sum(share(metric, row) for metric in (LATENCY, FIRST_TOKEN, PER_TOKEN)) == 1
    assert share(LATENCY, made_up.case("fp32", [1]).row) == 1


def test_a_slower_prompt_shows_in_compare_and_trend_and_is_exported(measured):
    for night in range(14):
        first_ms = (11 if night >= 9 else 10) + night % 2 / 100
        run = made_up.run(record(measured(first_ms, 2)), run_id=f"r{night:02}")
    (series,) = trend.analyse(history.read([Path("results")]), "", Thresholds())
    assert [(one.metric, one.run_id) for one in series.changes] == [("first-token", "r09")]
    found = compare("r08", "r09", Path("results"), Thresholds()).comparisons
    assert [one.metric for one in found if one.verdict == "regressed"] == ["first-token"]
    (measures,) = JSON_FORMATS["bencher"]([run]).values()
    names = "first-token-ms", "per-token-ms", "token-rate", "kv-cache-mib"
    assert [measures[name]["value"] for name in names] == pytest.approx([11.01, 2, 500, 0.5])


def test_the_report_recommends_by_the_whole_and_names_a_quicker_first_token(measured):
    sides = [measured(prompt, 2, prompt=prompt) for prompt in (8, 32)]
    sides += [measured(2 * n, 1, precision="int8-dynamic", prompt=n) for n in (8, 32)]
    report = content.Report([made_up.run(*map(record, sides))])
    answer = report.answers[0]
    assert answer.use == "onnxruntime:cpu int8-dynamic"
    assert answer.latency.startswith("first token in 16.0 ms, then 1.00 ms per token (1,000 per s)")
    assert "fp32 also passes, and is quicker to the first token: 8.00 ms" in " ".join(answer.notes)
    terminal.show(report, Console(file=(printed := io.StringIO()), width=80))
    page = files.write(report, Path("out")).read_text(encoding="utf-8")
    for text in printed.getvalue(), page, Path("out/report.md").read_text(encoding="utf-8"):
        assert "Cache" in text and "0.500" in text
    generation_chart.draw(figure := Figure(), report.models[0].ranked_cases)
    drawn = [[list(bars.lines[0].get_ydata()) for bars in axes.containers] for axes in figure.axes]
    assert drawn == [[[8, 32], [16, 64]], [[2, 2], [1, 1]], [[0.5, 0.5]] * 2]


@pytest.mark.parametrize("parts", [["decoder"], ["encoder", "decoder"]])
def test_the_report_explains_a_perplexity_in_its_own_terms(measured, parts):
    made = record(measured(10, 2))
    scores = {"task_score": 1.5, "task_reference_score": 1.5, "task_drop": 0, "task_samples": 3}
    row = made.row.replace(task_metric="perplexity", cut_samples=2, **scores)
    report = content.Report(
        [made_up.run(made.replace(row=row, settings={part: {} for part in parts}))]
    )
    notes = " ".join(report.answers[0].notes)
    assert ("perplexity of copying" in notes) == ("encoder" in parts)
    assert "2 of the texts were too long" in notes and "--dim" not in notes
    assert "A rise above 0 is worse" in report.legend
