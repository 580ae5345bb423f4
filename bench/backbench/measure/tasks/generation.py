"""Scores a language model by its perplexity on the given texts."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench.data.tasks import Task
from backbench.measure.tasks.items import Change, Item, Largest, Scored, UnscoredError
from backbench.stats import task_drops
from backbench.wording import number
from backbench_runners.generation.scores import TOKEN_NLL, TOP_IDS

_LEAST_CHANGE = 0.005  # of the perplexity, which an answer shows with three digits
_MOST_NLL = 230.0  # for one token: a probability of 1e-100, which keeps every perplexity finite


class PerplexityScorer:
    def __init__(self, task: Task, token_input: str) -> None:
        assert task.output
        self._output, self._token_input = task.output, token_input
        self._nll: list[float] = []
        self._reference_nll: list[float] = []
        self._tokens: list[int] = []
        self._same_tokens = 0
        self._changes: Largest[Change] = Largest()

    def add(self, item: Item) -> None:
        ids = item.inputs().get(self._token_input, np.zeros(()))
        if ids.shape in ((0,), (1,)):  # nothing follows the first token
            return
        own, theirs = (side[:-1] for side in self._logits(item, ids))
        same = own.argmax(axis=1) == theirs.argmax(axis=1)
        self._add_text(item, _nll(own, ids[1:]), _nll(theirs, ids[1:]), same)

    def _add_text(self, item: Item, nll: float, reference_nll: float, same: NDArray[Any]) -> None:
        """Note a text's sums. `same` says at each position whether the top tokens are equal."""
        count = len(same)
        self._nll.append(nll)
        self._reference_nll.append(reference_nll)
        self._tokens.append(count)
        self._same_tokens += int(same.sum())
        if (shift := abs(nll - reference_nll) / count) >= _LEAST_CHANGE:
            texts = (f"perplexity {number(math.exp(one / count))}" for one in (reference_nll, nll))
            self._changes.add((shift,), Change(item.example, next(texts), next(texts)))

    def result(self) -> Scored:
        if not self._tokens:
            raise UnscoredError("perplexity needs a text of two tokens or more")
        return Scored(
            metric="perplexity",
            drop=task_drops.of_perplexity(self._nll, self._reference_nll, self._tokens),
            agreement=self._same_tokens / sum(self._tokens),
            changes=self._changes.values,
        )

    def _logits(self, item: Item, ids: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        own, theirs = item.numbers(self._output)
        if ids.ndim != 1 or own.ndim != 2 or len(own) != len(ids):
            raise UnscoredError(f"output {self._output!r} doesn't have logits for each token")
        if ids.min() < 0 or ids.max() >= own.shape[1]:
            lacks = f"that output {self._output!r} has no logit for"
            raise UnscoredError(f"{item.example.place} has a token {lacks}")
        if not np.isfinite(theirs.max(axis=1)).all():
            raise UnscoredError(f"the reference's logits are not finite for {item.example.place}")
        return own, theirs


class ReducedScorer(PerplexityScorer):
    """Scores a generation, whose worker has reduced the logits to two numbers for each position."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, token_input="")
        self._others: list[NDArray[Any]] = []

    def add(self, item: Item) -> None:
        own, theirs = (np.minimum(side, _MOST_NLL).sum() for side in item.numbers(TOKEN_NLL))
        self._add_text(item, float(own), float(theirs), np.equal(*item.numbers(TOP_IDS)))

    def add_other(self, item: Item) -> None:
        """Take tokens that are no text, such as random ones. Their perplexity means nothing."""
        self._others.append(np.equal(*item.numbers(TOP_IDS)))

    def agreement_of_others(self) -> float | None:
        return float(np.concatenate(self._others).mean()) if self._others else None


def _nll(logits: NDArray[Any], next_ids: NDArray[Any]) -> float:
    """Sum the negative log-likelihoods, a position at a time, since a vocabulary is large."""
    total = 0.0
    for row, next_id in zip(logits, next_ids, strict=True):
        shifted = row.astype(np.float64) - float(row.max())
        total += min(math.log(np.exp(shifted).sum()) - float(shifted[next_id]), _MOST_NLL)
    return total
