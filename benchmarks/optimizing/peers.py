"""Gives the peers backbench's own samples, and keeps their models and verdicts in a folder."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from backbench import machine
from backbench.files import content_key, write_json
from backbench.grouping import group_by
from backbench.jobs.optimize.subject import subject_of
from backbench.measure.probe import open_probe
from backbench.models.cache import Cache
from backbench.records.schema import Selection
from backbench.scenario.cases import Case, Sample
from backbench_runners.tensor_files import write_tensors
from benchmarks.common import output
from benchmarks.optimizing.plain import Way
from benchmarks.optimizing.problem import Part, Problem, Verdict
from benchmarks.optimizing.recipes import CONTROLLED, RECIPES

ROOT = Path(__file__).parents[2]
LIBRARIES = ("onnxruntime", "openvino", "nncf")


@dataclass(frozen=True)
class Build:
    file: str
    seconds: float
    is_capped: bool
    log: str

    @property
    def reverted(self) -> str | None:
        """Say how many layers NNCF's accuracy control reverted, if it had to revert any."""
        if not (total := re.search(r"quantized operations in the model: (\d+)", self.log)):
            return None
        if final := re.search(r"(\d+) out of \d+ were reverted", self.log):
            return f"{final[1]} of {total[1]} layers"
        if not self.is_capped:
            return f"all {total[1]} layers"
        steps = len(re.findall(r"Reverted \d+ operations", self.log))
        return f"{steps} groups of its {total[1]} layers so far"


def note(text: str) -> None:
    print(f"  {time.strftime('%H:%M:%S')} {text}", file=sys.stderr, flush=True)


class Peers:
    def __init__(self, scenario: Path, kept: Path) -> None:
        """Write the samples, divided as `optimize` divides them, unless `kept` has them."""
        selection = Selection(scenarios=[str(scenario)])
        with open_probe(selection) as probe:
            subject = subject_of(selection, probe)
        case = next(iter(subject.plain.values()))
        parts: dict[Part, list[Sample]] = {
            "calibration": list(case.calibration),
            "searched": subject.samples.searched,
            "held_out": subject.samples.held_out,
        }
        keys = {part: [sample.key for sample in samples] for part, samples in parts.items()}
        setting = machine.hardware_id(Cache()), machine.versions(LIBRARIES)
        folder = kept / f"{scenario.stem}-{content_key(case.source.digest, keys, setting)}"
        self.problem = _problem(case, parts, folder)
        self.problem_file = folder / f"{self.problem.gate_name}.json"
        if not self.problem_file.exists():
            _write_samples(self.problem, parts)
            write_json(self.problem_file, asdict(self.problem))

    def whole_model_recipes(self) -> dict[str, tuple[Way, Verdict]]:
        """Build and judge them. Their times don't count, so the two vendors work side by side."""
        names = [
            name
            for name, recipe in RECIPES.items()
            if name != CONTROLLED and (self.problem.is_transformer or not recipe.needs_transformer)
        ]

        def make(names: list[str]) -> list[tuple[Way, Verdict]]:
            ways = (Way(name, self.build(name).file, machine.usable_cores()) for name in names)
            return [(way, self.kept_verdict(way)) for way in ways]

        with ThreadPoolExecutor() as pool:
            made = pool.map(make, group_by(names, lambda name: RECIPES[name].suffix).values())
            return {way.name: (way, verdict) for vendor in made for way, verdict in vendor}

    def build(self, name: str, cap_s: float | None = None) -> Build:
        """Build a model, unless it is kept or has already run out of as much time."""
        gate = f"-{self.problem.gate_name}" if name == CONTROLLED else ""
        folder = Path(self.problem.folder, name.replace(" ", "-") + gate)
        if (record := folder / "build.json").exists():
            kept = Build(**json.loads(record.read_text(encoding="utf-8")))
            if not kept.is_capped or (cap_s and cap_s <= kept.seconds):
                return kept
        note(f"building {name}")
        folder.mkdir(exist_ok=True)
        file, log = folder / f"model{RECIPES[name].suffix}", folder / "build.log"
        file.unlink(missing_ok=True)
        module = "benchmarks.optimizing.recipes"
        command = [sys.executable, "-u", "-m", module, str(self.problem_file), name, str(file)]
        started = time.perf_counter()
        with log.open("wb") as sink:
            try:
                subprocess.run(
                    command, cwd=ROOT, stdout=sink, stderr=sink, timeout=cap_s, check=True
                )
                seconds, is_capped = time.perf_counter() - started, False
            except subprocess.TimeoutExpired as expired:
                seconds, is_capped = cap_s or expired.timeout, True
            except subprocess.CalledProcessError:
                sys.exit(f"{name} failed:\n{log.read_text(encoding='utf-8')[-3000:]}")
        built = Build(str(file), seconds, is_capped, log.read_text(encoding="utf-8"))
        write_json(record, asdict(built))
        return built

    def verdict(self, way: Way, *, stops_early: bool = False) -> Verdict:
        command = way.command("judge" if stops_early else "judge-all", self.problem_file)
        verdict = Verdict(**json.loads(output(ROOT, *command).splitlines()[-1]))
        note(f"{way} {'passes' if verdict.passes else 'misses'}: {verdict.text}")
        return verdict

    def kept_verdict(self, way: Way) -> Verdict:
        key = content_key(self.problem.gate_name, way.is_static, way.threads)
        if not (record := Path(way.file).with_name(f"verdict-{key}.json")).exists():
            write_json(record, asdict(self.verdict(way, stops_early=way.name != CONTROLLED)))
        return Verdict(**json.loads(record.read_text(encoding="utf-8")))


def _problem(case: Case, parts: dict[Part, list[Sample]], folder: Path) -> Problem:
    if any(len(sample.examples) > 1 for sample in parts["held_out"]):
        sys.exit("the peers are judged on one example at a time; use a batch of 1")
    labels: dict[str, list[int | None]] = {
        part: [sample.examples[0].class_index if sample.examples else None for sample in samples]
        for part, samples in parts.items()
    }
    has_vnni = not machine.int8_saturates(Cache())
    model, gate = str(case.source.path), case.gate
    if gate.min_sqnr_db is None and case.max_drop is None and gate.min_cosine is not None:
        return Problem(str(folder), model, labels, "worst cosine", 1 - gate.min_cosine, has_vnni)
    is_classifier = case.task and case.task.kind == "classification"
    if gate.model_dump(exclude_none=True) or case.max_drop is None or not is_classifier:
        sys.exit("the peers are judged by one gate: a cosine, or a classifier's max_drop")
    if None in labels["held_out"]:
        return Problem(str(folder), model, labels, "agreement", case.max_drop, has_vnni)
    return Problem(str(folder), model, labels, "accuracy", case.max_drop, has_vnni)


def _write_samples(problem: Problem, parts: dict[Part, list[Sample]]) -> None:
    note("writing the samples and the original's outputs")
    original = Way("original", problem.model, machine.usable_cores(), is_static=False).load({})
    for part, samples in parts.items():
        Path(problem.folder, part).mkdir(parents=True, exist_ok=True)
        for number, sample in enumerate(samples):
            inputs = dict(sample.tensors())
            outputs = {} if part == "calibration" else original(inputs)
            for file, arrays in zip(problem.files(part, number), (inputs, outputs), strict=True):
                write_tensors(file, arrays)
