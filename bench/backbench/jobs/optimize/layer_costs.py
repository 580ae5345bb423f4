"""Finds the layers that a recipe converts, and what it costs to leave each of them in float."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from backbench.errors import CaseError
from backbench.grouping import group_by
from backbench.jobs.optimize.journal import Figures
from backbench.jobs.optimize.trials import Trial, Trials
from backbench.jobs.profile.operators import Brief, profile_together
from backbench.models.model import Graph, Node
from backbench.models.rounding import Rounding
from backbench.records.profiles import OperatorProfile
from backbench.records.row import NO_RUN

_ONNX_TYPES = {"Convolution": "Conv", "GroupConvolution": "Conv"}  # of an IR's operations
_STAYS_IN_INTEGERS = {
    *("Add", "AveragePool", "AvgPool", "BatchNormalization", "Clamp", "Clip", "Concat", "Flatten"),
    *("GlobalAveragePool", "MaxPool", "Relu", "Reshape"),
}
_CAST_MS_PER_ELEMENT = 5e-7  # five bytes at 10 GB/s, where the profile shows no conversion
_PROFILED_PROCESSES = 4
_LEAST_PROFILED = 0.5
"""The share of the layers' work that both profiles must show, for them to be used."""


@dataclass(frozen=True)
class Convertible:
    """A layer that a recipe converts."""

    name: str
    """Its name in `Recipe.float_layers`."""
    node: Node
    weights: int
    operand: str
    """The activation that it reads."""


