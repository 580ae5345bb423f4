"""The requests that the converting worker answers. Paths arrive as text."""

import logging
from pathlib import Path

from backbench.models import weights, workloads
from backbench.models.convert import calibration, editing, floats, int8
from backbench_runners.service import read_tensors, write_tensors

_FOLDED = "folded.onnx"
_RANGES = "ranges.npz"


class ConvertService:
    def build_workload(self, source: str, destination: str) -> None:
        workloads.build(source).save(Path(destination))

    def name_dims(self, source: str, destination: str) -> None:
        model = editing.load(Path(source))
        weights.ModelWriter(Path(destination)).save(model, Path(source).parent)

    def to_fp16(self, source: str, destination: str) -> None:
        floats.to_fp16(Path(source), Path(destination))

    def to_bf16(self, source: str, destination: str) -> None:
        floats.to_bf16(Path(source), Path(destination))

    def calibrate(self, source: str, samples: list[str], threads: int, folder: str) -> None:
        path = Path(source)
        model = editing.load(path, calibration.PER_CHANNEL_OPSET)
        if calibration.needs_folding(model):
            calibration.fold(model, path.parent, Path(folder, _FOLDED))
            path = Path(folder, _FOLDED)
            model = editing.load(path)
        ranges = calibration.measure_ranges(model, path.parent, map(read_tensors, samples), threads)
        write_tensors(str(Path(folder, _RANGES)), ranges)

    def to_int8(
        self,
        source: str,
        destination: str,
        calibrated: str,
        symmetric: bool,
        weight_bits: int,
    ) -> None:
        path = Path(calibrated, _FOLDED) if Path(calibrated, _FOLDED).exists() else Path(source)
        model = editing.load(path, calibration.PER_CHANNEL_OPSET)
        ranges = read_tensors(str(Path(calibrated, _RANGES)))
        scheme = int8.Scheme(symmetric, weight_bits)
        int8.quantize(model, path.parent, ranges, scheme, Path(destination))

    def ir_to_int8(
        self, source: str, destination: str, samples: list[str], weight_bits: int
    ) -> None:
        import nncf
        import openvino as ov
        from nncf.quantization.advanced_parameters import OverflowFix

        nncf.set_log_level(logging.ERROR)
        model = ov.Core().read_model(source)
        softmaxes = sum(op.get_type_name().lower() == "softmax" for op in model.get_ops())
        attends = softmaxes > 1 or any("Attention" in op.get_type_name() for op in model.get_ops())
        quantized = nncf.quantize(
            model,
            nncf.Dataset(samples, read_tensors),
            subset_size=len(samples),
            preset=nncf.QuantizationPreset.MIXED,
            model_type=nncf.ModelType.TRANSFORMER if attends else None,
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                overflow_fix=OverflowFix.ENABLE if weight_bits < 8 else OverflowFix.DISABLE
            ),
        )
        ov.save_model(quantized, destination, compress_to_fp16=False)
