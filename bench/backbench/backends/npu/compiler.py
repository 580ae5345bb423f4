"""Completes a program's spec, and notes which of the quant_config's keys have no effect on it."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from backbench.backends.npu import calibration, losses
from backbench.backends.npu.calibration import Method, Observations
from backbench.backends.npu.config import Activation, QuantConfig, Rule, Search
from backbench.backends.npu.losses import Difference
from backbench.grouping import group_by
from backbench.wording import listing
from backbench_runners.npu.graph import FoldedGraph, Values
from backbench_runners.npu.kernels.numbers import Array
from backbench_runners.npu.nodes import Node
from backbench_runners.npu.operators import products
from backbench_runners.npu.program import Program, Step
from backbench_runners.npu.spec import ProgramSpec, Range
from backbench_runners.output_parts import flatten
from backbench_runners.protocol import Tensors

_T = TypeVar("_T")
Samples = Sequence[Callable[[], Tensors]]


@dataclass(frozen=True)
class Compilation:
    spec: ProgramSpec
    description: str
    notes: list[str]


def evenly_spaced(samples: Sequence[_T], count: int) -> list[_T]:
    """Pick samples from all over a list, since a folder may be sorted by shape or by source."""
    count = min(count, len(samples))
    return [samples[(2 * index + 1) * len(samples) // (2 * count)] for index in range(count)]


def output_difference(outputs: Values, reference: Values) -> list[Difference]:
    """Compare each tensor of numbers, including those within sequences and maps."""
    got, want = flatten(outputs), flatten(reference)
    numbers = [part for part, values in want.items() if values.dtype.kind in "biuf"]
    return [losses.compare(got.get(part, np.zeros(0)), want[part]) for part in numbers]


class Compiler:
    """Picks among the ways to calibrate, and corrects biases."""

    def __init__(self, graph: FoldedGraph, draft: ProgramSpec, observed: Observations) -> None:
        """Start from a draft, which has types but no ranges yet."""
        self._graph, self._draft, self._observed = graph, draft, observed
        self._notes: list[str] = []

    def compile(self, config: QuantConfig, samples: Samples, search_samples: int) -> Compilation:
        """Choose the ranges and corrections. A search runs on `search_samples` of the samples."""
        settings = config.settings
        methods = self._methods(settings.activation)
        candidates = {method: calibration.ranges(self._observed, method) for method in methods}
        few = evenly_spaced(samples, search_samples)
        if len(candidates) == 1:
            method = next(iter(candidates))
            ranges, description = candidates[method], str(method)
        elif settings.layerwise_search:
            ranges, description = self._by_layer(candidates, settings.layerwise_search, few)
        else:
            ranges, description = self._by_model(candidates, settings.modelwise_search, few)
        for key in "layerwise_search", "modelwise_search":
            if getattr(settings, key) and len(candidates) == 1:
                self._unused(key, "there is only one candidate")
        if settings.layerwise_search and settings.modelwise_search and len(candidates) > 1:
            self._unused("modelwise_search", "layerwise_search wins where both are set")

        spec = dataclasses.replace(self._draft, ranges=ranges)
        if correction := settings.weight.bias_correction:
            few = evenly_spaced(samples, correction.num_sample or search_samples)
            corrections = self._shifts(self._program(ranges), correction.metric, few)
            spec = dataclasses.replace(spec, corrections=corrections)
            description += f", with bias correction in {len(corrections)} layers"
        notes = self._notes + _unused_rules(config, Program(self._graph, spec))
        return Compilation(spec, description, notes)

    def _unused(self, key: str, cause: str) -> None:
        self._notes.append(f"`model_config.{key}` has no effect: {cause}.")

    def _program(self, ranges: dict[str, Range]) -> Program:
        return Program(self._graph, dataclasses.replace(self._draft, ranges=ranges))

    def _methods(self, activation: Activation) -> list[Method]:
        """List the ways to calibrate that differ in their effect."""
        for key, kind in ("max_percentile", "max"), ("num_bin", "kl"), ("max_num_bin", "kl"):
            if key in activation.model_fields_set and kind not in activation.calibration_type:
                self._unused(f"activation.{key}", f"it applies to the calibration_type {kind}")
        trial = self._program(calibration.ranges(self._observed, Method(per_channel=True)))
        kinds = {
            kind
            for step in trial.steps.values()
            for index, kind in step.types.items()
            if step.node.inputs[index] in self._observed
        }
        if True in activation.asymmetric and "int8" not in {*kinds, *trial.stored.values()}:
            self._unused("activation.asymmetric", "it applies to 8-bit activations; there are none")
            activation = activation.replace(asymmetric=[False])
        if True in activation.per_channel and not trial.channel_axes:
            self._unused("activation.per_channel", "no activation's scales can fold into weights")
            activation = activation.replace(per_channel=[False])
        return calibration.methods(activation)

    def _by_model(
        self, candidates: dict[Method, dict[str, Range]], search: Search | None, samples: Samples
    ) -> tuple[dict[str, Range], str]:
        metric = (search or Search()).metric
        references = [self._graph.run(sample()) for sample in samples]

        def loss(method: Method) -> float:
            program = self._program(candidates[method])
            pairs = zip(samples, references, strict=True)
            differences = (output_difference(program.run(sample()), want) for sample, want in pairs)
            return sum(output.loss(metric) for outputs in differences for output in outputs)

        best = min(candidates, key=loss)
        return candidates[best], f"{best} (the best of {len(candidates)} by {metric})"

    def _by_layer(
        self, candidates: dict[Method, dict[str, Range]], search: Search, samples: Samples
    ) -> tuple[dict[str, Range], str]:
        """Give each tensor the candidate that is best for its readers, each run alone."""
        differences: dict[tuple[str, Method], Difference] = defaultdict(Difference)
        for method, ranges in candidates.items():
            program = self._program(ranges)
            for node, got, want in self._alone(program, samples, program.steps):
                differences[node.name, method] += losses.compare(got, want)

        def choose(name: str) -> Method:
            readers = [node.name for node in self._graph.readers[name]]
            return min(
                candidates,
                key=lambda method: sum(differences[r, method].loss(search.metric) for r in readers),
            )

        chosen = {name: choose(name) for name in self._observed}
        tally = "; ".join(f"{way} for {count}" for way, count in Counter(chosen.values()).items())
        ranges = {name: candidates[method][name] for name, method in chosen.items()}
        return ranges, f"per tensor by {search.metric} ({tally})"

    def _shifts(self, program: Program, metric: str, samples: Samples) -> dict[str, list[float]]:
        """Find the shift of each layer's bias that takes off its mean error, where it helps."""
        axes = {
            node: axis
            for node in self._graph.nodes
            if (axis := products.output_channel_axis(self._graph, node)) is not None
        }

        def layers() -> Iterator[tuple[str, Array, Array]]:
            """Yield each layer's result and what it should be, with the channels last."""
            for node, got, want in self._alone(program, samples, axes):
                yield node.name, np.moveaxis(got, axes[node], -1), np.moveaxis(want, axes[node], -1)

        sums: dict[str, Array] = defaultdict(lambda: np.zeros(1))
        counts: Counter[str] = Counter()
        for name, got, want in layers():
            sums[name] = sums[name] + (want - got).sum(tuple(range(got.ndim - 1)), np.float64)
            counts[name] += got.size // got.shape[-1]
        shifts = {name: total / max(counts[name], 1) for name, total in sums.items()}
        before, after = (defaultdict[str, Difference](Difference) for _ in range(2))
        for name, got, want in layers():
            before[name] += losses.compare(got, want)
            after[name] += losses.compare(got + shifts[name].astype(np.float32), want)
        improved = [name for name in shifts if after[name].loss(metric) < before[name].loss(metric)]
        if not improved:
            cause = "it improves no layer" if shifts else "no integer layer has weights"
            self._unused("weight.bias_correction", cause)
        return {name: shifts[name].tolist() for name in improved}

    def _alone(
        self, program: Program, samples: Samples, wanted: Container[Node]
    ) -> Iterator[tuple[Node, Array, Array]]:
        """Run integer nodes on the float model's tensors. Yield each result and the float one."""
        for sample in samples:
            for node, values in self._graph.trace(sample()):
                if (step := program.steps[node]).unit == "integer" and node in wanted:
                    for name, got in program.run_step(step, values, unrounded=True).values.items():
                        yield node, program.as_float(name, got), values[name]


