"""The local files that a scenario names, and the same scenario with those files elsewhere."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from backbench.models import sources
from backbench.scenario.loading import LoadedScenario

_M = TypeVar("_M", bound=BaseModel)
_KEYS = ("model", "data", "calibration", "shape_ranges", "quant_config", "device_profile")

Move = Callable[[str, Path], str]
"""From a key and its absolute path to the path that takes its place."""


def moved(loaded: LoadedScenario, move: Move) -> LoadedScenario:
    def update(table: _M) -> _M:
        changes = {}
        for key in _KEYS:
            name = getattr(table, key, None)
            if name and not sources.is_builtin(name) and not sources.is_on_hub(name):
                # Not resolved: a link may be the very thing that differs elsewhere.
                path = os.path.normpath(loaded.folder.absolute() / Path(name).expanduser())
                changes[key] = move(key, Path(path))
        return table.model_copy(update=changes)

    scenario = update(loaded.scenario)
    tables = {
        key: {name: update(table) for name, table in getattr(scenario, key).items()}
        for key in ("target", "variant")
    }
    return replace(loaded, scenario=scenario.model_copy(update=tables))
