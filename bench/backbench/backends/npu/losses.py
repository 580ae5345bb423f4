"""How far a tensor is from its float value, by each metric that a quant_config can name."""

import math
from dataclasses import dataclass

import numpy as np

from backbench.stats.accuracy import SQNR_CAP_DB
from backbench_runners.npu.kernels import jit
from backbench_runners.npu.kernels.numbers import FLOAT, Array, flat

_LIMIT = np.float32(FLOAT.bounds.high)
_TINY = np.float32(1e-12)


@dataclass(frozen=True)
class Difference:
    """Sums over the elements, so that samples can be added up."""

    count: float = 0
    signal: float = 0
    output: float = 0
    noise: float = 0
    absolute: float = 0
    relative: float = 0
    largest: float = 0

    def __add__(self, other: "Difference") -> "Difference":
        sums = {name: value + vars(other)[name] for name, value in vars(self).items()}
        return Difference(**sums | {"largest": max(self.largest, other.largest)})

    @property
    def cosine(self) -> float:
        if not self.signal or not self.output:
            return float(not self.noise)
        product = (self.signal + self.output - self.noise) / 2
        return min(max(product / math.sqrt(self.signal) / math.sqrt(self.output), -1.0), 1.0)

    @property
    def sqnr_db(self) -> float:
        if not self.noise or not self.signal:
            return -SQNR_CAP_DB if self.noise else SQNR_CAP_DB
        return min(max(10 * math.log10(self.signal / self.noise), -SQNR_CAP_DB), SQNR_CAP_DB)

    def loss(self, metric: str) -> float:
        """Give the difference by one of a config's metrics, signed so that lower is better."""
        count = self.count or 1
        return {
            "cosine-similarity": 1 - self.cosine,
            "mse": self.noise / count,
            "mae": self.absolute / count,
            "mre": self.relative / count,
            "sqnr": -self.sqnr_db,
            "chebyshev": self.largest,
        }[metric]


def compare(output: Array, reference: Array) -> Difference:
    """Compare two tensors. A wrong shape counts as zeros, and NaN or infinity as an extreme."""
    if output.shape != reference.shape:
        output = np.zeros_like(reference)
    got, want = (flat(array.astype(np.float32, copy=False)) for array in (output, reference))
    parts = jit.spread(_compare_loop, got.size, got.size, got, want)
    return sum((Difference(*part) for part in parts), Difference())


@jit.approximate_loop
def _compare_loop(first: int, last: int, got: Array, want: Array) -> tuple[float, ...]:
    got, want = got[first:last], want[first:last]
    signal = output = noise = absolute = relative = 0.0
    largest = 0  # as bits, which order as the magnitudes do, and whose maximum vectorizes
    for i in range(got.size):
        x = np.float64(min(want[i], _LIMIT) if want[i] > -_LIMIT else -_LIMIT)
        y = np.float64(min(got[i], _LIMIT) if got[i] > -_LIMIT else -_LIMIT)
        gap = np.float64(abs(x - y))
        signal, output, noise = signal + x * x, output + y * y, noise + gap * gap
        absolute, relative = absolute + gap, relative + (gap / abs(x) if abs(x) > _TINY else 0.0)
        largest = max(largest, int(np.float64(gap).view(np.int64)))
    peak = np.int64(largest).view(np.float64)
    return float(got.size), signal, output, noise, absolute, relative, peak