def _unused_rules(config: QuantConfig, program: Program) -> list[str]:
    """Find the rules that match a node and still change nothing."""
    steps = {node.name: step for node, step in program.steps.items()}
    by_op = group_by(steps.values(), lambda step: step.node.proto.op_type.casefold())
    found = []
    for op, rule in config.op_config.items():
        op_type = op.strip().casefold()
        causes = [_cause(rule, step) for step in by_op.get(op_type, [])] or [_cause(rule, None)]
        if op_type in program.graph.op_types and all(causes):
            found.append(f"`op_config.{op}` has no effect: {causes[0]}.")
    names = defaultdict(list)
    for name, rule in config.node_config.items():
        if name in program.spec.types and (cause := _cause(rule, steps.get(name))):
            names[cause].append(name)
    return found + [
        f"`node_config` has no effect on {len(own)} of its nodes ({listing(own, 3)}): {cause}."
        for cause, own in names.items()
    ]


def _cause(rule: Rule, step: Step | None) -> str | None:
    if step is None:
        return "constants and batch norms are folded away"
    if not rule.model_dump(exclude_none=True):
        return "the entry sets no type"
    if rule.OutputType:
        return None
    if step.unit == "exact":
        return "arithmetic on shapes and indices is never quantized"
    if step.unit == "fallback":
        return "there is no integer kernel for it, so it runs in float"
    if extra := [n for n, kind in enumerate(rule.inputs) if kind and n not in step.types]:
        return f"input {extra[0]} is not one that is quantized"
    return None
