"""Writes the scenario that measures a search's winner again, against the original model."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from backbench.backends.catalog import installed
from backbench.precisions import MIXED
from backbench.records.searches import Search
from backbench.scenario.cases import Case
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.parts import part_cases, single_cases
from backbench.tensors import axis_name
from backbench.wording import printable, shell_word, toml_key, toml_string

_OWN_FILE = {"model", "precisions", "converted"}
_DROPPED = {"variant", "suite", "target", "targets", "precisions", "accuracy"}


def text(search: Search, case: Case, loaded: LoadedScenario, model: str, folder: Path) -> str:
    """Give the scenario for `folder`, in which the winner's file has the name `model`."""
    document = _document(search, case, loaded, folder)
    target = {"model": model, "precisions": [case.precision]} | _target_table(case)
    if not case.is_as_stored:
        target["converted"] = MIXED if case.is_mixed else True
    document["target"] = {case.target: target}
    return "\n".join([*_comment(search, case), *_toml_lines(document), ""])


def of_stages(
    search: Search, case: Case, loaded: LoadedScenario, files: Mapping[str, str], folder: Path
) -> str:
    """Give the scenario of a pipeline, whose stages run the `files` in place of their models."""
    document, parts = _document(search, case, loaded, folder), part_cases(case)
    for stage in document["stage"]:
        part = parts[stage["name"]]
        stage |= {"own_model": files[stage["name"]], "target": part.target}
        stage["precision"] = part.precision
        if not (part.is_as_stored or part.model.is_native):
            stage["converted"] = MIXED if part.is_mixed else True
        if part.options.options:
            stage["options"] = part.options.options
    document["accuracy"]["required"] = list(dict.fromkeys(p.precision for p in parts.values()))
    document["target"] = {
        part.target: {key: one for key, one in _target_table(part).items() if key != "options"}
        for part in parts.values()
    }
    document["targets"] = list(document["target"])
    return "\n".join([*_comment(search, case), *_toml_lines(document), ""])


def _target_table(case: Case) -> dict[str, Any]:
    options = case.options.model_dump(exclude=_OWN_FILE, exclude_defaults=True)
    return options | {"threads": case.threads}


def _document(search: Search, case: Case, loaded: LoadedScenario, folder: Path) -> dict[str, Any]:
    """Give all of the scenario but what it says of the winner's files."""
    own = replace(loaded, scenario=loaded.scenario.replace(target={}, variant={}))
    scenario = own.moved(lambda _, path: spelled(path, folder), installed()).scenario
    document = scenario.model_dump(exclude=_DROPPED, exclude_defaults=True)
    accuracy = case.gate.model_dump(exclude_none=True) | {"required": [case.precision]}
    if scenario.accuracy.samples or not scenario.data:
        judged = search.search_samples + search.held_out_samples
        accuracy["samples"] = scenario.accuracy.samples or judged
    document |= {
        "name": f"{loaded.name}-optimized",
        "targets": [case.target],
        "shape_mode": "dynamic" if case.dynamic else "static",
        "accuracy": accuracy,
    }
    _add_shape_flags(document, search, case)
    if scenario.generate:  # it has no `dims`, though --dim may give its lengths
        flagged = {dim: one["measure"] for dim, one in document.pop("dims", {}).items()}
        document["generate"] = scenario.generate.model_dump() | flagged
    if "measure" in document.get("dims", {}).get(case.of_workload.batch_dim, ()):
        document["throughput"].pop("batch", None)  # only one of the two may give the sizes
    return document


def spelled(path: Path, folder: Path) -> str:
    """Spell a path relative to the folder if both are in one project, which may then be moved."""
    # The system follows `..` from where a link leads. The last part may be a link of the user's.
    real = Path(os.path.realpath(path.parent), path.name)
    shared = next((one for one in (folder, *folder.parents) if real.is_relative_to(one)), None)
    if not shared or shared == shared.parent:
        return real.as_posix()
    holds_many_projects = shared == Path.home() or shared.parent == shared.parent.parent
    if holds_many_projects and shared not in (folder, Path.cwd()):
        return real.as_posix()
    relative = Path(os.path.relpath(real, folder)).as_posix()
    return f"./{relative}" if relative.startswith("~") or ":" in relative else relative


def _add_shape_flags(document: dict[str, Any], search: Search, case: Case) -> None:
    """Put into the scenario what --dim and --shape have said, or the file's only shape."""
    selection, named = search.header.selection, set(search.header.selection.dims)
    if any(installed().backend(one.target).converts_per_shape for one in single_cases(case)):
        named |= case.point.sizes.keys()
    points = [case.point.sizes, *(record.dims for record in search.other_shapes)]
    for one in case.source.inputs:
        if one.name in selection.shapes:
            named |= case.point.sizes.keys()
            if one.shape is None:
                axes = [axis_name(one.name, at) for at in range(len(case.point.shapes[one.name]))]
                document.setdefault("inputs", {}).setdefault(one.name, {}).setdefault("shape", axes)
    sizes = {dim: sorted({at[dim] for at in points}) for dim in case.point.sizes if dim in named}
    # A scenario measures every combination of sizes, which --shape has not asked for.
    if selection.shapes and sum(len(found) > 1 for found in sizes.values()) > 1:
        sizes = {dim: [case.point.sizes[dim]] for dim in sizes}
    for dim, found in sizes.items():
        document.setdefault("dims", {}).setdefault(dim, {})["measure"] = found


def _comment(search: Search, case: Case) -> Iterator[str]:
    selection, flags = search.header.selection, []
    if selection.metric:
        flags += ["--metric", selection.metric]
    for target in dict.fromkeys(one.target for one in single_cases(case)):
        if python := selection.pythons.get(target):
            flags += ["--python", f"{target}={python}"]
    command = " ".join(map(shell_word, ["backbench", "run", "scenario.toml", *flags]))
    yield "# Measures the winner of `backbench optimize` against the original model, and fails"
    yield "# if it misses the gate. Paths start at this file's folder."
    yield f"#     {printable(command)}"


def _toml_lines(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[str]:
    stages = [] if path else table.get("stage", [])
    table = {key: one for key, one in table.items() if one is not stages}
    values = {key: one for key, one in table.items() if not isinstance(one, dict)}
    if path and (values or not table):
        yield f"\n[{'.'.join(map(toml_key, path))}]"
    for key, value in values.items():
        yield f"{toml_key(key)} = {_toml_value(value)}"
    for key, value in table.items():
        if key not in values:
            yield from _toml_lines(value, (*path, key))
    for stage in stages:
        yield "\n[[stage]]"
        yield from (f"{toml_key(key)} = {_toml_value(value)}" for key, value in stage.items())


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{toml_key(key)} = {_toml_value(one)}" for key, one in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    return toml_string(value) if isinstance(value, str) else repr(value).lower()
