"""The conversions of an ONNX model that the recipes ask a worker for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from backbench.models import builtin, weights
from backbench.models.convert import (
    editing,
    half,
    int8,
    int8_calibration,
    narrowing,
    tensorrt_placement,
    tensorrt_qdq,
)
from backbench.models.convert.float_layers import follow_names
from backbench.models.convert.int8_layers import needs_folding
from backbench.models.convert.int8_settings import Int8Settings
from backbench.models.convert.int8_signed import sign_convolutions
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
        model, writer = _load_for_bf16(source), weights.ModelWriter(destination)
        half.to_bf16(model, source.parent, writer, float_layers)
        writer.save(model, source.parent)

    def to_whole_bf16(
        self, source: Path, destination: Path, float_layers: Sequence[str] = ()
    ) -> None:
        """Convert the nodes between the convolutions and matrix products too."""
        model, writer = _load_for_bf16(source), weights.ModelWriter(destination)
        narrowing.narrow(model, source.parent, writer, onnx.TensorProto.BFLOAT16, float_layers)
        writer.save(model, source.parent)

    def calibrate(
        self,
        source: Path,
        samples: list[Path],
        threads: int,
        folder: Path,
        for_tensorrt: bool = False,
    ) -> None:
        """Write to the folder what the default `to_int8` needs: the activations' ranges."""
        model, beside, further = _load_to_calibrate(source, folder, for_tensorrt)
        tensors = map(read_tensors, samples)
        int8_calibration.measure_ranges(model, beside, tensors, threads, further).save(folder)

    def calibrate_fully(
        self,
        source: Path,
        samples: list[Path],
        axes: list[PositionAxes],
        threads: int,
        folder: Path,
        for_tensorrt: bool = False,
    ) -> None:
        """Write what `to_int8` needs for any settings. `axes` locates each sample's padding."""
        model, beside, further = _load_to_calibrate(source, folder, for_tensorrt)
        tensors = zip(map(read_tensors, samples), axes, strict=True)
        padded = ((sample, Padding.in_sample(sample, own)) for sample, own in tensors)
        int8_calibration.measure_distributions(model, beside, padded, threads, further).save(folder)

    def to_int8(
        self,
        source: Path,
        destination: Path,
        calibrated: Path,
        symmetric: bool,
        weight_bits: int,
        float_layers: list[str] | None = None,
        settings: dict[str, Any] | None = None,
        signs_convolutions: bool = False,
    ) -> None:
        opset = int8.PER_CHANNEL_OPSET
        model, folder, kept = _load_calibrated(source, calibrated, opset, float_layers or [])
        writer = weights.ModelWriter(destination)
        int8.Quantizer(
            graph=model.graph,
            folder=folder,
            statistics=Statistics.load(calibrated),
            writer=writer,
            symmetric=symmetric,
            weight_bits=weight_bits,
            settings=Int8Settings.of(settings or {}),
            float_layers=kept,
        ).apply()
        if signs_convolutions:
            sign_convolutions(model.graph)
        writer.save(model, folder)

    def quantize_for_tensorrt(
        self,
        source: Path,
        destination: Path,
        calibrated: Path,
        precision: str,
        float_layers: list[str],
        settings: dict[str, Any],
    ) -> None:
        """Write an int8 or fp8 graph in which all else, `float_layers` included, is fp16."""
        model, folder, kept = _load_calibrated(source, calibrated, tensorrt_qdq.OPSET, float_layers)
        writer = weights.ModelWriter(destination)
        tensorrt_qdq.TensorRtQuantizer(
            graph=model.graph,
            folder=folder,
            statistics=Statistics.load(calibrated),
            writer=writer,
            symmetric=True,
            weight_bits=8,
            settings=Int8Settings.of(settings),
            float_layers=kept,
            precision=precision,
        ).apply()
        narrowing.narrow(model, folder, writer, onnx.TensorProto.FLOAT16)
        writer.save(model, folder)


def _load_for_bf16(source: Path) -> onnx.ModelProto:
    ops = {node.op_type for node in editing.inlined(editing.load(source)).graph.node}
    return editing.inlined(editing.load(source, max(half.BF16_OPSET.get(op, 13) for op in ops)))


def _load_calibrated(
    source: Path, calibrated: Path, opset: int, float_layers: list[str]
) -> tuple[onnx.ModelProto, Path, set[str]]:
    """Give the graph that was calibrated, its weights' folder, and its names for these layers."""
    path = calibrated / _FOLDED if (calibrated / _FOLDED).exists() else source
    model, kept = editing.load(path, opset), set()
    if float_layers:
        kept = follow_names(float_layers, editing.load(source).graph, model.graph)
    return model, path.parent, kept


def _load_to_calibrate(
    source: Path, folder: Path, for_tensorrt: bool
) -> tuple[onnx.ModelProto, Path, list[str]]:
    """Give the graph, its weights' folder, and what is quantized besides the layers' inputs."""
    if not for_tensorrt:
        return *_load_folded(source, folder, int8.PER_CHANNEL_OPSET), []
    model, beside = _load_folded(source, folder, tensorrt_qdq.OPSET)
    sites = tensorrt_placement.sites(model.graph)
    return model, beside, sorted({name for site in sites for name in site.tensors})


def _load_folded(source: Path, folder: Path, opset: int) -> tuple[onnx.ModelProto, Path]:
    """Load the graph to be quantized, and give its weights' folder. A folded one is kept."""
    model = editing.load(source, opset)
    if not needs_folding(model):
        return model, source.parent
    editing.fold(model, source.parent, folder / _FOLDED)
    return editing.load(folder / _FOLDED), folder
