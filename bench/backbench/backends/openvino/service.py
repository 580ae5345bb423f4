"""Quantizes an OpenVINO IR with NNCF, in a worker."""

import logging
from pathlib import Path

import nncf
import openvino as ov
from nncf.quantization.advanced_parameters import OverflowFix

from backbench_runners.protocol import UnsupportedError
from backbench_runners.service import read_tensors


class NncfService:
    def quantize(self, source: Path, destination: Path, samples: list[Path], bits: int) -> None:
        """Write the model with int8 activations, and weights of 7 or 8 bits."""
        nncf.set_log_level(logging.ERROR)
        model = ov.Core().read_model(source)
        kinds = [op.get_type_name().lower() for op in model.get_ops()]
        attends = kinds.count("softmax") > 1 or any("attention" in kind for kind in kinds)
        fix = OverflowFix.ENABLE if bits < 8 else OverflowFix.DISABLE
        try:
            quantized = nncf.quantize(
                model,
                nncf.Dataset(samples, read_tensors),
                subset_size=len(samples),
                preset=nncf.QuantizationPreset.MIXED,
                model_type=nncf.ModelType.TRANSFORMER if attends else None,
                advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
            )
        except nncf.ValidationError as error:
            if "if" not in kinds or "dataset must not be empty" not in str(error):
                raise
            raise UnsupportedError(
                "an If has a branch that no calibration sample takes, so NNCF can't quantize it"
            ) from error
        ov.save_model(quantized, destination, compress_to_fp16=False)
