"""Writes a search's winner to the user's folder: the model, load.py, a scenario and the report."""

import itertools
import logging
import os
import posixpath
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from backbench.backends import load_scripts
from backbench.backends.catalog import installed
from backbench.backends.workspace import Artifact
from backbench.errors import BackbenchError
from backbench.files import folder_names, require_writable, write_text
from backbench.jobs.optimize import destination, generation_files, guard_scenario, pipeline_files
from backbench.jobs.optimize.destination import LOADER, MODEL_STEM, REPORT, SCENARIO, ClashError
from backbench.measure.forms import PreparedCase
from backbench.measure.loadable import Loadable, as_prepared
from backbench.measure.preparation import Preparer
from backbench.measure.probe import Probe
from backbench.models.model import Model, OnnxFormat, format_of
from backbench.records.searches import Search
from backbench.scenario.cases import Case
from backbench.scenario.loading import LoadedScenario
from backbench_runners.assemblies import AssemblySpec
from backbench_runners.protocol import Settings, Shapes

_log = logging.getLogger(__name__)


def check_destination(output: Path, overwrites: bool) -> None:
    """Refuse, before the search, a folder that its result could not be written to."""
    folder = _real(output)
    require_writable(folder)
    destination.recover(folder)
    destination.check(folder, _likely_files(folder), overwrites)


def check_apart(output: Path, loaded: LoadedScenario, source: Model) -> None:
    """Refuse a folder in which the result would replace, or become part of, what is searched."""
    folder = _real(output)
    for key, path in _named_paths(loaded):
        real = _real(path)
        is_part = key in ("data", "calibration") and folder.is_relative_to(real)
        if is_part or (key == "model" and folder in (real, real / "onnx")):
            problem = f"the result would be read as part of `{key}`, which is {path}"
            raise BackbenchError(f"{output}: {problem}; name another folder with -o")
    names = _likely_files(folder)
    if source.assembly:
        names += destination.likely_files(folder, [""])
    destination.check(folder, names, True, _inputs(loaded, source))


def write(
    search: Search,
    prepared: PreparedCase,
    loaded: LoadedScenario,
    probe: Probe,
    output: Path,
    overwrites: bool,
) -> Path:
    """Write the result, and return the model's path. A folder that is taken doesn't lose it."""

    def write_to(spelled: Path) -> Path:
        folder = _real(spelled)
        destination.check(folder, [], overwrites)
        with destination.drafting(folder) as draft:
            model = _fill(draft, folder, search, prepared, loaded, probe)
            destination.commit(draft, folder, overwrites, _inputs(loaded, prepared.case.source))
        return spelled / model

    try:
        return write_to(output)
    except ClashError as error:
        stem = output / "optimized" if output.is_dir() else output
        spares = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(1))
        file = write_to(next(spare for spare in spares if not os.path.lexists(spare)))
        _log.warning("%s. This result is in %s instead", error, file.parent)
        return file


def _fill(
    draft: Path,
    folder: Path,
    search: Search,
    prepared: PreparedCase,
    loaded: LoadedScenario,
    probe: Probe,
) -> str:
    """Write into the draft what `folder` is to hold, and return the model's name."""
    from backbench.report import searches  # pandas and matplotlib take a second to import

    case = prepared.case
    if loaded.scenario.generate:
        script = generation_files.write(draft, prepared, search.winner.case.settings)
        model, scenario = MODEL_STEM, guard_scenario.text(search, case, loaded, MODEL_STEM, folder)
    elif case.model.assembly:
        files, script = _ship_parts(draft, search, prepared, probe)
        model, scenario = MODEL_STEM, guard_scenario.of_stages(search, case, loaded, files, folder)
    else:
        assert prepared.loadable
        shipped = _Shipped(case, prepared.loadable, Preparer(probe).artifact(case))
        others = [record.input_shapes for record in search.other_shapes]
        model, script = shipped.write(draft, "", search.winner.case.settings, others, probe)
        scenario = guard_scenario.text(search, case, loaded, model, folder)
    if script:
        write_text(draft / LOADER, script)
    write_text(draft / SCENARIO, scenario)
    searches.write(search, draft / REPORT)
    return model


