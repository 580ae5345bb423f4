"""Checks how often the 95% interval of `task_drop` holds the true drop.

Counts of samples are enumerated exactly. The other metrics are simulated with a fixed seed.
"""

import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from backbench.stats import task_drops
from backbench.stats.task_drops import Drop
from benchmarks.common import Finding

TARGET = 0.94
SIZES = 20, 32, 50, 100, 200, 500, 2000
DISCORDANCES = tuple(np.geomspace(0.001, 0.3, 60).tolist())
_SHARES_LOST = 0.0, 0.1, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 1.0
"""Of the samples that only one side gets right, the share that the case gets wrong."""
_NEGLIGIBLE = 1e-7  # a less likely outcome is counted as a miss

_Values = NDArray[np.float64]
_Draw = np.random.Generator
Cells = dict[str, float]
"""The coverage in each cell of a grid, by the cell's description."""

_SHAPES: dict[str, tuple[Callable[[_Draw, int], _Values], float]] = {
    "normal": (lambda draw, n: draw.normal(4, 1, n), 4),
    "exponential": (lambda draw, n: draw.exponential(1, n), 1),
    "gamma 0.2": (lambda draw, n: draw.gamma(0.2, 1, n), 0.2),
    "log-normal 1": (lambda draw, n: draw.lognormal(0, 1, n), math.exp(0.5)),
    "log-normal 1.5": (lambda draw, n: draw.lognormal(0, 1.5, n), math.exp(1.125)),
    "t with 3 degrees": (lambda draw, n: draw.standard_t(3, n), 0),
    "5% worse by 10 sigma": (lambda draw, n: draw.normal(4, 1, n) + 10 * _some(draw, n, 0.05), 4.5),
}
"""Distributions of the difference in one sample, with their means."""
_POSITIVE = "exponential", "gamma 0.2", "log-normal 1", "log-normal 1.5"
_LAYOUTS = "even", "3 dimensions", "5 clusters", "clusters of 10", "repeats", "uneven errors"


def check(folder: Path) -> Iterator[Finding]:
    grids: dict[str, Callable[[], Cells]] = {
        "accuracy": accuracy,
        "agreement": agreement,
        "neighbour_overlap": neighbour_overlap,
        "ssim": similarity,
        "perplexity": perplexity,
        "the user's metric": mean_score,
    }
    for metric, grid in grids.items():
        cells = grid()
        target = f"the interval of {metric} covers at least {TARGET:.0%}"
        yield Finding(target, _summary(cells), min(cells.values()) >= TARGET)
    yield Finding("a continuous score with rare, large losses", _summary(rare_losses()), None)


def _summary(cells: Cells) -> str:
    worst, mean = min(cells, key=cells.__getitem__), statistics.fmean(cells.values())
    return f"least {cells[worst]:.1%} ({worst}), mean {mean:.1%} of {len(cells)} cells"


def accuracy(sizes: Iterable[int] = SIZES, discordances: Sequence[float] = DISCORDANCES) -> Cells:
    def score(n: int, lost: int, gained: int) -> Drop:
        return task_drops.of_accuracy(np.arange(n) >= lost, np.arange(n) < n - gained)

    return _enumerated(score, sizes, discordances, _SHARES_LOST)


def agreement(sizes: Iterable[int] = SIZES, discordances: Sequence[float] = DISCORDANCES) -> Cells:
    def score(n: int, lost: int, gained: int) -> Drop:
        return task_drops.of_agreement(np.arange(n) >= lost)

    return _enumerated(score, sizes, discordances, [1.0])


def _enumerated(
    score: Callable[[int, int, int], Drop],
    sizes: Iterable[int],
    discordances: Sequence[float],
    shares_lost: Sequence[float],
) -> Cells:
    cells, score = {}, functools.cache(score)
    for n, discordance, share in itertools.product(sizes, discordances, shares_lost):
        differing = np.flatnonzero(binom.pmf(np.arange(n + 1), n, discordance) > _NEGLIGIBLE)
        lost, total = np.meshgrid(np.arange(differing[-1] + 1), differing)
        chances = binom.pmf(total, n, discordance) * binom.pmf(lost, total, share)
        likely, truth = chances > _NEGLIGIBLE, discordance * (2 * share - 1)
        outcomes = zip(lost[likely].tolist(), (total - lost)[likely].tolist(), strict=True)
        held = [_holds(score(n, *outcome), truth) for outcome in outcomes]
        name = f"{n} samples, {discordance:.2%} differ, {share:.0%} of them for the worse"
        cells[name] = float(chances[likely] @ held)
    return cells


def similarity(sizes: Iterable[int] = SIZES, trials: int = 4000) -> Cells:
    cells, draw = {}, np.random.default_rng(0)
    for n, name in itertools.product(sizes, _POSITIVE):
        shape, mean = _SHAPES[name]
        drops = (task_drops.of_similarity(1 - 1e-4 * shape(draw, n)) for _ in range(trials))
        cells[f"{n} samples, {name}"] = _coverage(drops, 1e-4 * mean)
    return cells


