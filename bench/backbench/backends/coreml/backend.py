"""Core ML's half in the parent process."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backbench.backends import recipes
from backbench.backends.base import Backend
from backbench.backends.candidates import Candidate, Setting
from backbench.backends.coreml import packages
from backbench.backends.reporting import Reporting
from backbench.backends.vendor_tools import CallTimes, TimedCase
from backbench.backends.workspace import Artifact, Workspace
from backbench.errors import BackbenchError, CaseError
from backbench.models.model import Model, ModelFile, ModelFormat, format_of, native_model
from backbench.records.inspection import MAX_TEXT_MIB, Inspection
from backbench.records.row import ReadBack, Row
from backbench.scenario.cases import Case
from backbench.validation import read_text
from backbench.wording import UNKNOWN, Column, number, share
from backbench_runners.protocol import ANY_DEVICE
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.backends.coreml.convert.service import CoreMlService

_CONVERTER: "Service[CoreMlService]" = Service(f"{__package__}.convert.service:CoreMlService")
_HARDWARE = ("ane", "gpu", "cpu")
_MIL_START = re.compile(rb"(\xef\xbb\xbf)?\s*program\s*\(")


class CoreMlFormat(ModelFormat):
    name = "coreml"
    noun = "a Core ML model"
    suffixes = (".mlpackage", ".mlmodelc", ".mlmodel")
    compiled_suffixes = (".mlmodelc",)
    folder_suffixes = (".mlpackage", ".mlmodelc")
    is_native = True

    def read(self, file: ModelFile) -> Model:
        from backbench.backends.coreml import interface

        if not file.ask_runtime:  # the command takes only ONNX, and `describe` says so
            file.describe()
        model = native_model(file, self, interface.describe(file.path))
        try:
            counted = self.inspect(file.path)
        except BackbenchError:  # a compiled model can run although its program is unreadable
            return model
        is_static = all(isinstance(axis, int) for one in model.inputs for axis in one.shape or ())
        gmacs = counted.gmacs if is_static else None
        return replace(model, parameters=counted.parameters, native_gmacs=gmacs)

    def inspect(self, path: Path) -> Inspection:
        from backbench.backends.coreml import inspection, reader

        return inspection.inspect(reader.read(path))


def _split(row: Row) -> str:
    shares = row.ane_share, row.gpu_share, row.cpu_share
    return UNKNOWN if None in shares else " / ".join(map(share, shares))


class CoreMlReporting(Reporting):
    columns = (
        Column("ANE / GPU / CPU", _split),
        Column("Core ML's own ms", lambda row: number(row.runtime_call_ms)),
    )
    estimate_note = (
        "Its times are estimates: the compute plan's costs, as shares of the measured call."
    )


class CoreMlBackend(Backend):
    name = "coreml"
    devices = (*_HARDWARE, ANY_DEVICE)
    precisions = packages.PRECISIONS
    has_other_devices = False
    only_on = "darwin"
    converts_per_shape = kernels_name_weights = True
    reporting = CoreMlReporting()
    formats = (CoreMlFormat(),)
    default_precisions = ("fp32", "fp16", "int8-weights")
    load_template = Path(__file__).with_name("load.py.jinja")
    runner = "backbench_runners.coreml.runner:CoreMlRunner"
    libraries = ("coremltools", "onnx2coreml")
    inspects = ("a Core ML model or its MIL text",)
    install_advice = (
        "`pip install coremltools onnx2coreml` (the extra `coreml`); it runs only on macOS"
    )

    def prepare(self, recipe: str, case: Case, workspace: Workspace) -> Artifact:
        precision, shapes = recipe.removeprefix("coreml-"), case.point.shapes
        if precision == recipe:
            return recipes.apply(recipe, case, workspace)
        precision, ungrouped, _ = precision.partition("-ungrouped")
        if case.dynamic:
            raise CaseError(
                "unsupported",
                "ONNX is converted to Core ML for one shape at a time; for flexible shapes, name "
                "a package of your own as the target's `model`",
            )
        if empty := [f"{name} {shape}" for name, shape in shapes.items() if 0 in shape]:
            problem = "the converter to Core ML takes no empty input"
            raise CaseError("unsupported", f"{problem}, such as {empty[0]}")
        if precision != case.model.stored_precision:
            recipes.require_fp32(case.model)
        converter = workspace.helpers.converter(_CONVERTER, self.install_advice)
        package = packages.Package.of(precision, case.recipe, can_group=not ungrouped)

        def convert(source: Path, path: Path) -> None:
            converter.convert(source, path, shapes, precision, package.bits, package.block_size)

        conversion = recipes.Conversion(
            kind="coreml",
            description=package.description,
            size_ratio=package.size_ratio,
            convert=convert,
            file_name="model.mlpackage",
            depends_on=shapes,
        )
        return recipes.converted(case.model, conversion, workspace)

    def vendor_times(self, timed: TimedCase) -> CallTimes:
        if (median_ms := timed.row.runtime_call_ms) is None:
            raise CaseError("unsupported", "this coremltools has no timer")
        return CallTimes(tool="Core ML's timer", min_ms=None, median_ms=median_ms)

    def candidates(self, case: Case, workspace: Workspace) -> list[Candidate]:
        return packages.candidates(case.target)

    def settings(self, case: Case) -> list[Setting]:
        fast = {"specializationStrategy": "FastPrediction"}
        return [Setting(name="FastPrediction", options=fast)]

    def model_facts(self, path: Path) -> dict[str, Any]:
        from backbench.backends.coreml import interface

        # A plug-in's runner under this name may load the ONNX model itself.
        return interface.facts(path) if format_of(path, self.formats) else {}

    def stored_weights(self, path: Path) -> str | None:
        from backbench.backends.coreml import interface

        return interface.stored_weights(path) if format_of(path, self.formats) else None

    def read_back(self, shares_by_device: Mapping[str, float]) -> ReadBack:
        if not shares_by_device:
            return ReadBack()
        ane, gpu, cpu = (shares_by_device.get(device, 0.0) for device in _HARDWARE)
        return ReadBack(ane_share=ane, gpu_share=gpu, cpu_share=cpu)

    def inspect(self, path: Path) -> Inspection | None:
        with path.open("rb") as file:
            if not _MIL_START.match(file.read(10_000)):
                return None
        from backbench.backends.coreml import inspection, mil_program, mil_text

        program = mil_text.parse(read_text(path, "a text file", MAX_TEXT_MIB), path)
        advice = "MIL text has no weights: name the .mlpackage or .mlmodelc, or an ONNX model"
        found = inspection.inspect(mil_program.CoreMlModel.of(program))
        return found.replace(format="mil", why_not_runnable=advice)
