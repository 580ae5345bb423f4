"""Writes the selected cases' artifacts to a folder, without running them."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from backbench import targets
from backbench.errors import CaseError
from backbench.measure import prebuilt
from backbench.measure.bench import Bench, open_bench
from backbench.measure.loadable import Loadable, as_prepared, make_loadable
from backbench.measure.prebuilt import Built
from backbench.measure.worker import Limits
from backbench.models.native_reader import FORMATS
from backbench.scenario.cases import Case
from backbench.scenario.plan import Plan
from backbench.scenario.selection import Selection


def build(selection: Selection, folder: Path, activity: Callable[[str], None]) -> list[Built]:
    """What the folder already lists stays listed, unless it is built again."""
    list_file = folder / prebuilt.LIST_FILE
    listed = {b.case_id: b for b in (prebuilt.read_listing(folder) if list_file.exists() else [])}
    done: list[Built] = []
    written: dict[str, str] = {}
    with open_bench(selection, Limits(), activity) as bench:
        plans = bench.plans()
        bench.require_space(plans, to_run=False)
        folder.mkdir(parents=True, exist_ok=True)
        for plan in plans:
            for case in plan.cases:
                done.append(built := _build_case(bench, plan, case, folder, written))
                if built.file or case.id not in listed:
                    listed[case.id] = built
                draft = list_file.with_suffix(".tmp")
                text = prebuilt.Listing(artifacts=list(listed.values())).model_dump_json(indent=2)
                draft.write_text(text, encoding="utf-8")
                draft.replace(list_file)
    return done


def _build_case(
    bench: Bench, plan: Plan, case: Case, folder: Path, written: dict[str, str]
) -> Built:
    outcome: dict[str, Any]
    try:
        if case.target == targets.EMULATOR:
            raise CaseError("unsupported", "the emulator's program is no file of use elsewhere")
        artifact = bench.artifact(plan, case, to_run=False)
        # A Core ML package is compiled by the Mac that runs it.
        make = make_loadable if targets.backend_of(case.target) == "tensorrt" else as_prepared
        loadable = make(bench, plan, case, artifact)
        if loadable.key not in written:
            written[loadable.key] = _copy(loadable, folder, _stem(case, loadable))
        recipe = ", with ".join(filter(None, (artifact.description, loadable.toolchain)))
        outcome = {"status": "ok", "file": written[loadable.key], "recipe": recipe}
    except CaseError as error:
        status = "skipped" if error.skips else "failed"
        outcome = {"status": status, "reason_code": error.code, "reason": error.reason}
    return Built(
        scenario=case.scenario,
        target=case.target,
        precision=case.precision,
        shape=case.point.label,
        variant=case.variant,
        case_id=case.id,
        model_hash=case.model.digest,
        shapes_hash=prebuilt.shapes_hash(plan, case),
        **outcome,
    )


def _stem(case: Case, loadable: Loadable) -> str:
    """Cases that share an artifact share its file, so it is named for what tells them apart."""
    converted = Path(loadable.spec.model).suffix in FORMATS and not case.model.is_native
    shape = case.point.label if converted and not case.dynamic else ""
    precision = case.model.stored_precision if loadable.key == case.model.digest else case.precision
    words = "-".join(filter(None, (case.scenario, precision, shape, case.variant)))
    return f"{re.sub(r'[^0-9A-Za-z_=-]+|^[=-]', '_', words)[:100]}-{loadable.key[:8]}"


def _copy(loadable: Loadable, folder: Path, stem: str) -> str:
    """Return the model's path within the folder. A model with weights beside it gets a folder."""
    model = Path(loadable.spec.model)
    stands_alone = model.suffix.casefold() in FORMATS
    root, name = (model, stem + model.suffix) if stands_alone else (model.parent, stem)
    for file in loadable.files:
        copy = folder / name / file.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return name if stands_alone else f"{name}/{model.name}"
