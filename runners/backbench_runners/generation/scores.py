"""Reduces the logits of a given text to the few numbers that judge a precision."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench_runners.protocol import Tensors

TOKEN_NLL, TOP_IDS = "token_nll", "top_ids"
MOST_KEPT_STEPS = 4
_ROWS_AT_ONCE = 16  # in float64, 16 rows of a vocabulary of 150,000 take 19 MB


class Scores:
    """Collects the steps of one text. Whole logits are kept for a few, the last among them."""

    def __init__(self, steps: int) -> None:
        self._kept = set(np.linspace(steps - 1, 0, MOST_KEPT_STEPS).round().astype(int).tolist())
        self._nll: list[NDArray[Any]] = []
        self._top: list[NDArray[Any]] = []
        self._logits: list[NDArray[Any]] = []

    def add(self, step: int, logits: NDArray[Any], following: list[int]) -> None:
        """Take a step's logits. `following` has the token after each of the step's own."""
        rows = logits.reshape(-1, logits.shape[-1])
        targets = np.array(following)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            self._top.append(rows[some].argmax(axis=1))
            self._nll.append(_negative_log_likelihood(rows[some], targets[some]))
        if step in self._kept:
            self._logits.append(_centred(rows[-1]))

    def outputs(self) -> Tensors:
        return {
            TOKEN_NLL: np.concatenate(self._nll)[None],
            TOP_IDS: np.concatenate(self._top).astype(np.int64)[None],
            "logits": np.stack(self._logits)[None],
        }


def _centred(logits: NDArray[Any]) -> NDArray[np.float32]:
    """Take out the mean. It changes no probability, and GPT-2's would swamp a cosine."""
    row = logits.astype(np.float32)
    finite = row[np.isfinite(row)]
    return row - np.float32(finite.mean(dtype=np.float64) if finite.size else 0)


def _negative_log_likelihood(rows: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
    shifted = rows.astype(np.float64)
    with np.errstate(invalid="ignore"):  # logits that overflowed give NaN, which the judge reports
        shifted -= shifted.max(axis=1, keepdims=True)
        chosen = shifted[np.arange(len(targets)), targets]
        return np.asarray(np.log(np.exp(shifted, out=shifted).sum(axis=1)) - chosen)
