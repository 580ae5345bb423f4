"""Runs a program beside the float model, and tells what each node does to the numbers."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from backbench.backends.npu import losses, work
from backbench.backends.npu.records import Audit, NodeRecord
from backbench.stats.padding import Padding
from backbench.wording import listing
from backbench_runners.npu.graph import Values
from backbench_runners.npu.kernels import numbers
from backbench_runners.npu.kernels.numbers import FLOAT, Array, Format, Tensor
from backbench_runners.npu.program import Outcome, Program, Step
from backbench_runners.npu.spec import BITS
from backbench_runners.output_parts import LENGTH, flatten
from backbench_runners.protocol import Tensors

_JUMP = 100
_HOPS = 16
_HARMFUL_DB = 30.0
_NOTABLE_SHARE = 0.01


class Auditor:
    def __init__(self, program: Program, padding: Padding | None = None) -> None:
        self._padding = padding or Padding()
        self._program, self._graph = program, program.graph
        self._weight_bytes: dict[tuple[str, int], int] = {}
        self._uncounted: list[str] = []
        self._shares: dict[tuple[object, ...], tuple[float, float]] = {}

    def run(self, sample: Tensors) -> Audit:
        graph, nodes = self._graph, []
        emulated: Values = dict(sample)
        live = {name: self._size_bytes(name, values) for name, values in sample.items()}
        io_bytes = peak_bytes = sum(live.values())
        for node, floats in graph.trace(sample):
            step = self._program.steps[node]
            outcome = self._program.run_step(step, emulated)
            emulated |= outcome.values
            if step.unit != "exact":
                nodes.append(self._describe(step, outcome, floats))
            elif node.has_bodies and work.operations(graph, node, floats, {}) != 0:
                # It takes and gives only indices, as a decoding loop does, but computes in float.
                nodes.append(self._describe(replace(step, unit="fallback"), outcome, floats))
            made = {n: self._size_bytes(n, floats[n]) for n in node.outputs if n in graph.data}
            io_bytes += sum(size for name, size in made.items() if name in graph.outputs)
            live |= made
            peak_bytes = max(peak_bytes, sum(live.values()))
            for name in graph.expiring[node]:
                emulated.pop(name, None)
                live.pop(name, None)
        return Audit(
            nodes=nodes,
            findings=_findings(self._program, nodes),
            io_bytes=io_bytes,
            weight_bytes=sum(self._weight_bytes.values()),
            activation_bytes=peak_bytes,
            uncounted=self._uncounted,
        )

    def _size_bytes(self, name: str, values: Any) -> int:
        if kind := self._program.stored.get(name):
            return int(values.size * BITS[kind] // 8)
        parts = flatten({name: values})
        return sum(array.nbytes for part, array in parts.items() if not part.endswith(LENGTH))

    def _describe(self, step: Step, outcome: Outcome, floats: Values) -> NodeRecord:
        node, program = step.node, self._program
        inputs = {
            node.inputs[index]: own
            for index, own in outcome.formats.items()
            if node.inputs[index] in program.stored
        }
        outputs = {
            name: value.format if isinstance(value, Tensor) else FLOAT
            for name, value in outcome.values.items()
        }
        shares = {
            name: self._lost(name, floats[name], own)
            for name, own in (inputs | outputs).items()
            if own is not FLOAT
        }
        zeroed = max(shares, key=lambda name: shares[name][1], default=None)
        written, kind = outputs.get(node.outputs[0], FLOAT), program.stored.get(node.outputs[0])
        if written is not FLOAT and node.outputs[0] not in program.channel_axes:
            kind = f"int{written.bits}"
        clean = floats | {name: numbers.quantize(floats[name], own) for name, own in inputs.items()}
        alone = self._difference(program.run_step(step, clean).values, floats)
        so_far = self._difference(outcome.values, floats)
        operations, weights = self._work(step, floats)
        return NodeRecord(
            node=node.name,
            op_type=node.op,
            unit=step.unit,
            precision=step.precision,
            input_types=list(step.types.values()),
            input_thresholds=[_threshold(outcome.formats.get(index)) for index in step.types],
            output_type=kind,
            threshold=_threshold(written),
            saturated_share=max((share for share, _ in shares.values()), default=None),
            zeroed_share=shares[zeroed][1] if zeroed else None,
            range_from=_range_origin(program, zeroed) if zeroed and shares[zeroed][1] else None,
            accumulator_bits=outcome.accumulator_bits,
            alone_cosine=alone.cosine if alone.count else None,
            alone_sqnr_db=alone.sqnr_db if alone.count else None,
            accumulated_cosine=so_far.cosine if so_far.count else None,
            accumulated_sqnr_db=so_far.sqnr_db if so_far.count else None,
            operations=operations,
            weights=weights,
        )

    def _difference(self, results: Values, floats: Values) -> losses.Difference:
        total = losses.Difference()
        for name in results.keys() & self._program.stored.keys():
            pair = (self._program.as_float(name, results[name]), floats[name])
            kept = (self._graph.as_kept(name, values) for values in pair)
            total += losses.compare(*self._padding.select(name, *kept))
        return total

    def _lost(self, name: str, values: Array, own: Format) -> tuple[float, float]:
        """Return the shares of a float tensor that saturate in a format, and that become zero."""
        if (key := (name, *own.key)) not in self._shares:
            values = self._graph.as_kept(name, values)
            shape = () if own.axis is None else (-1, *[1] * len(values.shape[own.axis :][1:]))
            low, high, least = (
                (steps * own.scales).clip(*FLOAT.bounds[:2]).astype(np.float32).reshape(shape)
                for steps in (own.lows - 0.5, own.highs + 0.5, 0.5)
            )
            if (real := self._padding.real(name, values.shape)) is not None:
                values, low, high, least = (
                    np.broadcast_to(array, real.shape)[real] for array in (values, low, high, least)
                )
            outside = np.count_nonzero(values < low) + np.count_nonzero(values > high)
            kept = np.count_nonzero(values < -least) + np.count_nonzero(values > least)
            nonzero = int(np.count_nonzero(values != 0))
            saturated = int(outside) / max(values.size, 1)
            self._shares[key] = saturated, int(nonzero - kept) / max(nonzero, 1)
        return self._shares[key]

    def _work(self, step: Step, floats: Values) -> tuple[int, int]:
        """Count a node's operations, and the constant values that it reads."""
        node, graph = step.node, self._graph
        arrays = {name: graph.value(name, floats) for name in (*node.reads, *node.outputs) if name}
        shapes = {name: a.shape for name, a in arrays.items() if isinstance(a, np.ndarray)}
        sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        read = 0
        self._weight_bytes |= {(name, 32): 4 * size for name, size in work.body_weights(node)}
        from_outside = (name for name in node.reads if name not in node.inputs)
        for index, name in enumerate((*node.inputs, *from_outside)):
            if name in sizes and name not in graph.data and arrays[name].dtype.kind == "f":
                bits = BITS[step.types.get(index, "float32")]
                self._weight_bytes[name, bits] = sizes[name] * bits // 8
                read += sizes[name] if index in step.types else 0
        elements = max((size for name, size in sizes.items() if name in graph.data), default=0)
        if step.operator and step.operator.moves:  # a lookup reads only the rows that it takes
            return 0, min(read, elements)
        if (counted := work.operations(graph, node, floats, shapes)) is None:
            self._uncounted.append(node.op)
        return counted or elements, read


