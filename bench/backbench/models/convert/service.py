"""The conversions of an ONNX model that the recipes ask a worker for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from backbench.models import builtin, weights
from backbench.models.convert import editing, half, int8, int8_calibration
from backbench.models.convert.float_layers import follow_names
from backbench.models.convert.int8_layers import needs_folding
from backbench.models.convert.int8_settings import Int8Settings
from backbench.models.convert.int8_statistics import Statistics
from backbench.stats.padding import Padding, PositionAxes
from backbench_runners.service import read_tensors

_FOLDED = "folded.onnx"


class ConvertService:
    def write_builtin(self, source: str, destination: Path) -> None:
        builtin.build(source).save(destination)

    def name_dims(self, source: Path, destination: Path) -> None:
        weights.ModelWriter(destination).save(editing.load(source), source.parent)

    def inline_functions(self, source: Path, destination: Path) -> None:
        weights.ModelWriter(destination).save(editing.inlined(editing.load(source)), source.parent)

    def to_fp16(
        self,
        source: Path,
        destination: Path,
        float_layers: Sequence[str] = (),
        narrow_ports: Sequence[str] = (),
    ) -> None:
        model = editing.inlined(editing.load(source))
        model = half.to_fp16(model, source.parent, float_layers, narrow_ports)
        weights.ModelWriter(destination).save(model, source.parent)

    def to_bf16(self, source: Path, destination: Path, float_layers: Sequence[str] = ()) -> None:
        ops = {node.op_type for node in editing.inlined(editing.load(source)).graph.node}
        opset = max(half.BF16_OPSET.get(op, 13) for op in ops)
        model = editing.inlined(editing.load(source, opset))
        writer = weights.ModelWriter(destination)
        half.to_bf16(model, source.parent, writer, float_layers)
        writer.save(model, source.parent)

    def calibrate(self, source: Path, samples: list[Path], threads: int, folder: Path) -> None:
        """Write to the folder what the default `to_int8` needs: the activations' ranges."""
        model, beside = _load_folded(source, folder)
        tensors = map(read_tensors, samples)
        int8_calibration.measure_ranges(model, beside, tensors, threads).save(folder)

    def calibrate_fully(
        self,
        source: Path,
        samples: list[Path],
        axes: list[PositionAxes],
        threads: int,
        folder: Path,
    ) -> None:
        """Write what `to_int8` needs for any settings. `axes` locates each sample's padding."""
        model, beside = _load_folded(source, folder)
        tensors = zip(map(read_tensors, samples), axes, strict=True)
        padded = ((sample, Padding.in_sample(sample, own)) for sample, own in tensors)
        int8_calibration.measure_distributions(model, beside, padded, threads).save(folder)

    def to_int8(
        self,
        source: Path,
        destination: Path,
        calibrated: Path,
        symmetric: bool,
        weight_bits: int,
        float_layers: list[str] | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        path = calibrated / _FOLDED if (calibrated / _FOLDED).exists() else source
        model, kept = editing.load(path, int8.PER_CHANNEL_OPSET), set()
        if float_layers:
            kept = follow_names(float_layers, editing.load(source).graph, model.graph)
        writer = weights.ModelWriter(destination)
        int8.Quantizer(
            graph=model.graph,
            folder=path.parent,
            statistics=Statistics.load(calibrated),
            writer=writer,
            symmetric=symmetric,
            weight_bits=weight_bits,
            settings=Int8Settings.of(settings or {}),
            float_layers=kept,
        ).apply()
        writer.save(model, path.parent)


def _load_folded(source: Path, folder: Path) -> tuple[onnx.ModelProto, Path]:
    """Load the graph to be quantized, and give its weights' folder. A folded one is kept."""
    model = editing.load(source, int8.PER_CHANNEL_OPSET)
    if not needs_folding(model):
        return model, source.parent
    editing.fold(model, source.parent, folder / _FOLDED)
    return editing.load(folder / _FOLDED), folder
