"""Energy above idle, from the worker's cycles to the row, the report and the exports."""

import random
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import small_models
from backbench.analysis import trend
from backbench.exchange import exporting
from backbench.jobs import compare
from backbench.measure.energy import energy_of, read_cycles
from backbench.measure.stop_rules import Quick
from backbench.records import history
from backbench.records.metrics import Thresholds
from backbench.report import sensors
from backbench.report import trend as trend_report
from backbench.stats.energy import above_idle_mj
from backbench_runners import timing
from backbench_runners.protocol import Placement
from backbench_runners.sensors import energy, watching
from backbench_runners.sensors.energy import Cycle, Window
from backbench_runners.sensors.meters import Meter, MeterError
from made_up_runs import case, cells, past_run

ON_THE_CPU = Placement(kernels=[])


class Machine(Meter):
    """A clock, and a counter on it that idles at 70 W. A call takes 3 ms and 45 mJ more."""

    source = "a counter"

    def __init__(self, step_s):
        self.step_s, self.now_s, self.calls_s = step_s, 0.037, []

    def sleep(self, seconds):
        self.now_s += seconds

    def call(self):
        self.sleep(0.003)
        self.calls_s.append(self.now_s)

    def read_mj(self):
        shown_s = self.now_s - self.now_s % self.step_s if self.step_s else self.now_s
        return 70_000 * shown_s + 45 * sum(at <= shown_s for at in self.calls_s)


@pytest.fixture
def machine(monkeypatch):
    def make(step_s=0):
        made = Machine(step_s)
        monkeypatch.setattr(energy, "sleep", made.sleep)
        monkeypatch.setattr(energy, "perf_counter", lambda: made.now_s)
        monkeypatch.setattr(timing, "perf_counter_ns", lambda: round(made.now_s * 1e9))
        monkeypatch.setattr(energy, "wait_until_idle", lambda: True)
        monkeypatch.setattr(watching, "host_meter", lambda: made)
        return made

    return make


def measured(machine, parts=None, placement=ON_THE_CPU):
    watched = watching.Sensors(parts or {"": ("cpu", None)})
    readings = read_cycles(lambda call_s: watched.energy(machine.call, call_s), 6, 0.003)
    return energy_of(readings, placement)


@pytest.mark.parametrize(("step_s", "tolerance"), [(0, 1e-6), (0.1, 0.05), (0.02, 0.05)])
def test_idle_power_is_taken_out_even_if_the_counter_moves_in_steps(machine, step_s, tolerance):
    found = measured(machine(step_s))
    assert found.energy_above_idle_mj == pytest.approx(45, rel=tolerance)
    assert found.idle_power_w == pytest.approx(70, rel=tolerance)
    assert (found.energy_source, found.energy_note) == ("a counter", None)


@pytest.mark.parametrize("kind", ["integrated", "discrete", None])
def test_the_hosts_counter_serves_only_a_device_within_it(machine, kind):
    found = measured(machine(), {"": ("gpu", None)}, Placement(kernels=[], device_kind=kind))
    assert (found.energy_above_idle_mj is not None) == (kind == "integrated")
    assert (found.energy_note is None) == (kind == "integrated")


def test_a_pipeline_sums_the_host_and_each_gpu_once(machine):
    host = machine()
    gpu = SimpleNamespace(id="0", meter=lambda: host)
    found = measured(host, {"a": ("cuda", gpu), "b": ("cuda", gpu), "c": ("cpu", None)})
    assert found.energy_above_idle_mj == pytest.approx(90)


def test_there_is_no_figure_without_rest_or_a_moving_counter(machine, monkeypatch):
    stuck = machine()
    stuck.read_mj = lambda: 5
    assert "stands still" in measured(stuck).energy_note
    spinning = machine()
    monkeypatch.setattr(energy, "wait_until_idle", lambda: False)
    assert "never idles" in measured(spinning).energy_note


def test_a_machine_without_counters_makes_no_call(machine, monkeypatch):
    def absent():
        raise MeterError("none here")

    made = machine()
    monkeypatch.setattr(watching, "host_meter", absent)
    assert (measured(made).energy_note, made.now_s) == ("none here", 0.037)