def _threshold(own: Format | None) -> float | None:
    return None if own is None or own is FLOAT else own.threshold


def _peak(program: Program, name: str) -> float:
    own = program.spec.ranges.get(name)
    return max(-own.low, own.high) if own else 0.0


def _range_origin(program: Program, name: str) -> str | None:
    """Find the node at which the range jumped a hundredfold, if a tensor's range comes from one."""
    peak = _peak(program, name)
    for _ in range(_HOPS):
        if not (producer := program.graph.producers.get(name)):
            return None
        name = max(producer.reads, key=lambda read: _peak(program, read), default="")
        if peak > _JUMP * (_peak(program, name) or 1):
            return producer.name
        if _peak(program, name) < peak / 4:
            return None
    return None


def _findings(program: Program, nodes: list[NodeRecord]) -> list[str]:
    """Write a sentence on each likely cause of the model's error."""
    judged = [node for node in nodes if node.alone_sqnr_db is not None and node.unit == "integer"]
    ranked = sorted(judged, key=lambda node: node.alone_sqnr_db or 0)
    harmful = [node for node in ranked if (node.alone_sqnr_db or 0) < _HARMFUL_DB]
    found = []
    for origin in list(dict.fromkeys(filter(None, (node.range_from for node in harmful))))[:3]:
        affected = [node for node in harmful if node.range_from == origin]
        first = affected[0]
        producer = next(node for node in program.graph.nodes if node.name == origin)
        sources = _inputs_behind(program, producer.outputs[0])
        from_some = 0 < len(sources) < len(program.graph.inputs)
        source = f", which follows from {listing(sources)} alone," if from_some else ""
        found.append(
            f"{origin}{source} stretches the range to {_peak(program, producer.outputs[0]):.3g}. "
            f"On that scale {first.zeroed_share:.1%} of the values at {first.node} become zero"
            + (f"; {len(affected)} nodes suffer this way." if len(affected) > 1 else ".")
        )
    for node in ranked[:1]:
        found.append(f"{node.node} has the largest error alone: SQNR {node.alone_sqnr_db:.1f} dB.")
    if clipped := [node for node in harmful if (node.saturated_share or 0) >= _NOTABLE_SHARE]:
        worst = max(node.saturated_share or 0 for node in clipped)
        found.append(
            f"Up to {worst:.1%} of the values saturate at {listing((n.node for n in clipped), 3)}. "
            "The thresholds are too low for this sample: calibrate on more, or clip less."
        )
    limit = program.spec.accumulator_bits
    if limit and (over := [node for node in nodes if (node.accumulator_bits or 0) > limit]):
        found.append(f"Sums saturate at {limit} bits in {listing(node.node for node in over)}.")
    return found


def _inputs_behind(program: Program, name: str) -> list[str]:
    graph, wanted = program.graph, {name}
    for node in reversed(graph.nodes):
        if wanted.intersection(node.outputs):
            wanted.update(graph.data.intersection(node.reads))
    return [name for name in graph.inputs if name in wanted]
