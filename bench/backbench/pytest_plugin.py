"""Makes scenario cases pytest-benchmark tests. Every pytest run loads this, so it imports late."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest

from backbench.errors import BackbenchError

if TYPE_CHECKING:
    from backbench.records.schema import CaseRecord, Selection
    from backbench.scenario.loading import LoadedScenario

_FIXTURE = "backbench_case"
_KEYWORDS = "targets, precisions, dims, shapes, prompt_tokens, new_tokens, threads, suite, quick"


class _Replay:
    """A timer for pytest-benchmark, which plays back the times that a worker measured."""

    __name__ = "backbench"

    def __init__(self) -> None:
        self.now, self.reads = 0.0, 0

    def __call__(self) -> float:
        self.reads += 1
        return self.now


@dataclass(frozen=True)
class _Chosen:
    selection: "Selection"
    scenarios: list["LoadedScenario"]
    case_id: str
    group: str


_CLOCK = pytest.StashKey[_Replay]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("backbench").addoption(
        "--backbench-quick", action="store_true", help="Measure as `backbench run --quick` does."
    )


def pytest_configure(config: pytest.Config) -> None:
    usage = f"backbench(*scenarios, {_KEYWORDS}): the cases that `{_FIXTURE}` measures"
    config.addinivalue_line("markers", usage)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _FIXTURE not in metafunc.fixturenames:
        return
    try:
        cases = _choose(metafunc)
    except BackbenchError as error:
        raise pytest.Collector.CollectError(f"{metafunc.definition.name}: {error}") from None
    metafunc.parametrize(_FIXTURE, cases, indirect=True, ids=[case.case_id for case in cases])


def pytest_itemcollected(item: pytest.Item) -> None:
    if chosen := getattr(item, "callspec", None) and item.callspec.params.get(_FIXTURE):  # type: ignore[attr-defined]
        own = item.get_closest_marker("benchmark")
        item.stash[_CLOCK] = clock = _Replay()
        options = {"group": chosen.group, **(own.kwargs if own else {}), "timer": clock}
        item.add_marker(pytest.mark.benchmark(**options), append=False)


@pytest.fixture
def backbench_case(request: pytest.FixtureRequest, benchmark: Any) -> Callable[[], dict[str, Any]]:
    """Give a function that measures the case and returns its row, which `extra_info` also gets."""

    def measure() -> dict[str, Any]:
        record = _measure(request.param, quick=benchmark.disabled)
        row, clock = record.row, request.node.stash[_CLOCK]
        if row.status == "skipped":
            pytest.skip(f"{row.case_id}: {row.reason}")
        if row.fails_run:
            pytest.fail(f"{row.case_id}: {row.reason}", pytrace=False)
        if row.is_estimated:
            pytest.skip(f"{row.case_id}: its latency is an estimate, and no call was timed")
        samples_ns = [sample for block in record.blocks for sample in block.samples_ns]
        played = itertools.cycle(samples_ns)

        def call() -> None:
            clock.now += next(played) / 1e9

        benchmark.extra_info.update(row.model_dump())
        benchmark.pedantic(call, rounds=len(samples_ns))
        if not (clock.reads or benchmark.disabled):
            pytest.fail("pytest-benchmark did not use backbench's times", pytrace=False)
        return row.model_dump()

    return measure


def _choose(metafunc: pytest.Metafunc) -> list[_Chosen]:
    from backbench.jobs.run import find_scenarios
    from backbench.measure.probe import open_probe

    if not metafunc.config.pluginmanager.hasplugin("benchmark"):
        raise BackbenchError("`pip install pytest-benchmark` (the extra `pytest`)")
    if not (marker := metafunc.definition.get_closest_marker("backbench")):
        raise BackbenchError(f"`{_FIXTURE}` needs a @pytest.mark.backbench(SCENARIO)")
    selection = _select(marker, metafunc.config.getoption("backbench_quick"))
    scenarios = find_scenarios(selection, metafunc.definition.path.parent)
    with open_probe(selection) as probe:
        return [
            _Chosen(selection, scenarios, case.id, f"{case.scenario} {case.shape}")
            for plan in probe.plan(selection, scenarios)
            for case in plan.cases
        ]


def _select(marker: pytest.Mark, quick: bool) -> "Selection":
    """Read the marker's arguments as the flags that they stand for."""
    from backbench.backends.catalog import installed
    from backbench.scenario.selection import parse

    given: dict[str, Any] = {**marker.kwargs, "quick": quick or marker.kwargs.get("quick", False)}
    if unknown := set(given) - set(_KEYWORDS.split(", ")):
        raise BackbenchError(f"unknown keyword {min(unknown)!r}; expected one of: {_KEYWORDS}")
    for key, value in marker.kwargs.items():
        if value and key in ("dims", "shapes"):
            given[key] = [f"{name}={str(sizes).strip('(,)')}" for name, sizes in value.items()]
        elif value and key in ("targets", "precisions"):
            given[key] = value if isinstance(value, list | tuple) else [value]
        elif value is not None and key in ("prompt_tokens", "new_tokens"):
            given[key] = list(map(str, value if isinstance(value, list | tuple) else [value]))
    return parse(installed(), list(map(str, marker.args)), **given).or_default_suite()


def _measure(chosen: _Chosen, quick: bool) -> "CaseRecord":
    from backbench.jobs.run import measure_cases
    from backbench.measure.preparation import Preparer
    from backbench.measure.probe import open_probe
    from backbench.measure.recording import describe_run
    from backbench.records.schema import CaseRecord
    from backbench.records.store import new_run_id

    selection = chosen.selection
    with open_probe(selection) as probe:
        plans = probe.plan(selection, chosen.scenarios, whole=False)
        sampled = selection.replace(quick=selection.quick or quick)  # which keeps every shape
        header = describe_run([], sampled, probe, new_run_id())
        records = list(measure_cases(plans, {chosen.case_id}, header, Preparer(probe)))
    return next(record for record in records if isinstance(record, CaseRecord))
