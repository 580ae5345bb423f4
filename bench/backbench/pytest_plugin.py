"""Scenario cases as pytest-benchmark tests. Every pytest run loads this, so it imports late."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from backbench.errors import BackbenchError

if TYPE_CHECKING:
    from backbench.measure.bench import Bench
    from backbench.scenario.plan import Plan
    from backbench.scenario.selection import Selection
    from backbench.store.records import CaseRecord

_FIXTURE = "backbench_case"
_KEYWORDS = "targets, precisions, dims, shapes, threads, suite, quick"


class _Replay:
    """pytest-benchmark's timer. The calls are timed in a worker, and their times played back."""

    __name__ = "backbench"

    def __init__(self) -> None:
        self.now, self.reads = 0.0, 0

    def __call__(self) -> float:
        self.reads += 1
        return self.now


@dataclass(frozen=True)
class _Chosen:
    selection: "Selection"
    folder: Path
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
    """Call it to measure the case. It returns the case's row, which `extra_info` also gets."""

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
    if not metafunc.config.pluginmanager.hasplugin("benchmark"):
        raise BackbenchError("`pip install pytest-benchmark` (the extra `pytest`)")
    if not (marker := metafunc.definition.get_closest_marker("backbench")):
        raise BackbenchError(f"`{_FIXTURE}` needs a @pytest.mark.backbench(SCENARIO)")
    if unknown := set(marker.kwargs) - set(_KEYWORDS.split(", ")):
        raise BackbenchError(f"unknown keyword {min(unknown)!r}; expected one of: {_KEYWORDS}")
    quick = metafunc.config.getoption("backbench_quick") or marker.kwargs.get("quick", False)
    selection = _select(marker.args, **{**marker.kwargs, "quick": quick})
    folder = metafunc.definition.path.parent
    with _planned(selection, folder) as (_, plans):
        return [
            _Chosen(selection, folder, case.id, f"{case.scenario} {case.shape}")
            for plan in plans
            for case in plan.cases
        ]


def _select(
    scenarios: tuple[str | Path, ...],
    targets: str | list[str] | None = None,
    precisions: str | list[str] | None = None,
    dims: dict[str, int | list[int]] | None = None,
    shapes: dict[str, list[int]] | None = None,
    **others: Any,
) -> "Selection":
    from backbench.scenario import selection
    from backbench.validation import listed

    def flags(sizes: dict[str, Any] | None) -> list[str]:
        return [f"{name}={str(value).strip('(,)')}" for name, value in (sizes or {}).items()]

    names = (listed(list(x) if isinstance(x, tuple) else x or []) for x in (targets, precisions))
    parsed = selection.parse(
        list(map(str, scenarios)), next(names), next(names), flags(dims), flags(shapes), **others
    )
    return parsed.or_default_suite()


@contextlib.contextmanager
def _planned(selection: "Selection", folder: Path) -> Iterator[tuple["Bench", list["Plan"]]]:
    from backbench.measure.bench import open_bench
    from backbench.measure.worker import Limits
    from backbench.scenario.loading import find

    with open_bench(selection, Limits(), lambda _: None) as bench:
        yield bench, bench.plans(find(selection.scenarios, selection.suite, folder))


def _measure(chosen: _Chosen, quick: bool) -> "CaseRecord":
    from backbench.measure.run import measure_cases
    from backbench.store.records import CaseRecord
    from backbench.store.writer import new_run_id

    with _planned(chosen.selection, chosen.folder) as (bench, plans):
        if quick:
            bench = replace(bench, selection=bench.selection.model_copy(update={"quick": True}))
        records = list(measure_cases(bench, plans, {chosen.case_id}, new_run_id()))
    return next(record for record in records if isinstance(record, CaseRecord))
