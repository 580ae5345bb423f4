"""Quantizes an ONNX model or an IR with NNCF, in a worker. The result is an IR."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import nncf
import openvino as ov
from nncf.quantization.advanced_parameters import GroupSizeFallbackMode, OverflowFix

from backbench.backends.openvino import float_layers
from backbench.backends.openvino.conversions import Compression, Quantization
from backbench.backends.openvino.smoothing import smooth
from backbench_runners.openvino.decoder_graph import shape_dummies
from backbench_runners.openvino.outputs import read_model
from backbench_runners.protocol import Tensors, UnsupportedError
from backbench_runners.service import read_tensors


class NncfService:
    def __init__(self) -> None:
        logging.getLogger("nncf").setLevel(logging.ERROR)

    def quantize(
        self, source: Path, destination: Path, samples: list[Path], how: Quantization
    ) -> None:
        """Write the model with int8 activations, and weights of 7 or 8 bits."""
        model, kept = _read(source, how.float_layers)
        kinds = [op.get_type_name().lower() for op in model.get_ops()]
        attends = kinds.count("softmax") > 1 or any("attention" in kind for kind in kinds)
        fix = OverflowFix.ENABLE if how.bits < 8 else OverflowFix.DISABLE
        try:
            quantized = nncf.quantize(
                model,
                nncf.Dataset(samples, partial(_inputs, model)),
                subset_size=len(samples),
                preset=nncf.QuantizationPreset(how.preset),
                model_type=nncf.ModelType.TRANSFORMER if attends else None,
                ignored_scope=nncf.IgnoredScope(names=kept) if kept else None,
                advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
            )
        except nncf.ValidationError as error:
            if "if" not in kinds or "dataset must not be empty" not in str(error):
                raise
            raise UnsupportedError(
                "an If has a branch that no calibration sample takes, so NNCF can't quantize it"
            ) from error
        _write(quantized, destination, kept)

    def compress(
        self, source: Path, destination: Path, samples: list[Path], how: Compression
    ) -> None:
        """Write the model with integer weights. Only smoothing reads the samples."""
        model, kept = _read(source, how.float_layers, how.has_float_tables)
        if how.smoothing:
            smooth(model, map(partial(_inputs, model), samples), how.smoothing, kept)
        _write(_compressed(model, how, kept), destination, kept)


def _compressed(model: Any, how: Compression, kept: list[str]) -> Any:
    # NNCF leaves an If's branches as they are, and a merged decoder has all its weights there.
    for op in (op for op in model.get_ops() if op.get_type_name() == "If"):
        for index in (0, 1):
            branch = op.get_function(index).clone()  # the two share their constants
            tables = float_layers.tables(branch) if how.has_float_tables else []
            op.set_function(index, _compressed(branch, how, _set_apart(branch, tables)))
    symmetry = "sym" if how.is_symmetric else "asym"
    # A layer whose width the group doesn't divide gets a smaller group, or else 8 bits.
    adjusting = nncf.AdvancedCompressionParameters(
        group_size_fallback_mode=GroupSizeFallbackMode.ADJUST
    )
    return nncf.compress_weights(
        model,
        mode=nncf.CompressWeightsMode(f"int{how.bits}_{symmetry}"),
        group_size=how.group_size,
        ignored_scope=nncf.IgnoredScope(names=kept) if kept else None,
        advanced_parameters=adjusting if how.group_size else None,
    )


def _read(path: Path, layers: Sequence[str], with_tables: bool = False) -> tuple[Any, list[str]]:
    """Return a model, and the names of the operations that are to stay in float."""
    model = read_model(ov.Core(), str(path))
    shape_dummies(model)
    kept = float_layers.find(model, layers, is_onnx=path.suffix.casefold() != ".xml")
    kept += float_layers.tables(model) if with_tables else []
    return model, _set_apart(model, kept)


def _set_apart(model: Any, kept: list[Any]) -> list[str]:
    """Give the operations that stay in float weights and names of their own. Return the names."""
    float_layers.separate_weights(kept)
    float_layers.name_uniquely(model)
    return sorted({op.get_friendly_name() for op in kept})


def _write(model: Any, path: Path, kept: Sequence[str]) -> None:
    float_layers.require_float(model, kept)
    ov.save_model(model, path, compress_to_fp16=False)


def _inputs(model: Any, sample: Path) -> Tensors:
    """Read a sample, without any input that OpenVINO has dropped from the model."""
    names = {name for port in model.inputs for name in port.get_names()}
    inputs = {name: values for name, values in read_tensors(sample).items() if name in names}
    if model.get_variables() and {"input_ids", "attention_mask"} <= inputs.keys():
        # NNCF resets the state for each sample, so a decoder's step has no past tokens there.
        inputs["attention_mask"] = inputs["attention_mask"][:, -inputs["input_ids"].shape[1] :]
    return inputs
