"""Measures the error of rounding chosen layers, in one float session and without any conversion."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from backbench.models.convert import editing, switches
from backbench.models.convert.switches import SwitchedLayer
from backbench.models.rounding import (
    Floats,
    Rounding,
    rounded_weights,
    smoothing_divisors,
    static_grid,
)
from backbench.stats import accuracy
from backbench.stats.output_errors import Cause, OutputErrors
from backbench.stats.padding import Padding, PositionAxes
from backbench_runners.output_parts import flatten
from backbench_runners.protocol import Tensors
from backbench_runners.tensor_files import read_tensors

_LEAST_OPSET = 13
_ALL_WRONG = accuracy.Error(cosine=0, sqnr_db=0, max_abs_err=0)


class SimulationService:
    def load(self, source: Path, layers: list[str], rounding: Rounding, threads: int) -> list[str]:
        """Load a model, and name those of the layers whose rounding can be switched on."""
        import onnxruntime as ort

        model = editing.load(source, _LEAST_OPSET)
        self._outputs = [value.name for value in model.graph.output]
        self._exact: dict[str, Any] = {}
        if rounding.is_half:
            found, self._names = [], switches.add_half_switches(model, layers, rounding.activations)
        else:
            found = switches.add_switches(model, source.parent, layers, rounding)
            self._names = [layer.name for layer in found]
            self._exact[switches.OBSERVES] = np.array(False)
        self._layers, self._rounding = {layer.name: layer for layer in found}, rounding
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = editing.open_session(model, source.parent, options)
        self._divisors: dict[str, Floats] = {}
        self._exact |= {switches.switch_of(name): np.array(False) for name in self._names}
        for layer in found:
            self._exact[layer.weights_input] = layer.weights
            self._exact |= {f"{a}/scales": np.ones((3, 1), np.float32) for a in layer.activations}
        return self._names

    def calibrate(self, samples: list[Path]) -> None:
        """Find the static ranges, and the smoothing, from the activations on these samples."""
        names = [name for layer in self._layers.values() for name in layer.activations]
        feeds = self._exact | {switches.OBSERVES: np.array(True)}
        wanted = [f"{name}/range" for name in names]
        seen = [self._session.run(wanted, feeds | read_tensors(path)) for path in samples]
        bounds = {}
        for at, name in enumerate(names):
            ranges = np.stack([one[at] for one in seen])
            bounds[name] = np.stack([ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)])
        for layer in self._layers.values():
            divisors = None
            if layer.is_by_channel and layer.activations:
                peaks = np.abs(layer.weights).max(axis=layer.channel_axis)
                divisors = smoothing_divisors(bounds[layer.activations[0]], peaks, self._rounding)
            if divisors is not None:
                self._divisors[layer.name] = np.expand_dims(divisors, layer.channel_axis)
            for name in layer.activations:
                if self._rounding.activations == "static":
                    self._exact[f"{name}/scales"] = static_grid(bounds[name], divisors)
                elif divisors is not None:
                    self._exact[f"{name}/scales"] = divisors[None]

    def take_samples(
        self,
        samples: list[Path],
        axes: list[PositionAxes],
        scored: str | None,
        by_cosine: bool,
        centres: bool = False,
    ) -> float:
        """Keep samples with their float outputs, and return the seconds that one call takes.

        `scored` names the only output to look at. The error is the cosine's, or else the noise.
        With `centres`, each row loses its mean, which changes no probability of a decoder's logits.
        """
        self._centres = centres
        self._by_cosine, self._references, least_s = by_cosine, [], float("inf")
        self._scored = [scored] if scored in self._outputs else self._outputs
        for path, own in zip(samples, axes, strict=True):
            sample, started_s = read_tensors(path), time.perf_counter()
            reference = self._run(sample, self._exact)
            least_s = min(least_s, time.perf_counter() - started_s)
            self._references.append((sample, reference, Padding.in_sample(sample, own)))
        return least_s

    def keep_hardest(self, count: int) -> float:
        """Keep the samples that suffer most when all layers are rounded, and give their error."""
        errors = self._errors(self._names)
        hardest = sorted(range(len(errors)), key=lambda at: -errors[at])[:count]
        self._references = [self._references[at] for at in hardest]
        return float(np.mean([errors[at] for at in hardest]))

    def error_alone(self, layers: list[str]) -> float:
        """Give the samples' mean error when only these layers are rounded."""
        return float(np.mean(self._errors(layers)))

    def _errors(self, layers: list[str]) -> list[float]:
        feeds = self._exact | {switches.switch_of(name): np.array(True) for name in layers}
        for layer in filter(None, map(self._layers.get, layers)):
            feeds[layer.weights_input] = self._rounded(layer)
        return [
            self._error(*padding.select_outputs(self._run(sample, feeds), reference))
            for sample, reference, padding in self._references
        ]

    def _rounded(self, layer: SwitchedLayer) -> Floats:
        settings = layer.channel_axis, self._rounding.weight_bits, self._rounding.weight_group
        if (divisors := self._divisors.get(layer.name)) is None:
            return rounded_weights(layer.weights, *settings)
        return rounded_weights(layer.weights * divisors, *settings) / divisors

    def _run(self, sample: Tensors, feeds: dict[str, Any]) -> Tensors:
        outputs = self._session.run(self._scored, feeds | sample)
        if self._centres:
            outputs = [one - one.mean(axis=-1, keepdims=True) for one in outputs]
        return flatten(dict(zip(self._scored, outputs, strict=True)))

    def _error(self, outputs: Tensors, reference: Tensors) -> float:
        """Give the worst output's error, as a power of noise."""
        found = OutputErrors(self._scored, (), {})
        found.add(outputs, reference)
        differ = [_ALL_WRONG for one in found.unjudged().values() if one.cause is Cause.DIFFERS]
        worst = accuracy.worst([accuracy.EXACT, *found.errors().values(), *differ])
        return 1 - worst.cosine if self._by_cosine else min(10 ** (-worst.sqnr_db / 10), 1.0)
