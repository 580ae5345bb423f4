"""The vendors' tools: their flags, what they print, and the verdict on their times."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.backends import vendor_tools
from backbench.backends.catalog import installed
from backbench.backends.openvino import benchmark_app
from backbench.backends.vendor_tools import CallTimes, TimedCase
from backbench.errors import CaseError
from backbench.jobs.devices.vendor_timing import verdict

TRTEXEC = """[I] === Performance summary ===
[I] Latency: min = 1.5 ms, max = 9 ms, mean = 3 ms, median = 2.5 ms, percentile(90%) = 7 ms
[I] H2D Latency: min = 0.1 ms, max = 0.3 ms, mean = 0.2 ms, median = 0.2 ms
"""


def timed(device="cpu", row=None, **settings):
    spec = SimpleNamespace(model="m", device=device, threads=1)
    return TimedCase(
        spec=spec, settings=settings, row=row, python="python", folder=Path(), timeout_s=9
    )


@pytest.fixture
def tool(monkeypatch):
    """Stands in for a tool that prints these texts in turn, and gives its commands."""

    def install(*outputs):
        commands, left = [], iter(outputs)
        monkeypatch.setattr(vendor_tools, "find_tool", lambda names, *_: names[0])
        monkeypatch.setattr(
            vendor_tools,
            "run_tool",
            lambda command, *_, **__: commands.append(command) or next(left),
        )
        return commands

    return install


@pytest.mark.parametrize(
    ("usage", "flags"),
    [
        ("--noDataTransfers --useCudaGraph --exposeDMA", ["--exposeDMA"]),
        ("--includeDataTransfers --noCudaGraph", ["--includeDataTransfers", "--noCudaGraph"]),
    ],
)
def test_trtexec_times_the_transfers_in_each_version(tool, usage, flags):
    commands = tool(usage, TRTEXEC)
    found = installed().backends["tensorrt"].vendor_times(timed(module="tensorrt_rtx", gpu=1))
    assert found == CallTimes(tool="tensorrt_rtx", min_ms=1.5, median_ms=2.5)
    assert commands[1] == ["tensorrt_rtx", "--loadEngine=m", "--device=1", "--duration=1", *flags]


@pytest.mark.parametrize(
    ("output", "skips"), [("[E] Version tag does not match", True), ("[E] no engine", False)]
)
def test_a_tool_that_prints_no_times_fails_unless_it_is_of_another_version(tool, output, skips):
    tool("", output)
    with pytest.raises(CaseError) as raised:
        installed().backends["tensorrt"].vendor_times(timed())
    assert raised.value.skips == skips


def test_perf_test_gets_the_providers_options_and_speaks_in_seconds(tool):
    commands = tool("Min Latency: 5e-05 s\nMax Latency: 1 s\nP50 Latency: 0.002 s\n")
    case = timed("cuda", provider_options={"use_tf32": "0"})
    found = installed().backends["onnxruntime"].vendor_times(case)
    assert (found.min_ms, found.median_ms) == pytest.approx((0.05, 2))
    assert commands[0][-3:] == ["-i", "use_tf32|0", "m"]


def test_benchmark_app_may_speak_in_microseconds():
    found = benchmark_app.read_times("[ INFO ]  Median:  250.00 us\n[ INFO ]  Min:  200.00 us")
    assert (found.min_ms, found.median_ms) == (0.2, 0.25)


def test_core_ml_is_compared_with_its_own_timer():
    backend = installed().backends["coreml"]
    assert backend.vendor_times(timed(row=SimpleNamespace(runtime_call_ms=3.0))).median_ms == 3
    with pytest.raises(CaseError, match="no timer"):
        backend.vendor_times(timed(row=SimpleNamespace(runtime_call_ms=None)))


def test_a_tool_that_is_missing_is_a_skip(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CaseError, match="benchmark_app is not installed") as raised:
        installed().backends["openvino"].vendor_times(timed())
    assert raised.value.skips


def rounds(*times_ms):
    return [CallTimes(tool="", min_ms=least, median_ms=median) for least, median in times_ms]


slowdowns = st.lists(st.floats(1, 50), min_size=3, max_size=3)


@given(st.floats(0.01, 100), slowdowns, slowdowns)
def test_no_noise_fails_equal_times_if_one_call_of_each_side_escapes_it(true_ms, ours, theirs):
    def disturbed(factors):
        first, *others = (true_ms * factor for factor in factors)
        return rounds((true_ms, first), *((ms, ms) for ms in others))

    assert verdict(disturbed(ours), disturbed(theirs)) is not False


def test_a_clear_gap_fails_in_either_direction_and_a_doubtful_one_does_not_pass():
    fast, slow = rounds((4.9, 5), (5, 5.2)), rounds((9.8, 10), (10, 11))
    assert verdict(fast, slow) is verdict(slow, fast) is False
    assert verdict(fast, rounds((5, 10))) is None
    assert verdict(fast, rounds((5, 10), (5, 5.5))) is True
