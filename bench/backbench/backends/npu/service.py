"""The requests that the NPU's compiling worker answers."""

import dataclasses
import functools
from collections import defaultdict
from pathlib import Path
from typing import Any

from backbench.backends.npu import calibration, compiler
from backbench.backends.npu.audit import Auditor
from backbench.backends.npu.config import QuantConfig
from backbench.stats import accuracy
from backbench.stats.output_errors import Cause, OutputErrors
from backbench.stats.padding import Padding, PositionAxes
from backbench_runners.npu.graph import FoldedGraph
from backbench_runners.npu.kernels import jit
from backbench_runners.npu.program import Program
from backbench_runners.npu.spec import NodeTypes, ProgramSpec
from backbench_runners.output_parts import flatten
from backbench_runners.protocol import Tensors
from backbench_runners.tensor_files import read_tensors, write_tensors

_ALL_WRONG = accuracy.Error(cosine=0, sqnr_db=0, max_abs_err=0)


class NpuService:
    _graph: FoldedGraph
    _model: Path | None = None

    def load(self, model: Path, threads: int) -> None:
        """Choose the model that the requests after this one work on."""
        jit.use_threads(threads)
        if model != self._model:
            self._model, self._graph = model, FoldedGraph(model, threads)
        self._graph.prepared.clear()

    def calibrate(self, samples: list[Path], histograms: bool, destination: Path) -> None:
        observed = calibration.observe(self._graph, map(read_tensors, samples), histograms)
        arrays = {
            f"{field} {name}": values
            for name, tensor in observed.items()
            for field, values in vars(tensor).items()
            if values is not None
        }
        write_tensors(destination, arrays)

    def compile(
        self, draft: Path, config: dict[str, Any], seen: Path, samples: list[Path], searched: int
    ) -> tuple[str, list[str]]:
        """Complete the spec at `draft` from the observed ranges. Return its recipe and notes."""
        fields: dict[str, Tensors] = defaultdict(dict)
        for label, values in read_tensors(seen).items():
            field, _, name = label.partition(" ")
            fields[name][field] = values
        observed = {name: calibration.Observed(**arrays) for name, arrays in fields.items()}
        readers = [functools.partial(read_tensors, path) for path in samples]
        compiling = compiler.Compiler(self._graph, ProgramSpec.load(draft), observed)
        made = compiling.compile(QuantConfig.model_validate(config), readers, searched)
        made.spec.save(draft)
        return made.description, made.notes

    def audit(self, program: Path, sample: Path, axes: PositionAxes, destination: Path) -> None:
        tensors, spec = read_tensors(sample), ProgramSpec.load(program)
        found = Auditor(Program(self._graph, spec), Padding.in_sample(tensors, axes)).run(tensors)
        destination.write_text(found.model_dump_json(), encoding="utf-8")

    def start_tuning(
        self,
        program: Path,
        samples: list[Path],
        axes: list[PositionAxes],
        min_cosine: float,
        min_sqnr_db: float | None,
        labels: dict[str, bool],
    ) -> None:
        """Keep the program, the gate and the float outputs for the trials that follow."""
        self._base = ProgramSpec.load(program)
        self._min_cosine, self._min_sqnr_db = min_cosine, min_sqnr_db
        self._labels = labels
        self._references = [(x, flatten(self._graph.run(x))) for x in map(read_tensors, samples)]
        pairs = zip(self._references, axes, strict=True)
        self._paddings = [Padding.in_sample(sample, own) for (sample, _), own in pairs]
        self._hardest_first = list(range(len(samples)))

    def error_alone(self, types: dict[str, str | None], samples: int) -> float:
        """Give the mean error with only these nodes quantized. None keeps a node's own type."""
        others = {name: "float32" for name in self._base.types if name not in types}
        program = self._variant(others | {name: kind for name, kind in types.items() if kind})
        chosen = compiler.evenly_spaced(range(len(self._references)), samples)
        return sum(self._error(program, index) for index in chosen) / len(chosen)

    def passes(self, types: dict[str, str], limit: float) -> bool:
        """Tell whether every sample's error is within the limit with these promotions."""
        program = self._variant(types)
        for index in self._hardest_first:
            if self._error(program, index) > limit:
                self._hardest_first.sort(key=lambda other: other != index)
                return False
        return True

    def _variant(self, types: dict[str, str]) -> Program:
        base = self._base
        changed = {n: NodeTypes(kind, output=base.types[n].output) for n, kind in types.items()}
        corrections = {n: shift for n, shift in base.corrections.items() if n not in types}
        spec = dataclasses.replace(base, types=base.types | changed, corrections=corrections)
        return Program(self._graph, spec)

    def _error(self, program: Program, index: int) -> float:
        """Give the worst output's error, as a multiple of what the gate allows."""
        sample, reference = self._references[index]
        found = OutputErrors(self._graph.outputs, (), self._labels)
        found.add(*self._paddings[index].select_outputs(flatten(program.run(sample)), reference))
        differ = [_ALL_WRONG for one in found.unjudged().values() if one.cause is Cause.DIFFERS]
        worst = accuracy.worst([accuracy.EXACT, *found.errors().values(), *differ])
        error = (1 - worst.cosine) / max(1 - self._min_cosine, 1e-20)
        if self._min_sqnr_db is None:
            return error
        noise = 10 ** (-worst.sqnr_db / 10)
        allowed_noise = 10 ** (-max(self._min_sqnr_db, -200) / 10)
        return max(error, noise / max(allowed_noise, 1e-20))