@dataclass(frozen=True)
class Costs:
    """What each layer adds in float, in milliseconds or in MiB."""

    own: Mapping[str, float]
    measured: frozenset[str] = frozenset()
    """The layers whose cost is from the profiles. The others' is an estimate."""
    borders: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The conversion that each pair of neighbours needs if only one of them is in float."""


def convertible(graph: Graph, rounding: Rounding, is_onnx: bool) -> list[Convertible]:
    live = graph.live()
    flowing = graph.inputs | {name for node in live for name in node.outputs}
    found = []
    for node in live:
        op_type = _ONNX_TYPES.get(node.op_type, node.op_type)
        if rounding.op_types is not None and op_type not in rounding.op_types:
            continue
        stored = node.inputs[:1] if op_type == "Gather" else node.inputs[1:2]
        weights = [graph.elements.get(name, 0) for name in stored if name not in flowing]
        if (weights or rounding.is_half) and node.outputs[0] in (graph.floats or node.outputs):
            name = node.outputs[0] if is_onnx else node.name
            operand = next(filter(flowing.__contains__, node.inputs))
            found.append(Convertible(name, node, sum(weights), operand))
    return found


def in_memory(layers: Sequence[Convertible], rounding: Rounding) -> Costs:
    extra_bytes = 4 - rounding.weight_bits / 8
    return Costs({layer.name: layer.weights * extra_bytes / 2**20 for layer in layers})


def in_time(
    layers: Sequence[Convertible], graph: Graph, times: Figures, saved_ms: float, is_chained: bool
) -> Costs:
    """Work out the costs from `profiled_times`. `saved_ms` is what the whole recipe saves.

    A layer that the profiles lack gets a share of that by its multiply-accumulates.
    """
    is_counted = any(layer.node.macs for layer in layers)
    work = {one.name: (one.node.macs or 0) if is_counted else 1 for one in layers}
    total = sum(work.values())
    if sum(work[name] for name in times) < _LEAST_PROFILED * total:
        times = {}
    own = {name: saved_ms * part / total for name, part in work.items()}
    casts_ms = {}
    for operand, readers in group_by(layers, lambda layer: layer.operand).items():
        known = [layer.name for layer in readers if layer.name in times]
        casts_ms[operand] = sum(times[name][2] for name in known)  # one serves all of its readers
        own |= {n: times[n][0] - times[n][1] - casts_ms[operand] / len(known) for n in known}
    return Costs(own, frozenset(times), _borders(layers, graph, casts_ms) if is_chained else {})


def _borders(
    layers: Sequence[Convertible], graph: Graph, casts_ms: Mapping[str, float]
) -> dict[str, dict[str, float]]:
    """Estimate the conversions between layers that now pass integers to each other."""
    converted = {name: graph.elements.get(name, 0) for name, ms in casts_ms.items() if ms}
    elements = sum(converted.values())
    rate = sum(casts_ms.values()) / elements if elements else _CAST_MS_PER_ELEMENT
    producers = {name: node for node in graph.nodes for name in node.outputs}
    names = {layer.node.name: layer.name for layer in layers}
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for layer in (layer for layer in layers if layer.operand not in converted):
        feeders = _feeders(layer.operand, producers, names)
        for other in feeders:
            cast_ms = rate * graph.elements.get(layer.operand, 0) / len(feeders)
            found[layer.name][other] = found[other][layer.name] = cast_ms
    return found


def _feeders(tensor: str, producers: Mapping[str, Node], names: Mapping[str, str]) -> set[str]:
    """Name the nearest layers whose results reach a tensor without leaving the integers."""
    tensors = {tensor}
    while nodes := [producers[name] for name in tensors if name in producers]:
        if found := {names[node.name] for node in nodes if node.name in names}:
            return found
        passed = (node for node in nodes if node.op_type in _STAYS_IN_INTEGERS)
        tensors = {name for node in passed for name in node.inputs}
    return set()


def profiled_times(
    layers: Sequence[Convertible], plain: Trial, trial: Trial, trials: Trials, share: float
) -> Figures:
    """Profile a recipe in turns with fp32. There are no figures if that fails, or time is short.

    Each layer gets its milliseconds in float, quantized, and in the conversions of its operand.
    """

    def measure() -> Figures:
        if not trials.clock.allows(trials.clock.estimate_s("time", _PROFILED_PROCESSES), share):
            return {}
        trials.workspace.activity(f"profiling {trial.row.case_id}")
        cases = (trials.case(one.candidate, trials.samples[:1]) for one in (plain, trial))
        with contextlib.suppress(CaseError):
            prepared = list(map(trials.preparer.prepare, cases))
            wide, narrow = profile_together(prepared, Brief(), trials.workspace, NO_RUN)
            return layer_times(layers, wide.profile, narrow.profile)
        return {}

    return trials.remembered(f"times of {trial.row.case_id}", measure)


def layer_times(
    layers: Sequence[Convertible], wide: OperatorProfile, narrow: OperatorProfile
) -> Figures:
    (wide_ms, wide_extra_ms), (narrow_ms, extra_ms) = (_times(layers, p) for p in (wide, narrow))
    return {
        name: [wide_ms[name] + wide_extra_ms[name], narrow_ms[name], extra_ms[name]]
        for name in wide_ms
        if name in narrow_ms
    }


def _times(
    layers: Sequence[Convertible], profile: OperatorProfile
) -> tuple[dict[str, float], dict[str, float]]:
    """Give the time of each layer's kernels, and of those that were added before them.

    A kernel that was added after them, to convert the result, counts as the layer's own.
    """
    by_node = {layer.node.name: layer for layer in layers}
    own: dict[str, float] = defaultdict(float)
    added: dict[str, float] = defaultdict(float)
    if profile.timing != "measured" or not (profile.latency_ms and profile.total_ms):
        return {}, added
    scale = min(profile.latency_ms / profile.total_ms, 1)  # the profiler slows the kernels down
    for op in profile.ops:
        if owned := [by_node[node] for node in op.nodes if node in by_node]:
            work = [layer.node.macs or 1 for layer in owned]
            for layer, part in zip(owned, work, strict=True):
                own[layer.name] += scale * op.time_ms * part / sum(work)
        elif op.node in by_node:
            name = by_node[op.node].name
            (own if name in own else added)[name] += scale * op.time_ms
    return own, added
