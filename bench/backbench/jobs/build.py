"""Writes the selected cases' artifacts to a folder, without running them."""

import functools
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.errors import CaseError
from backbench.files import content_key, move, write_text
from backbench.measure.loadable import Loadable, as_prepared, make_loadable
from backbench.measure.part_samples import sampled_parts
from backbench.measure.prebuilt import LIST_FILE, Built, Listing, hashes_of, origin_of, read_listing
from backbench.measure.preparation import Preparer
from backbench.measure.probe import Probe, open_probe
from backbench.models.model import format_of
from backbench.records.row import Status
from backbench.records.schema import Selection
from backbench.scenario.cases import Case
from backbench.scenario.plan import cases_of
from backbench_runners.protocol import Settings


def build(selection: Selection, folder: Path, activity: Callable[[str], None]) -> list[Built]:
    """Build each case. What the folder already lists stays listed, unless it is built again."""
    list_file, done, written = folder / LIST_FILE, [], dict[str, str]()
    listed = {old.case_id: old for old in read_listing(folder)} if list_file.exists() else {}
    with open_probe(selection, activity=activity) as probe:
        cases = cases_of(probe.plan(selection.or_default_suite()))
        Preparer(probe).check(cases, to_run=False)
        folder.mkdir(parents=True, exist_ok=True)
        for case in _single_files(cases, probe):
            done.append(built := _build_case(case, probe, folder, written))
            if built.file or case.id not in listed:
                listed[case.id] = built
            draft = list_file.with_suffix(".tmp")
            text = Listing(artifacts=list(listed.values())).model_dump_json(indent=2)
            write_text(draft, text)
            move(draft, list_file)
    return done


def _single_files(cases: list[Case], probe: Probe) -> list[Case]:
    """Put an assembly's parts in its place. A part that several cases share is built once."""
    found = [one for case in cases for one in sampled_parts(case, probe).values() or [case]]
    return list({case.id: case for case in found}.values())


def _build_case(case: Case, probe: Probe, folder: Path, written: dict[str, str]) -> Built:
    """Build a case, and copy its model unless `written` has a file for the same key."""
    backend = installed().backend(case.target)
    source = {"model_hash": case.model.digest, "shapes_hash": content_key(case.bounds)}
    built = functools.partial(Built, **dict(case.names), **source)
    try:
        if not backend.is_timed:
            raise CaseError("unsupported", "the emulator's program is no file of use elsewhere")
        artifact = Preparer(probe).artifact(case, to_run=False)
        if backend.ships_compiled:
            loadable = make_loadable(case, artifact, probe)
        else:
            runtime = probe.runtime(case.target)
            loadable = as_prepared(case, artifact, runtime, probe.workspace.cache)
    except CaseError as error:
        return built(**dict(Status.of_error(error)))
    if loadable.key not in written:
        written[loadable.key] = _copy(case, loadable, folder)
    recipe = ", with ".join(filter(None, (artifact.description, loadable.toolchain)))
    file, workspace = written[loadable.key], probe.workspace
    origin, hashes = origin_of(case, artifact, workspace), hashes_of(folder, file, workspace.cache)
    made = built(status="ok", file=file, recipe=recipe, made_from=origin, file_hashes=hashes)
    return made.replace(settings=_settings(case, loadable, probe))


def _settings(case: Case, loadable: Loadable, probe: Probe) -> Settings | None:
    backend, spec = installed().backend(case.target), loadable.spec
    spec = replace(spec, model_facts=backend.model_facts(Path(spec.model)) or spec.model_facts)
    try:
        runner = probe.workspace.helpers.runner(loadable.runtime.runner, loadable.runtime.python)
        return runner.settings(spec)
    except CaseError:  # the runtime can't read the model, which a run will report
        return None


def _copy(case: Case, loadable: Loadable, folder: Path) -> str:
    """Return the model's path within the folder. A model with weights beside it gets a folder."""
    model = Path(loadable.spec.model)
    is_native = bool((kind := format_of(model, installed().formats)) and kind.is_native)
    stem = _stem(case, loadable.key, is_native and not (case.model.is_native or case.dynamic))
    root, name = (model, stem + model.suffix) if is_native else (model.parent, stem)
    for file in loadable.files:
        copy = folder / name / file.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return name if is_native else f"{name}/{model.name}"


def _stem(case: Case, key: str, is_for_one_shape: bool) -> str:
    """Name an artifact by what tells it from the others, since several cases may share it."""
    is_shared = key == case.model.digest and not case.runs_named_file
    precision = case.model.stored_precision if is_shared else case.precision
    parts = case.scenario, precision, case.shape if is_for_one_shape else "", case.variant
    words = re.sub(r"[^0-9A-Za-z_=-]+|^[=-]", "_", "-".join(filter(None, parts)))
    return f"{words[:100]}-{key[:8]}"
