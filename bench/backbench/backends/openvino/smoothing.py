"""Scales the outlying channels of a product's activations into its weights (SmoothQuant).

Activations that are quantized in groups share their group's scale, so one outlying channel costs
the others their precision. With the channels evened out, a larger and faster group is as accurate.
"""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from numpy.typing import NDArray

from backbench.backends.openvino.float_layers import float_constant
from backbench.grouping import group_by
from backbench.models import smoothquant
from backbench_runners.protocol import Tensors

_LEAST_PEAK = 1e-3  # of a channel, as a share of the largest
_Vector = NDArray[np.float32]


def smooth(model: Any, samples: Iterable[Tensors], strength: float, kept: Collection[str]) -> None:
    """Change a model in place, but not what it computes. The operations `kept` are left alone.

    A `strength` of 1 makes all channels' activations peak alike, and one of 0 their weights.
    """
    products = [
        op for op in model.get_ordered_ops() if _is_plain(op) and op.get_friendly_name() not in kept
    ]
    # Products that read the same tensor share one multiplication.
    groups = list(group_by(products, _activations).values())
    peaks = _activation_peaks(model, [group[0] for group in groups], samples) if groups else []
    for group, activation_peaks in zip(groups, peaks, strict=True):
        weight_peaks = np.max([np.abs(_rows(product)).max(axis=1) for product in group], axis=0)
        if not all(0 < peak.max() < np.inf for peak in (activation_peaks, weight_peaks)):
            continue
        scales = smoothquant.divisors(activation_peaks, weight_peaks, strength, _LEAST_PEAK)
        scaled = ops.multiply(group[0].input_value(0), ops.constant(1 / scales))
        for product in group:
            rows = _rows(product) * scales[:, None]
            weights = np.ascontiguousarray(rows.T if _is_transposed(product) else rows)
            product.input(0).replace_source_output(scaled.output(0))
            product.input(1).replace_source_output(ops.constant(weights).output(0))


def _activation_peaks(model: Any, products: list[Any], samples: Iterable[Tensors]) -> list[_Vector]:
    """Run the samples, and give each product's largest activation in each channel."""
    watched = model.clone()
    copies = {op.get_friendly_name(): op for op in watched.get_ops()}
    peaks, first = [], len(watched.outputs)
    for product in products:
        channels = product.get_input_shape(1)[int(_is_transposed(product))]
        activations = copies[product.get_friendly_name()].input_value(0)
        rows = ops.reshape(ops.absolute(activations), np.array([-1, channels]), False)
        watched.add_results([ops.result(ops.reduce_max(rows, np.array([0])))])
        peaks.append(np.zeros(channels, np.float32))
    compiled = ov.Core().compile_model(watched, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = compiled.create_infer_request()
    for sample in samples:
        request.reset_state()
        outputs = request.infer(sample, share_outputs=True)
        for index, peak in enumerate(peaks, first):
            np.fmax(peak, outputs[index], out=peak)
    return peaks


def _is_plain(op: Any) -> bool:
    """Say whether an operation multiplies fp32 activations with one stored matrix."""
    if op.get_type_name() != "MatMul" or op.get_attributes()["transpose_a"]:
        return False
    stored = float_constant(op.input_value(1))
    is_fp32 = op.get_input_element_type(0) == ov.Type.f32
    return bool(stored and is_fp32 and len(stored.get_output_shape(0)) == 2)


def _activations(product: Any) -> tuple[str, int]:
    port = product.input_value(0)
    return port.get_node().get_friendly_name(), port.get_index()


def _is_transposed(product: Any) -> bool:
    return bool(product.get_attributes()["transpose_b"])


def _rows(product: Any) -> _Vector:
    """Give a product's weights with a row for each channel of its activations."""
    weights: _Vector = float_constant(product.input_value(1)).get_data(dtype=np.float32)
    return weights.T if _is_transposed(product) else weights
