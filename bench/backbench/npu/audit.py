"""Runs a program beside the float model, and tells what each node does to the numbers."""

import math
from typing import Any

import numpy as np

from backbench.models.onnx_analysis import node_macs
from backbench.npu import losses, origins
from backbench.npu.records import Audit, NodeRecord
from backbench_runners.npu.blueprint import BITS
from backbench_runners.npu.graph import Values
from backbench_runners.npu.kernels import numbers
from backbench_runners.npu.kernels.numbers import FLOAT, Array, Format, Tensor
from backbench_runners.npu.program import Outcome, Program
from backbench_runners.npu.steps import Step
from backbench_runners.protocol import Tensors


def audit(program: Program, sample: Tensors) -> Audit:
    return _Walk(program).run(sample)


class _Walk:
    def __init__(self, program: Program) -> None:
        self._program, self._graph = program, program.graph
        self._weight_bytes: dict[tuple[str, int], int] = {}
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
            made = {n: self._size_bytes(n, floats[n]) for n in node.outputs if n in graph.data}
            io_bytes += sum(size for name, size in made.items() if name in graph.outputs)
            live |= made
            peak_bytes = max(peak_bytes, sum(live.values()))
            for name in graph.expiring[node]:
                emulated.pop(name, None)
                live.pop(name, None)
        return Audit(
            nodes=nodes,
            findings=origins.findings(self._program, nodes),
            io_bytes=io_bytes,
            weight_bytes=sum(self._weight_bytes.values()),
            activation_bytes=peak_bytes,
        )

    def _size_bytes(self, name: str, values: Any) -> int:
        if kind := self._program.stored.get(name):
            return int(values.size * BITS[kind] // 8)
        return sum(one.nbytes for one in (values if isinstance(values, list) else [values]))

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
            range_from=origins.of_range(program, zeroed) if zeroed and shares[zeroed][1] else None,
            accumulator_bits=outcome.accumulator_bits,
            alone_cosine=alone.cosine if alone.count else None,
            alone_sqnr_db=alone.sqnr_db if alone.count else None,
            accumulated_cosine=so_far.cosine if so_far.count else None,
            accumulated_sqnr_db=so_far.sqnr_db if so_far.count else None,
            **self._work(step, floats),
        )

    def _difference(self, results: Values, floats: Values) -> losses.Difference:
        total = losses.Difference()
        for name in results.keys() & self._program.stored.keys():
            pair = (self._program.as_float(name, results[name]), floats[name])
            total += losses.compare(*(self._graph.as_kept(name, one) for one in pair))
        return total

    def _lost(self, name: str, values: Array, own: Format) -> tuple[float, float]:
        """The shares of a float tensor that saturate in a format, and that it turns into zero."""
        if (key := (name, *own.key)) not in self._shares:
            values = self._graph.as_kept(name, values)
            shape = () if own.axis is None else (-1, *[1] * len(values.shape[own.axis :][1:]))
            low, high, least = (
                (steps * own.scales).clip(*FLOAT.rails[:2]).astype(np.float32).reshape(shape)
                for steps in (own.lows - 0.5, own.highs + 0.5, 0.5)
            )
            outside = np.count_nonzero(values < low) + np.count_nonzero(values > high)
            kept = np.count_nonzero(values < -least) + np.count_nonzero(values > least)
            nonzero = int(np.count_nonzero(values != 0))
            self._shares[key] = (
                int(outside) / max(values.size, 1),
                int(nonzero - kept) / max(nonzero, 1),
            )
        return self._shares[key]

    def _work(self, step: Step, floats: Values) -> dict[str, Any]:
        node, graph = step.node, self._graph
        arrays = {name: graph.value(name, floats) for name in (*node.reads, *node.outputs) if name}
        shapes = {name: one.shape for name, one in arrays.items() if isinstance(one, np.ndarray)}
        sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        read = 0
        for index, name in enumerate(node.inputs):
            if name in sizes and name not in graph.data and arrays[name].dtype.kind == "f":
                bits = BITS[step.types.get(index, "float32")]
                self._weight_bytes[name, bits] = sizes[name] * bits // 8
                read += sizes[name] if index in step.types else 0
        elements = max((size for name, size in sizes.items() if name in graph.data), default=0)
        if step.operator and step.operator.moves:  # a lookup reads only the rows that it takes
            return {"operations": 0, "weights": min(read, elements)}
        macs = node_macs(node.proto, shapes)
        return {"operations": 2 * macs if macs else elements, "weights": read}


def _threshold(own: Format | None) -> float | None:
    return None if own is None or own is FLOAT else own.threshold
