"""Calibrates, compiles and audits a case. Each stage runs in a helper process and is cached."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from backbench.backends import recipes
from backbench.backends.base import Compiled
from backbench.backends.npu.records import Audit, Emulation
from backbench.backends.workspace import Artifact, Workspace
from backbench.errors import CaseError
from backbench.files import content_key, write_json
from backbench.models.padding_masks import padding_of
from backbench.scenario.cases import Case
from backbench_runners.npu.spec import ProgramSpec
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.backends.npu.service import NpuService
    from backbench.backends.npu.setup import NpuSetup

SERVICE: "Service[NpuService]" = Service("backbench.backends.npu.service:NpuService")
_SEARCH_MACS = 100e9  # for each candidate, so that a search takes seconds
_SEARCH_SAMPLES = 16
_SPEC_FILE = "spec.json"


def setup_of(case: Case) -> "NpuSetup":
    if case.setup is None:
        raise CaseError("precision_unsupported", "it needs a quant_config; see --quant-config")
    return cast("NpuSetup", case.setup)


def compile_case(case: Case, source: Artifact, version: str, workspace: Workspace) -> Compiled:
    setup = setup_of(case)
    if case.dynamic:
        raise CaseError("unsupported", "an NPU's program is compiled for one shape")
    origin = recipes.describe_calibration(case)
    service, model = workspace.helpers.converter(SERVICE), source.make().absolute()
    assignment, sum_bits = setup.assignment, setup.device.accumulator_bits
    settings, document = assignment.config.settings, assignment.config.document()
    histograms, search_samples = settings.activation.needs_histograms, _search_samples(case)
    keys = [sample.key for sample in case.calibration]
    ranges_key = content_key(case.model.digest, keys, histograms, version, workspace.versions)
    digest = content_key(ranges_key, document, sum_bits, search_samples)
    program_key = content_key(digest, model, _SPEC_FILE)  # the program names its model's file

    def entry(stage: str, key: str, build: Callable[[Path], None]) -> Path:
        return workspace.entry(f"npu-{stage}", key, f"{case.model.source}: NPU {stage}", build)

    def calibrate(folder: Path) -> None:
        service.load(model, case.threads)
        service.calibrate(workspace.sample_files(case.calibration), histograms, folder / "seen")

    def compile_program(folder: Path) -> None:
        ProgramSpec(
            model=str(model),
            types=assignment.types,
            ranges={},
            output_type=settings.model_output_type,
            accumulator_bits=sum_bits,
        ).save(folder / _SPEC_FILE)
        seen = entry("calibration", ranges_key, calibrate) / "seen"
        samples = workspace.sample_files(case.calibration)
        service.load(model, case.threads)
        summary = service.compile(folder / _SPEC_FILE, document, seen, samples, search_samples)
        write_json(folder / "summary.json", summary)

    def audit(folder: Path) -> None:
        service.load(model, case.threads)
        service.audit(program, workspace.sample_file(timed), axes, folder / "audit.json")

    program = entry("program", program_key, compile_program) / _SPEC_FILE
    timed = case.samples[0]
    axes = padding_of(case.model, timed.tensors).axes
    audited = entry("audit", content_key(program_key, timed.key, axes), audit) / "audit.json"
    method, notes = json.loads(program.with_name("summary.json").read_bytes())
    emulation = Emulation(
        **dict(Audit.model_validate_json(audited.read_bytes())),
        device=setup.device.model_dump(),
        matched=assignment.matched,
        unmatched=assignment.unmatched,
        notes=assignment.notes + notes,
    )
    return Compiled(program, digest, f"{method}, {origin}", emulation.model_dump())


def _search_samples(case: Case) -> int:
    """Decide how many samples a search tries each candidate on: fewer for a larger model."""
    macs = case.source.analyse(case.point.shapes).macs
    return min(max(int(_SEARCH_MACS / macs), 1), _SEARCH_SAMPLES) if macs else 4
