"""Builds a peer's model with the vendor's own library, in a process of its own.

`python -m benchmarks.optimizing.recipes PROBLEM.json NAME FILE`
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.optimizing.problem import Example, Problem

_PER_CHANNEL_OPSET = 13


@dataclass(frozen=True)
class Recipe:
    suffix: str
    build: Callable[[Problem, Path], object]
    needs_transformer: bool = False


def _preprocessed(problem: Problem) -> Path:
    """Infer the shapes and fold the constants, as ONNX Runtime asks before it quantizes."""
    import onnx.version_converter
    from onnxruntime.quantization import quant_pre_process

    if not (path := Path(problem.folder, "preprocessed.onnx")).exists():
        unfinished = path.with_stem("unfinished")
        try:
            quant_pre_process(problem.model, unfinished, auto_merge=True)
        except Exception:  # symbolic inference raises a plain one on a shape that it can't follow
            quant_pre_process(problem.model, unfinished, skip_symbolic_shape=True)
        model = onnx.load(unfinished)
        if any(not one.domain and one.version < _PER_CHANNEL_OPSET for one in model.opset_import):
            onnx.save(onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET), unfinished)
        unfinished.rename(path)
    return path


def _ort_dynamic(problem: Problem, file: Path, *, per_channel: bool) -> None:
    from onnxruntime.quantization import quantize_dynamic

    # Without VNNI, products of 8-bit weights can saturate, and the docs advise 7 bits.
    narrow = per_channel and not problem.has_vnni
    quantize_dynamic(_preprocessed(problem), file, per_channel=per_channel, reduce_range=narrow)


def _ort_dynamic_fused(problem: Problem, file: Path) -> None:
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    fused = file.with_stem("fused")
    optimize_model(problem.model, "bert", opt_level=0).save_model_to_file(str(fused))
    options = {"DefaultTensorType": TensorProto.FLOAT}
    quantize_dynamic(
        fused, file, per_channel=True, reduce_range=not problem.has_vnni, extra_options=options
    )
    fused.unlink()


def _ort_static(problem: Problem, file: Path, *, is_unsigned: bool) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    inputs = (example.inputs for example in problem.examples("calibration"))
    kind = QuantType.QUInt8 if is_unsigned else QuantType.QInt8
    quantize_static(
        _preprocessed(problem),
        file,
        SimpleNamespace(get_next=lambda: next(inputs, None)),
        # By default it would also quantize the additive mask, which ruins the attention.
        op_types_to_quantize=["MatMul", "Gemm"] if problem.is_transformer else None,
        per_channel=True,
        reduce_range=not (problem.has_vnni or is_unsigned),
        activation_type=kind,
        weight_type=kind,
    )


def _ort_blocks(problem: Problem, file: Path, *, bits: int, block: int) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    # Accuracy level 4 computes in int8, which is the fast path on a CPU.
    quantizer = MatMulNBitsQuantizer(
        problem.model, bits=bits, block_size=block, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(file))


def _openvino(convert: Callable[[Problem, Any], Any], problem: Problem, file: Path) -> None:
    import openvino as ov

    model = convert(problem, ov.Core().read_model(problem.model))
    ov.save_model(model, file, compress_to_fp16=False)


def _calibration(problem: Problem) -> dict[str, Any]:
    import nncf

    inputs = [example.inputs for example in problem.examples("calibration")]
    return {
        "calibration_dataset": nncf.Dataset(inputs),
        "subset_size": len(inputs),
        "model_type": nncf.ModelType.TRANSFORMER if problem.is_transformer else None,
    }


def _nncf_quantize(problem: Problem, model: Any) -> Any:
    import nncf

    return nncf.quantize(model, **_calibration(problem))


def _nncf_weights(mode: str, problem: Problem, model: Any) -> Any:
    import nncf

    return nncf.compress_weights(model, mode=nncf.CompressWeightsMode(mode))


def _nncf_controlled(problem: Problem, model: Any) -> Any:
    import nncf
    import openvino as ov

    def validate(compiled: Any, examples: list[Example]) -> tuple[float, list[float]]:
        request, scores = compiled.create_infer_request(), []
        for example in examples:
            outputs = request.infer(example.inputs)
            scores.append(
                problem.score(example, {name: outputs[name] for name in example.reference})
            )
        return problem.total(scores), scores

    # A reverted layer gets its original weights back while its input stays smoothed, so a
    # transformer's error grows with each one. Smoothing is off unless no layer need be reverted.
    examples, advanced = list(problem.examples("searched")), nncf.AdvancedQuantizationParameters()
    if problem.is_transformer:
        whole = Path(problem.folder, WHOLE.replace(" ", "-"), "model.xml")
        compiled = ov.compile_model(whole, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        reference = problem.total([problem.score(one, one.reference) for one in examples])
        if reference - validate(compiled, examples)[0] > problem.allowed_loss + 1e-9:
            advanced.smooth_quant_alphas = nncf.AdvancedSmoothQuantParameters(matmul=-1)
    return nncf.quantize_with_accuracy_control(
        model,
        validation_dataset=nncf.Dataset(examples, lambda one: one.inputs),
        validation_fn=validate,
        max_drop=problem.allowed_loss + 1e-9,  # a drop that equals the gate passes
        drop_type=nncf.DropType.ABSOLUTE,
        advanced_quantization_parameters=advanced,
        **_calibration(problem),
    )


def _on_openvino(convert: Callable[[Problem, Any], Any], needs_transformer: bool = False) -> Recipe:
    return Recipe(".xml", partial(_openvino, convert), needs_transformer)


FLOATS = ("ONNX Runtime fp32", "OpenVINO fp32")
WHOLE, CONTROLLED = "NNCF quantize", "NNCF quantize_with_accuracy_control"
RECIPES = {
    FLOATS[0]: Recipe(".onnx", lambda problem, file: file.symlink_to(problem.model)),
    "quantize_dynamic": Recipe(".onnx", partial(_ort_dynamic, per_channel=False)),
    "quantize_dynamic per channel": Recipe(".onnx", partial(_ort_dynamic, per_channel=True), True),
    "quantize_dynamic after fusion": Recipe(".onnx", _ort_dynamic_fused, True),
    "quantize_static S8S8": Recipe(".onnx", partial(_ort_static, is_unsigned=False)),
    "quantize_static U8U8": Recipe(".onnx", partial(_ort_static, is_unsigned=True)),
    "MatMulNBits 8 bits": Recipe(".onnx", partial(_ort_blocks, bits=8, block=32), True),
    "MatMulNBits 4 bits": Recipe(".onnx", partial(_ort_blocks, bits=4, block=32), True),
    FLOATS[1]: _on_openvino(lambda problem, model: model),
    WHOLE: _on_openvino(_nncf_quantize),
    "NNCF compress_weights int8": _on_openvino(partial(_nncf_weights, "int8_asym")),
    "NNCF compress_weights int4": _on_openvino(partial(_nncf_weights, "int4_asym"), True),
    CONTROLLED: _on_openvino(_nncf_controlled),
}


if __name__ == "__main__":
    RECIPES[sys.argv[2]].build(Problem.read(Path(sys.argv[1])), Path(sys.argv[3]))
