"""Turns what the command line selects into scenarios, with its flags in place of their keys."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from backbench.models import sources
from backbench.records.schema import Selection
from backbench.scenario import compared_files, loading
from backbench.scenario.backend import AnyCatalog
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.schema import Gate
from backbench.validation import validate

_PATH_KEYS = ("data", "calibration", "task.processor")


def selected(selection: Selection, folder: Path, catalog: AnyCatalog) -> list[LoadedScenario]:
    """Read the selection's scenarios. Its relative paths start from `folder`."""
    if selection.reference is None:
        found = loading.find(selection.scenarios, selection.suite, folder, catalog)
    else:
        joined = compared_files.joined(selection.reference, selection.scenarios, folder, catalog)
        found = loading.in_suite([joined], selection.suite)
    return [applied(loaded, selection, folder, catalog) for loaded in found]


def applied(
    loaded: LoadedScenario, selection: Selection, folder: Path, catalog: AnyCatalog
) -> LoadedScenario:
    if not selection.scenario_keys:
        return loaded
    document: dict[str, Any] = loaded.scenario.model_dump(by_alias=True, exclude_unset=True)
    if any(f"accuracy.{name}" in selection.scenario_keys for name in Gate.model_fields):
        _lift_gates(document.setdefault("accuracy", {}))
    for key, value in selection.scenario_keys.items():
        if key in _PATH_KEYS and folder != loaded.folder and not sources.is_on_hub(str(value)):
            value = str(folder.absolute() / Path(str(value)).expanduser())
        table, _, name = key.rpartition(".")
        (document.setdefault(table, {}) if table else document)[name] = value
    scenario = validate(document, loading.scenario_type(catalog), loaded.origin, catalog)
    return replace(loaded, scenario=scenario)


def _lift_gates(accuracy: dict[str, Any]) -> None:
    """Remove every precision's cosine and SQNR, and the default cosine too."""
    for table in [accuracy, *(value for value in accuracy.values() if isinstance(value, dict))]:
        for name in Gate.model_fields:
            table.pop(name, None)
    accuracy["min_cosine"] = -1.0
