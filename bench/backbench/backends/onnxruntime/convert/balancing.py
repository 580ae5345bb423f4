"""Dynamic int8 that evens out each activation before it is rounded.

ONNX's dynamic quantization gives a whole tensor one range, which a few large values of a
transformer set. Three steps shrink them, and the weights or the result undo each one exactly:

1. Smoothing divides each channel by a calibrated factor (SmoothQuant, Xiao et al., 2022).
2. Rotation multiplies each block of channels by a Hadamard matrix, which spreads a large value
   over its block (as in QuaRot, Ashkboos et al., 2024).
3. Each row, such as a token's, is divided by its own peak.

The nodes are standard ones, in the pattern that ONNX Runtime fuses into one integer kernel.
"""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from backbench.backends.onnxruntime.convert.rewriting import Floats, Product, Rewriter
from backbench.grouping import group_by
from backbench.models import smoothquant
from backbench.models.convert import editing
from backbench_runners.protocol import Tensors, UnsupportedError

OPSET = 14  # from which Reshape can keep an empty axis
_MOST = 127
_LEAST_SIZE = 1e-3  # of a channel, as a share of the largest
_LEAST_PEAK = np.float32(1e-20)


def channel_sizes(
    rewriter: Rewriter, folder: Path, samples: Iterable[Tensors], threads: int
) -> dict[str, Floats]:
    """Measure how large each channel of the products' operands is. The model is consumed."""
    import onnxruntime as ort

    graph = rewriter.model.graph
    outermost = {name for node in graph.node for name in node.output}
    outermost |= {value.name for value in graph.input}
    names = sorted({product.operand for product in rewriter.products()} & outermost)
    if not names:
        return {}
    for name in sorted(set(names) - {value.name for value in graph.output}):
        graph.output.add(name=name)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = editing.open_session(rewriter.model, folder, options)
    peaks: dict[str, list[Floats]] = {name: [] for name in names}
    squares: dict[str, list[Floats]] = {name: [] for name in names}
    for sample in samples:
        for name, values in zip(names, session.run(names, sample), strict=True):
            if not np.isfinite(values).all():
                raise ValueError(f"calibration gave NaN or infinity in {name!r}; check the inputs")
            if values.size:
                rows = values.reshape(-1, values.shape[-1])
                peaks[name].append(np.abs(rows).max(axis=0))
                squares[name].append(np.square(rows, dtype=np.float64).mean(axis=0))
    return {n: _size(np.max(peaks[n], 0), np.mean(squares[n], 0)) for n in names if peaks[n]}


def _size(peak: Floats, mean_square: Floats) -> Floats:
    """A channel's peak sets the range, and its RMS how much rounding the other side costs."""
    return np.asarray(np.sqrt(peak * np.sqrt(mean_square)), np.float32)


def quantize_columns(values: Floats, saturates: bool) -> tuple[NDArray[np.int8], Floats]:
    """Round a matrix to int8, with a scale for each column.

    Without VNNI, the kernel adds the products of rows 0 and 1, of 2 and 3, and so on, in 16 bits.
    That is exact as long as the sum of each such pair of weights is within 128, which leaves
    them up to one bit more than the usual limit of 64 on every weight.
    """
    peaks = np.abs(values).max(axis=0)
    if saturates and len(values) > 1:
        peaks = np.maximum(peaks, np.abs(values[:-1:2] + values[1::2]).max(axis=0))
    scales = (peaks / _MOST).astype(np.float32)
    scales[scales < np.finfo(np.float32).tiny] = 1
    return np.rint(values / scales).astype(np.int8), scales


def hadamard(size: int) -> Floats:
    """Make the symmetric orthogonal matrix of a size that is a power of two."""
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return np.asarray(matrix / np.sqrt(size), np.float32)


