"""Points from a run's answer to `optimize`, where a faster case just misses the gate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from backbench.analysis import settling
from backbench.analysis.gate_use import gate_use
from backbench.analysis.rankings import Constraints, ModelResults, RankedCase, Ranking
from backbench.backends.catalog import installed
from backbench.models.model import format_of
from backbench.records.row import Row
from backbench.records.schema import Header, Run, Selection
from backbench.report.rendering import Fenced
from backbench.scenario.selection import SCENARIO_KEYS
from backbench.wording import shell_word

_LEAST_GAIN = 1.1
# Leaving a few layers in float can be hoped to mend an error of so many times the gate's.
_MOST_NOISE, _MOST_DROP = 10, 5


@dataclass(frozen=True)
class Hint:
    text: str
    command: Fenced


def hints(models: Sequence[ModelResults], runs: Sequence[Run]) -> list[Hint]:
    """Give at most one for each model."""
    headers, found = {run.header.run_id: run.header for run in runs}, []
    for results in models:
        for ranking, case in ((r, case) for r in results.rankings for case in _near_misses(r)):
            header = headers.get(case.row.run_id)
            if header and _is_searchable(case.row, header) and (name := _source(case.row, header)):
                words = [name, *_flags(header.selection, ranking.constraints), "-o", "optimized"]
                text = (
                    f"{results.title}: {case.label} is faster, and just misses the gate. "
                    "To search for a fast model that passes:"
                )
                command = " ".join(["backbench optimize", *map(shell_word, words)])
                found.append(Hint(text, Fenced(command)))
                break
    return found


def _near_misses(ranking: Ranking) -> list[RankedCase]:
    best = ranking.best
    if best is None or ranking.workload:
        return []
    faster = (case for case in ranking.cases if case.latency_ms * _LEAST_GAIN <= best.latency_ms)
    return [case for case in faster if _just_misses(case.row)]


def _just_misses(row: Row) -> bool:
    if row.status != "inaccurate" or not row.is_judged or row.is_estimated or row.is_software:
        return False
    is_drop_near = (row.task_drop or 0) <= _MOST_DROP * (row.max_drop or 0)
    is_task_near = not settling.is_gated(row) or is_drop_near or not settling.is_settled(row)
    return is_task_near and gate_use(row, with_task=False) <= _MOST_NOISE


def _is_searchable(row: Row, header: Header) -> bool:
    """Say whether backbench made the case from the scenario's own model, as a search would."""
    scenario = header.scenarios.get(row.scenario, {})
    if header.imported_from or row.file_role or "model" not in scenario:
        return False
    kind = format_of(Path(scenario["model"]), installed().formats)
    has_own_model = "model" in scenario.get("target", {}).get(row.target, {})
    is_variant = row.variant.partition(",")[0] in scenario.get("variant", {})
    return not (has_own_model or is_variant or (kind and kind.is_native))


def _source(row: Row, header: Header) -> str | None:
    """Find the argument that names the row's scenario and no other."""
    given, name = header.selection.scenarios, row.scenario
    if not given:
        return name  # a shipped one
    if len(given) == len(header.scenarios) == 1 and not header.selection.suite:
        found = given
    else:
        model = header.scenarios[name]["model"]
        in_folders = (Path(one, f"{name}.toml") for one in given)
        found = [one for one in given if Path(one).stem.casefold() == name.casefold()]
        found += [str(file) for file in in_folders if file.is_file()]
        found += [one for one in given if one == model]
    return next((f"./{one}" if one.startswith("-") else one for one in found), None)


def _flags(selection: Selection, constraints: Constraints) -> Iterator[str]:
    """Repeat the run's flags but for its precisions, which are the search's to choose."""
    for target in selection.targets:
        if installed().backend(target).is_timed:
            yield from ("-t", target)
    for dim, sizes in selection.dims.items():
        yield from ("--dim", f"{dim}={','.join(map(str, sizes))}")
    for name, shapes in selection.shapes.items():
        for shape in shapes:
            yield from ("--shape", f"{name}={'x'.join(map(str, shape))}")
    for target, python in selection.pythons.items():
        yield from ("--python", f"{target}={python}")
    values: dict[str, object] = {
        f: selection.scenario_keys.get(k) for f, k in SCENARIO_KEYS.items()
    }
    values |= {"metric": selection.metric, "threads": selection.threads}
    for flag in "max_drop", "min_cosine", "min_sqnr_db":
        if (demanded := getattr(constraints, flag)) is not None:
            values[flag] = demanded
    if isinstance(drop := values["max_drop"], float | int):  # a bare 1 or more would be refused
        values["max_drop"] = f"{drop * 100:.10g}%"
    for flag, value in values.items():
        for one in [] if value is None else value if isinstance(value, list) else [value]:
            yield from (f"--{flag.replace('_', '-')}", str(one))
