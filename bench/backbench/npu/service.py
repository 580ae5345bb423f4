"""The requests that the NPU's compiling worker answers. Paths arrive as text."""

import dataclasses
import functools
import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from backbench.npu import audit, calibration, compiler, idle_rules
from backbench.npu.config import QuantConfig
from backbench.npu.losses import Difference
from backbench_runners.npu.blueprint import Blueprint, NodeTypes
from backbench_runners.npu.graph import Graph, Values
from backbench_runners.npu.kernels import jit
from backbench_runners.npu.operators.call import Prepared
from backbench_runners.npu.program import Program
from backbench_runners.protocol import Tensors
from backbench_runners.service import read_tensors, write_tensors


class NpuService:
    _graph: Graph
    _prepared: Prepared
    _model = ""

    def _open(self, model: str, threads: int) -> None:
        jit.use_threads(threads)
        if model != self._model:
            self._model, self._graph = model, Graph(Path(model), threads)
        self._prepared = {}

    def calibrate(
        self, model: str, threads: int, samples: list[str], histograms: bool, destination: str
    ) -> None:
        self._open(model, threads)
        seen = calibration.observe(self._graph, map(read_tensors, samples), histograms)
        flat = {f"{key} {name}": one for name, own in seen.items() for key, one in own.items()}
        write_tensors(destination, flat)

    def compile(
        self,
        draft: str,
        threads: int,
        config: dict[str, Any],
        calibrated: str,
        samples: list[str],
        affordable: int,
        summary: str,
    ) -> None:
        """Complete the blueprint at `draft`."""
        blueprint, parsed = Blueprint.load(Path(draft)), QuantConfig.model_validate(config)
        self._open(blueprint.model, threads)
        seen: calibration.Seen = defaultdict(dict)
        for label, values in read_tensors(calibrated).items():
            key, _, name = label.partition(" ")
            seen[name][key] = values
        readers = [functools.partial(read_tensors, path) for path in samples]
        made = compiler.Compiler(self._graph, self._prepared, blueprint, dict(seen)).compile(
            parsed.settings, readers, affordable
        )
        made.blueprint.save(Path(draft))
        notes = made.notes + idle_rules.notes(parsed, Program(self._graph, made.blueprint))
        Path(summary).write_text(json.dumps([made.description, notes]), encoding="utf-8")

    def audit(self, blueprint: str, threads: int, sample: str, destination: str) -> None:
        loaded = Blueprint.load(Path(blueprint))
        self._open(loaded.model, threads)
        found = audit.audit(Program(self._graph, loaded, self._prepared), read_tensors(sample))
        Path(destination).write_text(found.model_dump_json(), encoding="utf-8")

    def start_tuning(
        self, blueprint: str, threads: int, samples: list[str], allowed: list[float | None]
    ) -> None:
        """`allowed` is the gate's 1 - cosine, and its ratio of noise to signal."""
        self._base, self._allowed = Blueprint.load(Path(blueprint)), allowed
        self._open(self._base.model, threads)
        self._trials: list[tuple[Tensors, Values]] = [
            (sample, self._graph.run(sample)) for sample in map(read_tensors, samples)
        ]
        self._hardest_first = list(range(len(samples)))

    def error_alone(self, types: dict[str, str | None], samples: int) -> float:
        """The mean error, in gates, with only these nodes as they are or in the given types."""
        others = {name: "float32" for name in self._base.types if name not in types}
        program = self._variant(others | {name: kind for name, kind in types.items() if kind})
        chosen = compiler.spread(range(len(self._trials)), samples)
        return sum(self._error(program, index) for index in chosen) / len(chosen)

    def passes(self, types: dict[str, str], limit: float) -> bool:
        """Whether every sample's error is within the limit, in gates, with these promotions."""
        program = self._variant(types)
        for index in self._hardest_first:
            if self._error(program, index) > limit:
                self._hardest_first.sort(key=lambda other: other != index)
                return False
        return True

    def _variant(self, types: dict[str, str]) -> Program:
        base = self._base
        changed = {n: NodeTypes(kind, output=base.types[n].output) for n, kind in types.items()}
        corrections = {name: one for name, one in base.corrections.items() if name not in types}
        blueprint = dataclasses.replace(base, types=base.types | changed, corrections=corrections)
        return Program(self._graph, blueprint, self._prepared)

    def _error(self, program: Program, index: int) -> float:
        sample, reference = self._trials[index]
        return max(map(self._in_gates, compiler.output_difference(program.run(sample), reference)))

    def _in_gates(self, difference: Difference) -> float:
        errors = (1 - difference.cosine, math.pow(10, -difference.sqnr_db / 10))
        pairs = zip(errors, self._allowed, strict=True)
        return max(error / max(allowed, 1e-20) for error, allowed in pairs if allowed is not None)
