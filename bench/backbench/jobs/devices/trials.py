"""Runs the checks' cases on one target, and keeps what each leaves as evidence."""

import contextlib
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from backbench.files import write_text
from backbench.jobs.devices.known_models import KnownModel
from backbench.measure.forms import PreparedCase
from backbench.measure.preparation import Preparer
from backbench.measure.probe import Probe
from backbench.measure.processes import measure_each
from backbench.measure.recording import to_record
from backbench.measure.saved_outputs import SavedOutputs
from backbench.measure.stop_rules import Once, StopRule
from backbench.measure.transcript import Transcript, transcribing
from backbench.records.conformance import Check, Device
from backbench.records.row import NO_RUN, Row
from backbench.records.schema import CaseRecord
from backbench.scenario.plan import cases_of
from backbench.wording import toml_string


@dataclass(frozen=True)
class Notes:
    """What one part of the suite has seen in one precision."""

    transcript: Transcript = field(default_factory=Transcript)
    rows: list[Row] = field(default_factory=list)


class Trials:
    def __init__(self, device: Device, probe: Probe, folder: Path) -> None:
        self.target, self.precisions = device.target, device.precisions or ["fp32"]
        self.probe, self.folder = probe, folder
        self.part = ""
        """The part of the suite that is running."""
        self.notes: dict[tuple[str, str], Notes] = defaultdict(Notes)
        """By part and precision. The precision is empty for what is common to all."""
        self._preparer = Preparer(probe)
        self._files: dict[KnownModel, Path] = {}
        self._first_rows: dict[tuple[KnownModel, str], Row] = {}

    @property
    def main_precision(self) -> str:
        """The precision of the checks that need only one."""
        floats = [name for name in ("fp32", "fp16") if name in self.precisions]
        return (floats or self.precisions)[0]

    def check(self, precision: str, name: str, passed: bool | None, found: str) -> Check:
        return Check(self.target, precision, name, passed, found, self.part)

    def noting(self, precision: str) -> contextlib.AbstractContextManager[None]:
        return transcribing(self.notes[self.part, precision].transcript)

    def keep(self, row: Row) -> None:
        self.notes[self.part, row.precision].rows.append(row)

    def prepare(
        self, model: KnownModel | str, precisions: list[str], keys: str = ""
    ) -> list[PreparedCase]:
        """Prepare the cases of a scenario that has this model, and these further lines of TOML."""
        scenario = Path(tempfile.mkdtemp(dir=self.folder), "conformance.toml")
        source = model if isinstance(model, str) else str(self._file(model))
        write_text(scenario, f"model = {toml_string(source)}\nweights = 'synthetic'\n{keys}\n")
        chosen = self.probe.selection.replace(scenarios=[str(scenario)], precisions=precisions)
        cases, workspace = cases_of(self.probe.plan(chosen)), self.probe.workspace
        self._preparer.check(cases)
        saved, prepared = SavedOutputs(scenario.parent, ""), []
        for case in cases:
            # The models are small, so a conversion that takes longer than a call may has hung.
            with self.noting(case.precision), workspace.helpers.limited(workspace.limits.timeout_s):
                prepared.append(replace(self._preparer.prepare(case), saved=saved))
        return prepared

    def measure(self, prepared: PreparedCase, rule: StopRule | None = None) -> CaseRecord:
        with self.noting(prepared.case.precision):
            (measurement,) = measure_each([prepared], rule or Once(), self.probe.workspace)
        record = to_record(measurement, NO_RUN)
        self.keep(record.row)
        return record

    def rows(self, model: KnownModel, precisions: list[str]) -> Iterator[Row]:
        """Measure single calls of a model in each precision."""
        for prepared in self.prepare(model, precisions):
            row = self.measure(prepared).row
            self._first_rows.setdefault((model, row.precision), row)
            yield row

    def row(self, model: KnownModel, precision: str) -> Row:
        """Give a model's row, which is measured only if no part of the suite has done that."""
        return self._first_rows.get((model, precision)) or next(self.rows(model, [precision]))

    def _file(self, model: KnownModel) -> Path:
        if model not in self._files:
            path = Path(tempfile.mkdtemp(dir=self.folder), "conformance.onnx")
            model.graph().save(path)
            self._files[model] = path
        return self._files[model]
