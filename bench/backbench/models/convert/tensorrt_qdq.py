"""Quantizes a calibrated graph to int8 or fp8, with the quantizers where TensorRT needs them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from backbench.models.convert import tensorrt_placement
from backbench.models.convert.int8 import Quantizer
from backbench.models.convert.int8_layers import Layer, layers
from backbench.models.convert.int8_statistics import Range
from backbench_runners.protocol import UnsupportedError

OPSET = 19
"""The first in which a quantizer may have an fp16 scale, or give fp8."""
_TYPES = {"int8": (TensorProto.INT8, 127), "fp8": (TensorProto.FLOAT8E4M3FN, 448)}


@dataclass(kw_only=True)
class TensorRtQuantizer(Quantizer):
    """Its scales are exact in fp16, to which the rest of the graph is converted afterwards."""

    precision: str

    def __post_init__(self) -> None:
        element, self._largest = _TYPES[self.precision]
        self._dtype = helper.tensor_dtype_to_np_dtype(element)
        if self.precision == "fp8":  # its exponent copes with outliers
            self.settings = replace(self.settings, smoothing="off")
            found = layers(self.graph)
            lacking = [one for one in found if not tensorrt_placement.has_fp8_kernel(one)]
            if len(lacking) == len(found):
                raise UnsupportedError(
                    "TensorRT's fp8 convolutions need over 16 channels in each group and a filter "
                    "of up to 32 values, and the model has no such layer"
                )
            self.float_layers = {*self.float_layers, *(one.node.output[0] for one in lacking)}
        self._places: dict[str, list[int]] = {}
        self._shared: set[str] = set()
        for site in filter(self._is_wanted, tensorrt_placement.sites(self.graph)):
            self._shared.update(site.tensors)
            for node, at in site.inputs:
                self._places.setdefault(node.output[0], []).append(at)
        super().__post_init__()

    def _is_wanted(self, site: tensorrt_placement.Site) -> bool:
        if site.kind == "attention" and self.settings.float_attention:
            return False
        own = {node.output[0] for node, _ in site.inputs}
        is_kept = not (site.beside | own).isdisjoint(self.float_layers)
        return not is_kept and site.has_kernel(self.precision, self.statistics.shapes)

    def _smooth(self, quantized: list[Layer]) -> None:
        """A tensor that a site reads too must keep its values."""
        super()._smooth([layer for layer in quantized if layer.node.input[0] not in self._shared])

    def _fixed_tensors(self) -> set[str]:
        return self._shared

    def _inputs_to_quantize(self, node: onnx.NodeProto) -> list[int]:
        return self._places.get(node.output[0], [])

    def _activation_parameters(self, bounds: Range) -> tuple[Any, Any]:
        return self._scales(np.abs(bounds).max())[()], np.zeros((), self._dtype)

    def _quantize_weight(
        self, values: NDArray[np.float32], axis: int, least_scale: NDArray[Any] | float
    ) -> tuple[NDArray[Any], NDArray[np.float32]]:
        others = tuple(index for index in range(values.ndim) if index != axis)
        scales = self._scales(np.abs(values).max(others))
        steps = (values / np.expand_dims(scales, others)).clip(-self._largest, self._largest)
        return (np.rint(steps) if self.precision == "int8" else steps).astype(self._dtype), scales

    def _scales(self, peaks: NDArray[Any]) -> NDArray[np.float32]:
        """Round each scale up to an fp16 number, so that the peak still fits."""
        limits = np.finfo(np.float16)
        exact = np.where(peaks > 0, peaks / self._largest, 1).clip(None, float(limits.max))
        rounded = exact.astype(np.float16)
        above = np.where(rounded < exact, np.nextafter(rounded, limits.max), rounded)
        return np.asarray(above, np.float32)

    def _store(self, name: str, values: Any) -> str:
        """Keep floats within the graph, where the conversion to fp16 will find them."""
        if np.asarray(values).dtype != np.float32:
            return super()._store(name, values)
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name
