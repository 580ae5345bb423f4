"""One case on its way from the plan to its record."""

import dataclasses
import re
import shutil
import statistics
from pathlib import Path
from typing import Any

from backbench import targets
from backbench.errors import CaseError
from backbench.measure import emulation, outputs, readback
from backbench.measure.bench import Bench
from backbench.measure.engine import Contender, Measurement
from backbench.measure.loadable import make_loadable
from backbench.measure.probe import read_placement
from backbench.measure.reference import Reference, References
from backbench.measure.worker import Worker
from backbench.models.cache import content_key
from backbench.scenario import generate
from backbench.scenario.cases import Case
from backbench.scenario.plan import Contest, Plan
from backbench.stats import accuracy
from backbench.stats.latency import latency_ms, percentile_ms, throughput_per_s
from backbench.store.records import CaseRecord, Row
from backbench_runners.protocol import Operation
from backbench_runners.service import read_tensors, write_tensors

_VARIES = "varies in size with the data, and differs from the reference's"


class Trial:
    def __init__(
        self,
        bench: Bench,
        plan: Plan,
        contest: Contest,
        case: Case,
        run_id: str,
        save_to: Path | None = None,
        keep_as: Path | None = None,
    ) -> None:
        """`save_to` is the user's folder. `keep_as` gets the first outputs, for the caller."""
        self._bench, self._plan, self._contest, self._case = bench, plan, contest, case
        self._save_to, self._keep_as = save_to, keep_as
        self._outputs = bench.scratch / f"outputs-{content_key(case.id)[:16]}.npz"
        self._gate = plan.scenario.accuracy.gate(case.precision)
        same_model = case.model is plan.model
        self._analysis = contest.analysis if same_model else case.model.analyse(case.point.shapes)
        self._off_device: list[Operation] | None = None
        self._reused: bool | None = None
        macs, is_builtin = self._analysis.macs, not (case.model.path and plan.model.path)
        self._fields: dict[str, Any] = {
            "scenario": case.scenario,
            "target": case.target,
            "precision": case.precision,
            "shape": case.point.label,
            "variant": case.variant,
            "case_id": case.id,
            "run_id": run_id,
            "machine_id": bench.machine.machine_id,
            "weights": "synthetic" if is_builtin else plan.scenario.weights,
            "inputs": "real" if contest.samples[0].real else "synthetic",
            "required": case.precision in plan.scenario.accuracy.required,
            "gmacs": None if macs is None else macs / 1e9,
            "model_hash": case.model.digest,
            **self._gate.model_dump(),
        }
        if not contest.samples[0].real:
            self._fields["guessed_inputs"] = ", ".join(generate.guessed(plan.signature)) or None
        if case.load and (sweep := plan.scenario.throughput):
            self._fields |= {
                "requests": case.load.requests,
                "batch_dim": sweep.batch_dim,
                "latency_budget_ms": sweep.max_latency_ms,
            }
        self._verdict: dict[str, Any] = {"status": "ok"}

    def prepare(self, references: References) -> Contender:
        bench, case = self._bench, self._case
        artifact = bench.artifact(self._plan, case)
        backend = bench.probe.backend(case.target)
        self._fields |= {
            "recipe": artifact.description,
            "runtime_version": backend.version,
            "device_name": backend.devices[targets.device_of(case.target)],
        }
        loadable = make_loadable(bench, self._plan, case, artifact)
        self._fields["compile_ms"], self._reused = loadable.compile_ms, loadable.reused
        reference = references.find(case)
        return Contender(
            name=case.id,
            runner=backend.runner,
            python=backend.python,
            spec=loadable.spec,
            inputs=bench.preparer.sample_file(self._contest.samples[0]),
            first_outputs=self._outputs,
            weights_mib=sum(file.stat().st_size for file in loadable.files) / 2**20,
            audit=lambda worker: self._audit(worker, reference),
        )

    @property
    def is_emulated(self) -> bool:
        return self._case.target == targets.EMULATOR

    def emulate(self, references: References) -> CaseRecord:
        where = (self._bench, self._plan, self._contest, self._case)
        compiled = emulation.compile_case(*where)
        version = self._bench.probe.backend(self._case.target).version
        self._fields |= {"recipe": compiled.description, "runtime_version": version}
        reference, figures = references.find(self._case), emulation.estimates(compiled.emulation)

        def judge(worker: Worker) -> None:
            self._save_outputs()
            self._judge(worker, reference)

        figures |= emulation.emulate(*where, compiled.blueprint, self._outputs, judge)
        return self._record(figures | self._verdict, emulation=compiled.emulation)

    def ended(self, error: CaseError) -> CaseRecord:
        status = "skipped" if error.skips else "failed"
        return self._record({"status": status, "reason_code": error.code, "reason": error.reason})

    def measured(self, measurement: Measurement) -> CaseRecord:
        if measurement.error:
            return self.ended(measurement.error)
        blocks, processes = measurement.blocks, measurement.processes
        latency = latency_ms(blocks)
        samples_ns = [sample for block in blocks for sample in block.samples_ns]
        # A process that compiled and one that loaded the compiled model don't average.
        alike = [process for process in processes if process.cache_hit == processes[-1].cache_hit]

        def median(name: str) -> float | None:
            values = [getattr(process, name) for process in alike]
            return None if None in values else statistics.median(values)

        medians = ("load_ms", "first_call_ms", "peak_rss_mib", "steady_rss_mib", "device_mem_mib")
        figures = {name: median(name) for name in medians} | {
            "timing": "measured",
            "latency_ms": latency.value,
            "latency_lo_ms": latency.lo,
            "latency_hi_ms": latency.hi,
            "processes": len(processes),
            "stop_reason": measurement.stop_reason,
            "p90_ms": percentile_ms(blocks, 0.90),
            "p99_ms": percentile_ms(blocks, 0.99),
            "min_ms": min(samples_ns) / 1e6,
            "max_ms": max(samples_ns) / 1e6,
            "samples": len(samples_ns),
            "cache_hit": self._reused or processes[-1].cache_hit,
            "group": measurement.group,
            "anchor_ms": measurement.anchor_ms,
        }
        if self._case.load:
            rate = throughput_per_s(
                blocks, self._case.point.sizes.get(self._fields["batch_dim"], 1)
            )
            figures["throughput_per_s"] = rate.value
            figures |= {"throughput_lo_per_s": rate.lo, "throughput_hi_per_s": rate.hi}
        return self._record(figures | self._verdict, blocks=blocks, process_details=processes)

    def _record(self, fields: dict[str, Any], **raw: Any) -> CaseRecord:
        self._outputs.unlink(missing_ok=True)
        return CaseRecord(
            row=Row(**self._fields | fields),
            dims=self._case.point.sizes,
            input_shapes=self._case.point.shapes,
            source_hash=self._plan.model.digest,
            inputs_hash=self._contest.samples[0].key,
            off_device=self._off_device,
            **raw,
        )

    def _audit(self, worker: Worker, reference: Reference | CaseError) -> None:
        self._save_outputs()
        unsound = None
        try:
            self._judge(worker, reference)
        except CaseError as error:
            if error.code not in ("nan", "wrong_shape"):
                raise
            unsound = error
        self._check_placement(worker)  # first, since a case that didn't run as asked is skipped
        if unsound:
            raise unsound

    def _save_outputs(self) -> None:
        if self._keep_as:
            shutil.copyfile(self._outputs, self._keep_as)
        if not self._save_to:
            return
        stem = re.sub(r"[^\w=.-]+", "_", self._case.id)[:120]
        path = (
            self._save_to / f"{stem}-{content_key(self._fields['run_id'], self._case.id)[:8]}.npz"
        )
        write_tensors(
            str(path), self._contest.samples[0].tensors() | read_tensors(str(self._outputs))
        )
        self._fields["outputs_file"] = str(path)

    def _judge(self, worker: Worker, reference: Reference | CaseError) -> None:
        if isinstance(reference, CaseError):
            outputs.check_finite(read_tensors(str(self._outputs)), None)
            self._verdict |= {"reason_code": reference.code, "reason": reference.reason}
            return
        random = self._plan.model.random_outputs
        errors, unjudged = [], dict.fromkeys(sorted(random), "is random")
        for index, sample in enumerate(self._contest.samples):
            if index:
                inputs = self._bench.preparer.sample_file(sample)
                worker.call("infer", inputs=inputs, outputs=self._outputs)
            got, stored = (
                read_tensors(str(path)) for path in (self._outputs, reference.outputs[index])
            )
            want = {name: values for name, values in stored.items() if name not in random}
            outputs.check_finite(got, want)
            for name, error in outputs.compare(
                got, want, self._contest.analysis.fixed_outputs
            ).items():
                if error:
                    errors.append(error)
                elif got[name].shape != want[name].shape:
                    unjudged[name] = _VARIES
        causes = "; ".join(f"output {name!r} {cause}" for name, cause in unjudged.items())
        # An output of another size may be the one that went wrong, so the rest prove nothing.
        if _VARIES in unjudged.values() or not errors:
            code = "variable_outputs" if _VARIES in unjudged.values() else "no_reference"
            reason = f"no accuracy figure: {causes or 'the outputs hold no numbers'}"
            self._verdict |= {"reason_code": code, "reason": reason}
            return
        worst = accuracy.worst(errors)
        self._verdict |= dataclasses.asdict(worst)
        self._verdict |= {"reference": reference.name, "accuracy_samples": len(reference.outputs)}
        if miss := outputs.missed_gate(worst, self._gate):
            self._verdict |= {"status": "inaccurate", "reason_code": "below_gate", "reason": miss}
        elif causes:
            reason = f"accuracy is of the other outputs: {causes}"
            self._verdict |= {"reason_code": "random_outputs", "reason": reason}

    def _check_placement(self, worker: Worker) -> None:
        self._fields |= worker.call("device_figures")
        found = readback.judge(read_placement(worker), self._case, self._analysis)
        self._fields |= found.fields
        self._off_device = found.off_device
        if found.fallback:
            raise found.fallback
        if found.doubt:
            reasons = filter(None, (self._verdict.get("reason"), found.doubt))
            self._verdict["reason"] = "; ".join(reasons)
            self._verdict.setdefault("reason_code", "placement_unknown")