@dataclass(frozen=True)
class _Shipped:
    """One model file of the result: the winner's, or that of one of its parts."""

    case: Case
    loadable: Loadable
    artifact: Artifact

    def write(
        self,
        draft: Path,
        within: str,
        settings: Settings | None,
        other_shapes: list[Shapes],
        probe: Probe,
    ) -> tuple[str, str | None]:
        """Copy it to a folder within the draft. Return its path there, and a script to run it."""
        case, loadable, backend = self.case, self.loadable, installed().backend(self.case.target)
        # What is compiled fits one device and one range of shapes, so load.py compiles it anew.
        if loadable.spec.built_from and (backend.load_template or not backend.ships_compiled):
            loadable = as_prepared(case, self.artifact, loadable.runtime, probe.workspace.cache)
        model = posixpath.join(within, _copy_model(loadable, draft / within))
        if backend.converts_per_shape and case.point.sizes:
            message = "%s takes only %s, since %s converts a model for one shape at a time"
            _log.warning(message, model, case.shape, backend.name)
        if not backend.load_template or settings is None:
            message = "there is no %s: the backend %s has no template of one"
            _log.warning(message, LOADER, backend.name)
            return model, None
        spec = replace(loadable.spec, requests=self.loadable.spec.requests)
        template = backend.load_template
        return model, load_scripts.render(template, model, case, spec, settings, other_shapes)


def _ship_parts(
    draft: Path, search: Search, prepared: PreparedCase, probe: Probe
) -> tuple[dict[str, str], str | None]:
    """Give each part a folder of its own. Return the parts' paths, and the script for the whole."""
    assembly, spec = prepared.case.model.assembly, prepared.loadable and prepared.loadable.spec
    assert assembly and isinstance(spec, AssemblySpec)
    settings, files, scripts = search.winner.case.settings or {}, {}, {}
    uses = [assembly.uses(record.input_shapes) for record in search.other_shapes]
    artifacts = Preparer(probe).part_artifacts(prepared.case)
    folders = folder_names(artifacts)
    for name, (case, artifact) in artifacts.items():
        own = prepared.prepared_parts[name].loadable
        own = replace(own, spec=replace(own.spec, requests=spec.requests))
        others = [one[name].shapes for one in uses]
        files[name], script = _Shipped(case, own, artifact).write(
            draft, f"{MODEL_STEM}/{folders[name]}", settings.get(name), others, probe
        )
        if script:
            scripts[name] = script
    is_whole = scripts.keys() == files.keys()
    return files, pipeline_files.script(spec, scripts, settings) if is_whole else None


def _copy_model(loadable: Loadable, draft: Path) -> str:
    """Copy a model with its weights, and return its new name."""
    model = Path(loadable.spec.model)
    kind = format_of(model, installed().formats) or OnnxFormat()
    is_onnx = isinstance(kind, OnnxFormat)
    name = MODEL_STEM + (kind.suffixes[0] if is_onnx else model.suffix)
    for file in loadable.files:
        if file.is_relative_to(model):
            copy = draft / name / file.relative_to(model)
        elif not is_onnx and file.stem == model.stem:  # the runtime finds it by the model's name
            copy = draft / (MODEL_STEM + file.suffix)
        else:
            copy = draft / file.relative_to(model.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return name


def _likely_files(folder: Path) -> list[str]:
    suffixes = (suffix for kind in installed().formats for suffix in kind.suffixes)
    return destination.likely_files(folder, suffixes)


def _named_paths(loaded: LoadedScenario) -> list[tuple[str, Path]]:
    """List the local paths that the search reads, each with its key in the scenario."""
    found = []

    def note(key: str, path: Path) -> str:
        found.append((key, path))
        return str(path)

    replace(loaded, scenario=loaded.scenario.replace(target={}, variant={})).moved(
        note, installed()
    )
    return found


def _inputs(loaded: LoadedScenario, source: Model) -> list[Path]:
    return [*source.files, *(path for _, path in _named_paths(loaded)), Path(loaded.origin)]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