class Balancer:
    def __init__(
        self,
        rewriter: Rewriter,
        *,
        sizes: Mapping[str, Floats],
        rotation: int,
        per_row: bool,
        saturates: bool,
    ) -> None:
        """Smooth the operands that are in `sizes`. `rotation` is a block's size, or 0."""
        self._rewriter, self._sizes = rewriter, sizes
        self._rotation, self._per_row, self._saturates = rotation, per_row, saturates
        self._divisors: dict[str, Floats] = {}

    def apply(self, float_layers: Collection[str]) -> None:
        if not (products := self._rewriter.products(float_layers)):
            raise UnsupportedError("the model has no matrix weights to quantize")
        for operand, fed in group_by(products, lambda product: product.operand).items():
            if operand in self._sizes:
                self._choose_divisors(operand, fed)
        self._rewriter.replace_products(self._write, float_layers)

    def _choose_divisors(self, operand: str, fed: list[Product]) -> None:
        matrices = (self._rewriter.read(product.matrix) for product in fed)
        rows = np.max([_size(np.abs(m).max(1), np.square(m).mean(1)) for m in matrices], axis=0)
        if rows.any() and (channels := self._sizes[operand]).any():
            self._divisors[operand] = smoothquant.halfway_divisors(channels, rows, _LEAST_SIZE)

    def _write(self, product: Product) -> None:
        rewriter, result, name = self._rewriter, product.result, product.node.name
        values, operand = rewriter.read(product.matrix), product.operand
        stem = f"{product.matrix.label}/int8"
        if (divisors := self._divisors.get(operand)) is not None:
            factors = rewriter.store(f"{operand}/smoothing", 1 / divisors)
            operand = rewriter.emit("Mul", [operand, factors], f"{operand}/smoothed")
            values, stem = values * divisors[:, None], f"{name}/weights"
        if self._rotation and len(values) % self._rotation == 0:
            operand, blocks = self._rotated(operand), (-1, self._rotation, values.shape[1])
            values = (hadamard(self._rotation) @ values.reshape(blocks)).reshape(values.shape)
        peaks = self._row_peaks(operand) if self._per_row else None
        if peaks:
            operand = rewriter.emit("Div", [operand, peaks], f"{operand}/normalized")
        if not rewriter.has(stem):
            integers, scales = quantize_columns(values, self._saturates)
            rewriter.store(stem, integers)
            rewriter.store(f"{stem}/scales", scales)

        quantized, step, zero = rewriter.quantized(operand)
        no_offset = rewriter.store("weights/zero", np.int8(0))
        inputs = [quantized, stem, zero, no_offset]
        sums = rewriter.emit("MatMulInteger", inputs, f"{result}/sums", f"{name}_quant")
        widened = rewriter.emit("Cast", [sums], f"{result}/widened", to=TensorProto.FLOAT)
        steps = rewriter.emit("Mul", [step, f"{stem}/scales"], f"{result}/steps")
        scaled = rewriter.emit("Mul", [widened, steps], f"{result}/rows" if peaks else result, name)
        if peaks:
            rewriter.emit("Mul", [scaled, peaks], result, f"{name}/restored")

    def _rotated(self, operand: str) -> str:
        rewriter, size = self._rewriter, self._rotation
        flat = rewriter.store("rotation/shape", np.array([-1, size], np.int64))
        matrix = rewriter.store("rotation/matrix", hadamard(size))
        blocks = rewriter.emit("Reshape", [operand, flat], f"{operand}/blocks")
        rotated = rewriter.emit("MatMul", [blocks, matrix], f"{operand}/rotated_blocks")
        shape = rewriter.emit("Shape", [operand], f"{operand}/shape_before")
        return rewriter.emit("Reshape", [rotated, shape], f"{operand}/rotated", allowzero=1)

    def _row_peaks(self, operand: str) -> str:
        rewriter, peaks = self._rewriter, f"{operand}/peaks"
        sizes = rewriter.emit("Abs", [operand], f"{operand}/sizes")
        if editing.opset(rewriter.model) >= 18:
            last = rewriter.store("peaks/axes", np.array([-1], np.int64))
            rewriter.emit("ReduceMax", [sizes, last], peaks)
        else:
            rewriter.emit("ReduceMax", [sizes], peaks, axes=[-1])
        least = rewriter.store("peaks/least", _LEAST_PEAK)  # a row of zeros has no peak
        return rewriter.emit("Max", [peaks, least], f"{operand}/divisors")
