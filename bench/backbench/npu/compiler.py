"""From types and calibration to a blueprint: picks among the candidates, and corrects biases."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from backbench.npu import calibration, losses
from backbench.npu.calibration import Method, Seen
from backbench.npu.config import BiasCorrection, Search, Settings
from backbench.npu.losses import Difference
from backbench_runners.npu.blueprint import Blueprint, Range
from backbench_runners.npu.graph import Graph, Values
from backbench_runners.npu.kernels.numbers import Array
from backbench_runners.npu.operators import products
from backbench_runners.npu.operators.call import Prepared
from backbench_runners.npu.program import Program
from backbench_runners.npu.steps import Step
from backbench_runners.protocol import Tensors

_T = TypeVar("_T")
Samples = Sequence[Callable[[], Tensors]]


@dataclass(frozen=True)
class Compiled:
    blueprint: Blueprint
    description: str
    notes: list[str]


def spread(samples: Sequence[_T], count: int) -> list[_T]:
    """Evenly, since a folder may be sorted by shape or by source."""
    count = min(count, len(samples))
    return [samples[(2 * index + 1) * len(samples) // (2 * count)] for index in range(count)]


def output_difference(outputs: Values, reference: Values) -> list[Difference]:
    arrays = {name: want for name, want in reference.items() if isinstance(want, np.ndarray)}
    return [losses.compare(outputs[name], want) for name, want in arrays.items()]


class Compiler:
    def __init__(self, graph: Graph, prepared: Prepared, draft: Blueprint, seen: Seen) -> None:
        """The draft has no ranges yet."""
        self._graph, self._prepared, self._draft, self._seen = graph, prepared, draft, seen
        self._notes: list[str] = []

    def compile(self, settings: Settings, samples: Samples, affordable: int) -> Compiled:
        """Searches run on as many of the calibration samples as are `affordable`."""
        candidates = {
            method: calibration.ranges(self._seen, method) for method in self._methods(settings)
        }
        few = spread(samples, affordable)
        if len(candidates) == 1:
            method = next(iter(candidates))
            ranges, description = candidates[method], str(method)
        elif settings.layerwise_search:
            ranges, description = self._by_layer(candidates, settings.layerwise_search, few)
        else:
            ranges, description = self._by_model(candidates, settings.modelwise_search, few)
        for key in "layerwise_search", "modelwise_search":
            if getattr(settings, key) and len(candidates) == 1:
                self._idle(key, "there is only one candidate")
        if settings.layerwise_search and settings.modelwise_search and len(candidates) > 1:
            self._idle("modelwise_search", "layerwise_search wins where both are set")

        blueprint = dataclasses.replace(self._draft, ranges=ranges)
        if correction := settings.weight.bias_correction:
            few = spread(samples, correction.num_sample or affordable)
            corrections = self._corrections(blueprint, correction, few)
            blueprint = dataclasses.replace(blueprint, corrections=corrections)
            description += f", with bias correction in {len(corrections)} layers"
        return Compiled(blueprint, description, self._notes)

    def _idle(self, key: str, cause: str) -> None:
        self._notes.append(f"`model_config.{key}` has no effect: {cause}.")

    def _program(self, ranges: dict[str, Range]) -> Program:
        return Program(self._graph, dataclasses.replace(self._draft, ranges=ranges), self._prepared)

    def _methods(self, settings: Settings) -> list[Method]:
        """The candidates that differ in their effect."""
        activation = settings.activation
        for key, kind in ("max_percentile", "max"), ("num_bin", "kl"), ("max_num_bin", "kl"):
            if key in activation.model_fields_set and kind not in activation.calibration_type:
                self._idle(f"activation.{key}", f"it applies to the calibration_type {kind}")
        trial = self._program(calibration.ranges(self._seen, Method(per_channel=True)))
        kinds = {
            kind
            for step in trial.steps.values()
            for index, kind in step.types.items()
            if step.node.inputs[index] in self._seen
        }
        if True in activation.asymmetric and "int8" not in {*kinds, *trial.stored.values()}:
            self._idle("activation.asymmetric", "it applies to 8-bit activations; there are none")
            activation = activation.model_copy(update={"asymmetric": [False]})
        if True in activation.per_channel and not trial.channel_axes:
            self._idle("activation.per_channel", "no activation's scales can fold into weights")
            activation = activation.model_copy(update={"per_channel": [False]})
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
            return sum(one.loss(metric) for of_sample in differences for one in of_sample)

        best = min(candidates, key=loss)
        return candidates[best], f"{best} (the best of {len(candidates)} by {metric})"

    def _by_layer(
        self, candidates: dict[Method, dict[str, Range]], search: Search, samples: Samples
    ) -> tuple[dict[str, Range], str]:
        """A tensor takes the candidate that serves the nodes that read it best, each run alone."""
        programs = {method: self._program(ranges) for method, ranges in candidates.items()}
        differences: dict[tuple[str, Method], Difference] = defaultdict(Difference)
        for method, program in programs.items():
            for step, got, want in self._alone(program, samples, lambda step: True):
                differences[step.node.name, method] += losses.compare(got, want)

        def choose(name: str) -> Method:
            readers = [node.name for node in self._graph.readers[name]]
            return min(
                candidates,
                key=lambda method: sum(differences[r, method].loss(search.metric) for r in readers),
            )

        chosen = {name: choose(name) for name in self._seen}
        tally = "; ".join(f"{one} for {count}" for one, count in Counter(chosen.values()).items())
        ranges = {name: candidates[method][name] for name, method in chosen.items()}
        return ranges, f"per tensor by {search.metric} ({tally})"

    def _corrections(
        self, blueprint: Blueprint, correction: BiasCorrection, samples: Samples
    ) -> dict[str, list[float]]:
        program = Program(self._graph, blueprint, self._prepared)
        axes = {node: products.output_channel_axis(self._graph, node) for node in self._graph.nodes}

        def layers() -> Iterator[tuple[str, Array, Array]]:
            """Each layer's result and what it should be, with the channels last."""
            for step, got, want in self._alone(
                program, samples, lambda step: axes[step.node] is not None
            ):
                got, want = (np.moveaxis(one, axes[step.node] or 0, -1) for one in (got, want))
                yield step.node.name, got, want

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
        kept = {
            name: shift.tolist()
            for name, shift in shifts.items()
            if after[name].loss(correction.metric) < before[name].loss(correction.metric)
        }
        if not kept:
            cause = "it improves no layer" if shifts else "no integer layer has weights"
            self._idle("weight.bias_correction", cause)
        return kept

    def _alone(
        self, program: Program, samples: Samples, wanted: Callable[[Step], bool]
    ) -> Iterator[tuple[Step, Array, Array]]:
        """Run integer nodes on the float model's tensors. Yield each result and the float one."""
        for sample in samples:
            for node, values in self._graph.trace(sample()):
                if (step := program.steps[node]).unit == "integer" and wanted(step):
                    for name, got in program.run_step(step, values, unrounded=True).values.items():
                        yield step, program.as_float(name, got), values[name]
