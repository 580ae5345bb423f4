"""Tunes a quant_config on the calibration samples, then runs it on the judged ones."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from backbench.backends.base import CONFIG, SearchLimits, SearchResult, Tunable
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError, CaseError
from backbench.files import require_writable, write_json
from backbench.jobs.run import Progress, Settings, find_scenarios, run
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.precisions import ALL
from backbench.records.row import Row
from backbench.records.schema import Selection
from backbench.wording import listing, shell_word


@dataclass(frozen=True)
class Tuned:
    start: str
    """The precision that the search started from."""
    search: SearchResult
    search_samples: int
    checks: list[Row]
    """The config's results at each shape, on samples that the search never saw."""
    met: bool
    output: Path


def tune(
    selection: Selection, output: Path, budget_s: float, max_float: int | None, progress: Progress
) -> Tuned:
    """Write the config to `output`, or under another name if it misses the gate."""
    if output.is_dir() or output.suffix.casefold() in (".yaml", ".yml", ".toml", ".onnx"):
        raise BackbenchError(f"-o: found {output}; expected the name of a JSON file")
    require_writable(output.parent)
    limits = SearchLimits(budget_s=budget_s, max_float=max_float)
    backend = next(b for b in installed().backends.values() if isinstance(b, Tunable))
    if set(selection.targets) - {backend.tuned_target}:
        raise BackbenchError(f"--target: only {backend.tuned_target} can be tuned")
    start = _starting_precision(selection, backend)
    selection = selection.replace(targets=[backend.tuned_target], precisions=[start])
    with open_probe(selection, activity=progress.activity) as probe:
        (plan,) = probe.plan(selection)
        # Generated samples have one shape, and errors tend to grow with it.
        case, name = plan.groups[-1].cases[0], selection.scenarios[0]
        if assembly := case.model.assembly:
            largest = max(assembly.parts, key=lambda part: part.model.size_bytes).model
            example = f"backbench tune {shell_word(str(largest.path or largest.source))}"
            problem = "a quant_config is for one model, so tune each on its own"
            raise BackbenchError(f"{name}: {problem}, as in `{example}`")
        if random := listing(map(repr, sorted(case.source.random_outputs))):
            problem = f"the model has random outputs, so no gate can judge it: {random}"
            raise BackbenchError(f"{name}: {problem}")
        try:
            source = Preparer(probe).artifact(case)
            version = probe.runtime(case.target).facts.version
            search = backend.search(case, source, version, probe.workspace, limits)
        except CaseError as error:
            raise BackbenchError(f"{name}: {error.reason}") from error

    with tempfile.TemporaryDirectory() as folder:
        write_json(path := Path(folder, "quant_config.json"), search.config)
        check = selection.replace(precisions=[CONFIG], quant_config=str(path))
        checked = run(check, Settings(results=Path(folder)), progress)
    checks = [record.row for record in checked.cases if record.row.variant == case.variant]
    met = all(row.is_trusted for row in checks)
    if not met:  # so that nothing picks it up by mistake, and no good config is replaced
        output = output.with_name(f"{output.stem}.missed{output.suffix}")
    write_json(output, search.config, indent=2)
    return Tuned(start, search, len(case.calibration), checks, met, output)


def _starting_precision(selection: Selection, backend: Tunable) -> str:
    found = find_scenarios(selection)
    if len(found) > 1 or len(selection.precisions) > 1 or ALL in selection.precisions:
        raise BackbenchError("tune takes one scenario, and one precision to start from")
    options = found[0].scenario.options_of(backend.tuned_target)
    configured = backend.extra_precisions(options, selection)
    return [*selection.precisions, *configured, backend.untuned_precision][0]
