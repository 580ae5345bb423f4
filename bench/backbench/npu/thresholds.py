"""Chooses an activation's threshold from a histogram of its magnitudes."""

from dataclasses import dataclass

import numpy as np

from backbench_runners.npu.kernels.numbers import Array

DROPPED_BITS = 13
"""A bin is a float32's leading bits. So it is 0.1% wide at any scale, and one pass fills it."""
_LEVELS = 128


@dataclass(frozen=True)
class Histogram:
    bins: Array
    counts: Array
    """Of the bins that are not empty."""

    def cumulative(self) -> tuple[Array, Array]:
        """Each bin's two edges, and the count below each edge."""
        bits = np.stack([self.bins, self.bins + 1], axis=1).astype(np.uint32) << DROPPED_BITS
        edges = bits.reshape(-1).view(np.float32).clip(max=np.finfo(np.float32).max)
        totals = np.cumsum(self.counts)
        return edges.astype(np.float64), np.stack([totals - self.counts, totals], 1).reshape(-1)


def percentile(histogram: Histogram, share: float) -> float:
    """Where that is zero, as in a sparse tensor, it is infinite: nothing is clipped."""
    edges, below = histogram.cumulative()
    index = np.searchsorted(below, share * below[-1]) | 1
    return float(edges[index]) if histogram.bins[index // 2] else np.inf


def least_divergent(histogram: Histogram, peak: float, bins: int) -> float:
    """The clipping point at which 128 levels keep the distribution best, by KL divergence."""
    edges, below = histogram.cumulative()
    grid = np.linspace(0, peak, bins + 1)
    totals = np.interp(grid, edges, below)
    totals[-1] = below[-1]
    counts = np.diff(totals)
    counts[0] = counts[
        1
    ]  # zeros are exact on any scale, and after a ReLU they would drown the rest
    if not counts.any():
        return peak
    mass = counts / counts.sum()
    below_mass, used, entropy = (
        np.concatenate([[0], np.cumsum(terms)]) for terms in (mass, mass > 0, _x_log(mass, mass))
    )
    ends = np.arange(_LEVELS, bins + 1, max(1, bins // 4096))
    cuts = ends[:, None] * np.arange(_LEVELS + 1) // _LEVELS
    level_mass, level_bins = np.diff(below_mass[cuts]), np.diff(used[cuts])
    kept, last = below_mass[ends], mass[ends - 1]
    clipped = (1 - kept).clip(0)
    # P has the clipped mass in its last bin. Q spreads each level over its bins that are in use.
    level_bins[:, -1] += (last == 0) & (clipped > 0)
    q = level_mass / level_bins.clip(1) / kept.clip(1e-300)[:, None]
    p_log_p = entropy[ends - 1] + _x_log(last + clipped, last + clipped)
    p_log_q = _x_log(level_mass, q).sum(axis=1) + _x_log(clipped, q[:, -1])
    # With next to nothing left, P and Q are both one spike, and alike.
    divergence = np.where(kept >= 0.5, p_log_p - p_log_q, np.inf)
    return float(grid[ends[np.argmin(divergence)]])


def _x_log(x: Array, y: Array) -> Array:
    return np.asarray(x * np.log(y.clip(1e-12)))
