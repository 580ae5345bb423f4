"""The request that the Core ML converting worker answers. It works on any OS but Windows."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

from backbench_runners.coreml.description import ONNX_TENSORS  # isort: skip - imports it lightly

import coremltools as ct

from backbench.models.convert.coreml import lowering, simplify
from backbench_runners.protocol import Shapes

_TARGET = ct.target.iOS17  # macOS 14, from which a model's placement can be read
_WEIGHTED_OPS = ("conv", "conv_transpose", "linear", "matmul", "gather")


class CoreMlService:
    def convert(self, source: str, destination: str, shapes: Shapes, precision: str) -> None:
        logging.getLogger("coremltools").setLevel(logging.ERROR)
        compute = ct.precision.FLOAT32 if precision == "fp32" else ct.precision.FLOAT16
        # coremltools writes the weights to temporary folders, and /tmp may be small or in memory.
        with tempfile.TemporaryDirectory(dir=Path(destination).parent) as scratch:
            tempfile.tempdir = scratch
            try:
                model, tensors = simplify.for_shapes(Path(source), shapes, Path(scratch))
                package = ct.convert(
                    lowering.to_mil(model, Path(scratch), _TARGET, compute),
                    convert_to="mlprogram",
                    minimum_deployment_target=_TARGET,
                    compute_precision=compute,
                    skip_model_load=True,
                )
                if precision == "int8-weights":
                    package = _with_int8_weights(package)
                package.user_defined_metadata[ONNX_TENSORS] = json.dumps(tensors)
                package.save(destination)
            finally:
                tempfile.tempdir = None


def _with_int8_weights(package: Any) -> Any:
    from coremltools.optimize import coreml

    scheme = coreml.OpLinearQuantizerConfig(mode="linear_symmetric", granularity="per_channel")
    config = coreml.OptimizationConfig(op_type_configs=dict.fromkeys(_WEIGHTED_OPS, scheme))
    return coreml.linear_quantize_weights(package, config)
