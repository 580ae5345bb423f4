"""The conversions of an ONNX model that the recipes ask a worker for."""

from collections.abc import Sequence
from pathlib import Path

from backbench.models import builtin, weights
from backbench.models.convert import editing, half, int8
from backbench.models.convert.float_layers import follow_names
from backbench_runners.service import read_tensors, write_tensors

_FOLDED = "folded.onnx"
_RANGES = "ranges.npz"


class ConvertService:
    def write_builtin(self, source: str, destination: Path) -> None:
        builtin.build(source).save(destination)

    def name_dims(self, source: Path, destination: Path) -> None:
        weights.ModelWriter(destination).save(editing.load(source), source.parent)

    def inline_functions(self, source: Path, destination: Path) -> None:
        weights.ModelWriter(destination).save(editing.inlined(editing.load(source)), source.parent)

    def to_fp16(self, source: Path, destination: Path, float_layers: Sequence[str] = ()) -> None:
        model = half.to_fp16(editing.inlined(editing.load(source)), source.parent, float_layers)
        weights.ModelWriter(destination).save(model, source.parent)

    def to_bf16(self, source: Path, destination: Path, float_layers: Sequence[str] = ()) -> None:
        ops = {node.op_type for node in editing.inlined(editing.load(source)).graph.node}
        opset = max(half.BF16_OPSET.get(op, 13) for op in ops)
        model = editing.inlined(editing.load(source, opset))
        writer = weights.ModelWriter(destination)
        half.to_bf16(model, source.parent, writer, float_layers)
        writer.save(model, source.parent)

    def calibrate(self, source: Path, samples: list[Path], threads: int, folder: Path) -> None:
        """Write to the folder what `to_int8` needs: the activations' ranges on the samples."""
        model = editing.load(source, int8.PER_CHANNEL_OPSET)
        if int8.needs_folding(model):
            editing.fold(model, source.parent, folder / _FOLDED)
            source = folder / _FOLDED
            model = editing.load(source)
        tensors = map(read_tensors, samples)
        ranges = int8.measure_ranges(model, source.parent, tensors, threads)
        write_tensors(folder / _RANGES, ranges)

    def to_int8(
        self,
        source: Path,
        destination: Path,
        calibrated: Path,
        symmetric: bool,
        weight_bits: int,
        float_layers: list[str] | None = None,
    ) -> None:
        path = calibrated / _FOLDED if (calibrated / _FOLDED).exists() else source
        model = editing.load(path, int8.PER_CHANNEL_OPSET)
        ranges, writer = read_tensors(calibrated / _RANGES), weights.ModelWriter(destination)
        kept: set[str] = set()
        if float_layers:
            kept = follow_names(float_layers, editing.load(source).graph, model.graph)
        graph, folder = model.graph, path.parent
        int8.Quantizer(graph, folder, ranges, writer, symmetric, weight_bits, kept).apply()
        writer.save(model, path.parent)
