"""Runs samples through a graph, and gathers the statistics of the activations to be quantized.

Probes within the graph reduce each tensor as soon as it is made, so that few are in memory at once.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from backbench.models import weights
from backbench.models.convert import editing
from backbench.models.convert.int8_layers import chain_results, layers
from backbench.models.convert.int8_statistics import BINS, Range, Statistics, histogram
from backbench.stats.padding import Padding
from backbench_runners.protocol import Tensors, UnsupportedError

# How many values of one tensor leave the graph for one sample. Of a larger tensor, every nth does.
_MOST_VALUES = 1 << 16
_MOST_IN_ROWS = 1 << 21
_Probes = dict[str, list[onnx.NodeProto]]


def measure_ranges(
    model: onnx.ModelProto,
    folder: Path,
    samples: Iterable[Tensors],
    threads: int,
    further: Sequence[str] = (),
) -> Statistics:
    """Find the ranges that the default recipe needs. The model is consumed.

    The `further` tensors get a range too, and their shapes are noted.
    """
    channels, shapes = _channels(model.graph, further), _Shapes(further)
    probes = {name: list(_range_probe(model, name, size)) for name, size in channels.items()}
    shapes.add_probes(model.graph, probes)
    session = _open(model, folder, probes, threads)
    ranges = {name: np.zeros((2, size), np.float32) for name, size in channels.items()}
    for sample in samples:
        wanted = [*(f"{name}/range" for name in ranges), *shapes.outputs]
        seen = dict(zip(wanted, session.run(wanted, sample), strict=True))
        for name, bounds in ranges.items():
            _widen(name, bounds, *seen[f"{name}/range"])
        shapes.add(seen)
    return Statistics(ranges, {}, {}, shapes.largest)


def measure_distributions(
    model: onnx.ModelProto,
    folder: Path,
    samples: Iterable[tuple[Tensors, Padding]],
    threads: int,
    further: Sequence[str] = (),
) -> Statistics:
    """Find what any other recipe needs, without the padded positions. The model is consumed."""
    graph = model.graph
    found, channels, shapes = layers(graph), _channels(graph, further), _Shapes(further)
    for name in sorted(chain_results(graph, found)):
        channels.setdefault(name, 1)
    for layer in found:
        if layer.node.op_type == "Gemm" and not layer.attribute("transA", 0):
            channels[layer.node.input[0]] = layer.weight.dims[1 - layer.output_axis]
    convolved = {layer.node.input[0] for layer in found if layer.node.op_type == "Conv"}
    # Where layers take different axes of a tensor for its channels, no one mean serves them all.
    others = [layer for layer in found if layer.node.op_type != "Conv"]
    ambiguous = {
        layer.node.input[0]
        for layer in others
        if layer.node.input[0] in convolved or layer.attribute("transA", 0)
    }
    probes = {}
    for name, size in channels.items():
        most = _MOST_IN_ROWS if size > 1 else _MOST_VALUES
        probes[name] = [*_range_probe(model, name, size), *_row_probe(graph, name, most)]
        if name in convolved:
            graph.output.add(name=f"{name}/means")
            probes[name].append(helper.make_node("GlobalAveragePool", [name], [f"{name}/means"]))
    tallies = [_Tally(name, size, name in convolved) for name, size in channels.items()]
    shapes.add_probes(graph, probes)
    session = _open(model, folder, probes, threads)
    wanted = [*(output for tally in tallies for output in tally.outputs), *shapes.outputs]
    for sample, padding in samples:
        seen = dict(zip(wanted, session.run(wanted, sample), strict=True))
        shapes.add(seen)
        for tally in tallies:
            tally.add(padding, *(seen[output] for output in tally.outputs))
    return Statistics(
        {tally.name: tally.bounds for tally in tallies},
        {tally.name: tally.counts for tally in tallies},
        {t.name: t.sums / t.rows for t in tallies if t.rows and t.name not in ambiguous},
        shapes.largest,
    )


class _Shapes:
    """The largest size of each axis of some tensors."""

    def __init__(self, names: Sequence[str]) -> None:
        self.outputs = {f"{name}/sizes": name for name in names}
        self.largest: dict[str, NDArray[Any]] = {}

    def add_probes(self, graph: onnx.GraphProto, probes: _Probes) -> None:
        for output, name in self.outputs.items():
            graph.output.add(name=output)
            probes[name].append(helper.make_node("Shape", [name], [output]))

    def add(self, seen: Tensors) -> None:
        for output, name in self.outputs.items():
            self.largest[name] = np.maximum(self.largest.get(name, 0), seen[output])


class _Tally:
    """The running statistics of one tensor."""

    def __init__(self, name: str, channels: int, is_convolved: bool) -> None:
        self.name = name
        parts = ["range", "dims", "step", "picked", *(["means"] if is_convolved else [])]
        self.outputs = [f"{name}/{part}" for part in parts]
        self.bounds = np.zeros((2, channels), np.float32)
        self.counts = np.zeros(BINS, np.float32)
        self.sums: NDArray[np.float64] = np.zeros(())
        self.rows = 0

    def add(
        self,
        padding: Padding,
        ends: Range,
        dims: NDArray[np.int64],
        step: NDArray[np.int64],
        rows: NDArray[np.float32],
        means: NDArray[np.float32] | None = None,
    ) -> None:
        if not rows.size:
            return
        if (real := padding.real(self.name, tuple(map(int, dims)))) is not None:
            rows = rows[real.reshape(-1, rows.shape[1])[:: step[0]].any(axis=1)]
            if step[0] == 1:  # otherwise the rows in hand may lack the extremes
                ends = np.array([rows.min(axis=0), rows.max(axis=0)])
        _widen(self.name, self.bounds, *ends)
        self.counts += histogram(rows) * step[0]
        if means is not None:
            self.sums = self.sums + means.reshape(len(means), 1, -1).sum(axis=0, dtype=np.float64)
            self.rows += len(means)
        elif rows.shape[1] > 1:
            wide = rows.astype(np.float64)
            self.sums = self.sums + np.array([wide.sum(axis=0), np.square(wide).sum(axis=0)])
            self.rows += len(rows)


def _channels(graph: onnx.GraphProto, further: Sequence[str]) -> dict[str, int]:
    """Give the tensors to be quantized, and how many ranges each has."""
    channels: dict[str, int] = {}
    for layer in layers(graph):
        if layer.node.op_type == "MatMul":
            channels[layer.node.input[0]] = layer.weight.dims[0]
        else:
            channels.setdefault(layer.node.input[0], 1)
        if layer.writes_integers:
            channels.setdefault(layer.result, 1)
    if not channels:
        reason = "the model has no convolution or matrix weights to quantize"
        if any(map(weights.bodies, graph.node)):
            reason += ", outside its loops and branches, which stay in float"
        raise UnsupportedError(reason)
    return channels | {name: 1 for name in further if name not in channels}


def _widen(name: str, bounds: Range, low: NDArray[Any], high: NDArray[Any]) -> None:
    bounds[:] = np.minimum(bounds[0], low), np.maximum(bounds[1], high)
    if not np.isfinite(bounds).all():
        raise ValueError(f"calibration gave NaN or infinity in {name!r}; check the inputs")


def _integers(graph: onnx.GraphProto, name: str, *values: int) -> str:
    graph.initializer.append(helper.make_tensor(name, TensorProto.INT64, [len(values)], values))
    return name


def _range_probe(model: onnx.ModelProto, name: str, channels: int) -> Iterator[onnx.NodeProto]:
    graph = model.graph
    graph.output.add(name=f"{name}/range")
    shape = _integers(graph, f"{name}/shape", -1, channels)
    yield helper.make_node("Reshape", [name, shape], [f"{name}/rows"])
    for op, end in ("ReduceMin", "min"), ("ReduceMax", "max"):
        node = helper.make_node(op, [f"{name}/rows"], [f"{name}/{end}"])
        if channels > 1 and editing.opset(model) >= 18:
            node.input.append(_integers(graph, f"{name}/{end}/axes", 0))
        elif channels > 1:
            node.attribute.append(helper.make_attribute("axes", [0]))
        yield node
    yield helper.make_node("Concat", [f"{name}/min", f"{name}/max"], [f"{name}/range"], axis=0)


def _row_probe(graph: onnx.GraphProto, name: str, most: int) -> Iterator[onnx.NodeProto]:
    """Pick every nth of the range probe's rows, so that about `most` values remain.

    The step is odd, since an even one would often meet the same few columns of an image.
    """
    constants = {"zero": 0, "one": 1, "two": 2, "end": 2**62, "most": 2 * most}
    zero, one, two, end, limit = (_integers(graph, f"{name}/{k}", v) for k, v in constants.items())
    for output in "dims", "step", "picked":
        graph.output.add(name=f"{name}/{output}")
    for op, inputs, output in (
        ("Shape", [name], "dims"),
        ("Size", [name], "size"),
        ("Div", [f"{name}/size", limit], "half_step"),
        ("Mul", [f"{name}/half_step", two], "even_step"),
        ("Add", [f"{name}/even_step", one], "step"),
        ("Slice", [f"{name}/rows", zero, end, zero, f"{name}/step"], "picked"),
    ):
        yield helper.make_node(op, inputs, [f"{name}/{output}"])


def _open(model: onnx.ModelProto, folder: Path, probes: _Probes, threads: int) -> Any:
    import onnxruntime as ort

    graph = model.graph
    nodes = [probe for value in graph.input for probe in probes.get(value.name, ())]
    for node in graph.node:
        nodes += [node, *(probe for name in node.output for probe in probes.get(name, ()))]
    editing.replace(graph.node, nodes)

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # In graph order each probe runs at once. By default they can all wait, holding their tensors.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    # Its rewrites of DequantizeLinear round activations, and can clip a signed one at zero.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return editing.open_session(model, folder, options)