def mean_score(sizes: Iterable[int] = SIZES, trials: int = 4000) -> Cells:
    cells, draw = {}, np.random.default_rng(0)

    def continuous(n: int, name: str, centre: float) -> Drop:
        reference = draw.normal(size=n)
        return task_drops.of_mean_score(reference - _SHAPES[name][0](draw, n) + centre, reference)

    def mostly_equal(n: int, discordance: float, is_graded: bool) -> Drop:
        reference = draw.integers(1, 6, n) if is_graded else draw.beta(5, 1, n)
        changed = 1 if is_graded else reference * draw.random(n)
        scores = np.where(_some(draw, n, discordance), changed, reference)
        return task_drops.of_mean_score(scores, reference)

    for n in sizes:
        for name, (_, mean) in _SHAPES.items():
            drops = (continuous(n, name, mean / 2) for _ in range(trials))
            cells[f"{n} samples, {name}"] = _coverage(drops, mean / 2)
        for share, is_graded in itertools.product((0.001, 0.01, 0.05, 0.3, 0.6), (True, False)):
            drops = (mostly_equal(n, share, is_graded) for _ in range(trials))
            kind, loss = ("grades", 2) if is_graded else ("shares", 5 / 12)
            cells[f"{n} samples, {share:.1%} of the {kind} fall"] = _coverage(drops, share * loss)
    return cells


def rare_losses(sizes: Iterable[int] = SIZES, trials: int = 4000) -> Cells:
    """Show the limit of the method: no sample hints at a loss that it doesn't have."""
    draw = np.random.default_rng(0)

    def trial(n: int) -> Drop:
        losses = draw.normal(size=n) + 100 * _some(draw, n, 0.01)
        return task_drops.of_mean_score(-losses, np.zeros(n))

    return {
        f"{n} samples, 1% worse by 100 sigma": _coverage((trial(n) for _ in range(trials)), 1)
        for n in sizes
    }


def perplexity(sizes: Iterable[int] = SIZES, trials: int = 4000) -> Cells:
    cells, draw = {}, np.random.default_rng(0)

    def trial(n: int, name: str, token_noise: float) -> Drop:
        tokens = np.ceil(draw.lognormal(3, 1, n)).clip(max=512)
        reference = tokens * draw.gamma(9, 0.4, n)
        rises = 0.01 * _SHAPES[name][0](draw, n) * tokens
        rises += token_noise * np.sqrt(tokens) * draw.normal(size=n)
        return task_drops.of_perplexity(reference + rises, reference, tokens)

    for n, name, token_noise in itertools.product(sizes, _SHAPES, (0.01, 0.3)):
        drops = (trial(n, name, token_noise) for _ in range(trials))
        cell = f"{n} texts, {name}, noise of {token_noise} in each token"
        cells[cell] = _coverage(drops, math.expm1(0.01 * _SHAPES[name][1]))
    return cells


def neighbour_overlap(
    sizes: Iterable[int] = SIZES, trials: int = 1000, errors: Sequence[float] = (0.002, 0.03, 0.3)
) -> Cells:
    """The truth is the mean over all trials, since the overlap depends on the number of samples."""
    cells, draw = {}, np.random.default_rng(0)

    def trial(n: int, layout: str, error: float) -> Drop:
        vectors = draw.normal(size=(n, 3 if layout == "3 dimensions" else 16))
        noise = error * draw.normal(size=vectors.shape)
        if "clusters" in layout:
            centres = draw.normal(size=(5 if layout == "5 clusters" else n // 10, 16))
            vectors = 0.3 * vectors + draw.choice(centres, n)
        elif layout == "repeats":
            chosen = draw.integers(n // 2, size=n)
            vectors, noise = vectors[chosen], noise[chosen]
        elif layout == "uneven errors":
            noise *= draw.lognormal(0, 1, (n, 1))
        found = task_drops.of_neighbour_overlap(vectors + noise, vectors)
        assert found
        return found

    for n, layout, error in itertools.product(sizes, _LAYOUTS, errors):
        drops = [trial(n, layout, error) for _ in range(min(trials, trials * 200 // n))]
        truth = statistics.fmean(found.drop for found in drops)
        cells[f"{n} samples, {layout}, errors of {error}"] = _coverage(drops, truth)
    return cells


def _some(draw: _Draw, n: int, share: float) -> NDArray[np.bool_]:
    return draw.random(n) < share


def _holds(found: Drop, truth: float) -> bool:
    return found.lo is not None and found.hi is not None and found.lo <= truth <= found.hi


def _coverage(drops: Iterable[Drop], truth: float) -> float:
    return statistics.fmean(_holds(found, truth) for found in drops)