@pytest.mark.parametrize(("call_s", "count"), [(0.1, 6), (2, 5), (15, 3), (21, 0)])
def test_slow_calls_get_fewer_cycles(call_s, count):
    reading = watching.EnergyReading(cycle=Cycle(1, Window(1, 1), Window(0, 1)))
    assert read_cycles(lambda _: reading, 6, call_s).count(reading) == count


@given(
    st.floats(0.01, 1e4),
    st.lists(
        st.tuples(st.integers(1, 10**4), st.floats(0, 500), st.floats(0.1, 20)),
        min_size=3,
        max_size=6,
    ),
)
def test_a_drift_of_the_idle_power_cancels(call_mj, drawn):
    cycles = [
        Cycle(calls, Window(calls * call_mj + 1e3 * watts * s, s), Window(100 * watts, 0.1))
        for calls, watts, s in drawn
    ]
    assert above_idle_mj(cycles).value == pytest.approx(call_mj)


def test_noise_seldom_gives_a_figure_and_the_interval_covers():
    draw = random.Random(0)

    def found(call_mj):
        windows = [(draw.gauss(1500, 50), draw.gauss(1000, 40)) for _ in range(3)]
        return above_idle_mj(
            [Cycle(10, Window(a + 10 * call_mj, 0.15), Window(b, 0.1)) for a, b in windows]
        )

    assert 5 < sum(found(0) is not None for _ in range(600)) < 27
    assert 555 < sum(one.lo < 300 < one.hi for one in map(found, [300] * 600)) < 585


def test_modelled_energy_is_labelled_and_each_reason_is_given_once():
    ends = {"energy_above_idle_lo_mj": 11, "energy_above_idle_hi_mj": 13, "idle_power_w": 2}
    known = {"energy_source": "a model", "energy_is_modelled": True}
    row = case("fp32", [5], energy_above_idle_mj=12, **ends, **known).row
    noisy = case("fp16", [5], energy_note="noise", **known).row
    absent = [case(name, [5], energy_note="no counters").row for name in ("int8", "bf16")]
    table, _ = sensors.tables([row, noisy, *absent], lambda row: "")
    assert [line[1] for line in cells(table)] == ["12.0 (11.0–13.0) (modelled)", "within the noise"]
    (said,) = sensors.missing_energy([row, noisy, *absent])
    assert said.endswith("no counters.")
    exported = {name: value for _, name, _, value in exporting._figures(row)}
    assert exported["modelled-energy-above-idle"] == 12


@pytest.mark.skipif(sys.platform == "win32", reason="the zones' names have colons")
def test_a_run_reads_the_powercap_files(measure, double, monkeypatch, tmp_path):
    monkeypatch.setattr(Quick, "energy_cycles", 3)
    double("onnxruntime", "rapl", root=str(tmp_path / "powercap"))
    (row,) = measure(small_models.mlp())
    assert row.energy_above_idle_mj == pytest.approx(40, rel=0.1)
    assert row.idle_power_w > 0
    assert (row.energy_source, row.energy_is_modelled) == ("RAPL (package-0, dram)", None)
    assert (row.status, row.reason, row.energy_mj, row.gpu_tenants) == ("ok", None, None, None)


def test_with_a_threshold_the_history_judges_it():
    known = {"energy_source": "a model", "energy_is_modelled": True}
    for n in range(16):
        past_run(n, 10, row={"energy_above_idle_mj": (20 if n < 8 else 30) + n % 2 / 10} | known)
    limits, results = Thresholds({"energy-above-idle": 0.2}), Path("results")
    outcome = compare.compare("r007", "r008", results, limits)
    (found,) = (one for one in outcome.comparisons if one.metric == "energy-above-idle")
    assert found.verdict == "regressed" and "modelled" in found.reason
    series = trend.analyse(history.read([results]), "", limits)
    assert "mJ (modelled)" in trend_report.write(series, Path("site")).read_text(encoding="utf-8")
