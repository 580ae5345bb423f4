"""Follows a case's samples with the scorer of its task, and sums up what that found."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from backbench.data.tasks import Task
from backbench.measure.reference import Reference
from backbench.measure.tasks import changed_samples
from backbench.measure.tasks.classification import ClassScorer
from backbench.measure.tasks.embedding import NeighbourScorer
from backbench.measure.tasks.gate import missed_drop
from backbench.measure.tasks.generation import PerplexityScorer, ReducedScorer
from backbench.measure.tasks.image import ImageScorer
from backbench.measure.tasks.items import Item, Scored, Scorer, UnscoredError
from backbench.measure.tasks.rows import items_of
from backbench.measure.tasks.user_metric import FunctionScorer
from backbench.models.padding_masks import padding_masks
from backbench.records.row import Status, TaskScore
from backbench.records.schema import ChangedSample
from backbench.scenario.cases import Case
from backbench.scenario.task_outputs import token_input
from backbench.stats.padding import Padding
from backbench.wording import printable
from backbench_runners.generation.scores import TOKEN_NLL
from backbench_runners.protocol import Tensors
from backbench_runners.tensor_files import read_tensors


@dataclass(frozen=True)
class TaskResult:
    score: TaskScore = field(default_factory=TaskScore)
    changed_samples: list[ChangedSample] = field(default_factory=list)
    miss: str | None = None
    note: str | None = None
    """Why there is no score, or what a reader must know of it."""
    can_replace_cosine: bool = False
    """Whether there is a drop, and it would show a case that has gone wrong."""

    def added_to(self, status: Status) -> Status:
        """Add the task's verdict to that of the outputs."""
        if self.miss:
            missed = Status(status="inaccurate", reason=self.miss, reason_code="below_gate")
            status = missed.with_remark("below_gate", status.reason)
        code = "task_unscored" if self.score.task_drop is None else "task_caveat"
        return status.with_remark(code, self.note)


class TaskScoring:
    """Takes each sample's outputs once, in the order of the case's samples."""

    def __init__(self, case: Case, reference: Reference) -> None:
        self._case, self._reference, self._task = case, reference, case.task or Task()
        self._indices = itertools.count()
        self._scorer: Scorer | None = None
        self._why_unscored = self._task.why_no_kind
        self._per_token: tuple[str | None, ...] = ()
        if self._task.kind in ("embedding", "generation"):
            self._per_token = self._task.output, token_input(case.source)
        try:
            self._scorer = self._new_scorer()
        except UnscoredError as error:
            self._why_unscored = str(error)

    def add(self, outputs: Tensors, reference: Tensors, padding: Padding) -> None:
        index = next(self._indices)
        if not self._scorer:
            return
        add = self._scorer.add
        if isinstance(self._scorer, ReducedScorer):  # it reads more than the compared outputs
            reference = read_tensors(self._reference.outputs[index])
            add = add if self._case.samples[index].examples else self._scorer.add_other
        try:
            for item in items_of(self._case, index, outputs, reference, padding, self._per_token):
                add(item)
        except UnscoredError as error:
            self._scorer, self._why_unscored = None, str(error)

    def result(self) -> TaskResult:
        if isinstance(self._scorer, ReducedScorer) and not self._case.samples[0].real:
            note = "task was not scored: perplexity needs real text; give it with --data"
            score = TaskScore(agreement=self._scorer.agreement_of_others())
            return TaskResult(score, note=None if self._case.max_drop is None else note)
        try:
            if self._scorer:
                return self._summed_up(self._scorer.result())
        except UnscoredError as error:
            self._why_unscored = str(error)
        if self._case.max_drop is None and not self._task.is_scored:
            return TaskResult()
        return TaskResult(note=f"task was not scored: {printable(self._why_unscored)}")

    def _new_scorer(self) -> Scorer | None:
        task = self._task
        if task.metric:
            return FunctionScorer(task.metric)
        if not task.output:
            return None
        match task.kind:
            case "classification":
                return ClassScorer(task)
            case "embedding":
                return NeighbourScorer(task)
            case "image":
                return ImageScorer(task, self._reference_items())
            case "generation" if task.output == TOKEN_NLL:
                return ReducedScorer(task)
            case "generation":
                self._require_mask()
                return PerplexityScorer(task, token_input(self._case.source) or "")
        return None

    def _require_mask(self) -> None:
        first = self._case.samples[0]
        if first.examples and not padding_masks(self._case.source, first.tensors()):
            raise UnscoredError(
                "the model has no attention mask, so its padding would count as text; export it "
                "with `attention_mask`, or give .npz files of tokens that fill the shape"
            )

    def _reference_items(self) -> Iterator[Item]:
        for index, path in enumerate(self._reference.outputs):
            outputs = read_tensors(path)
            yield from items_of(self._case, index, outputs, outputs, Padding())

    def _summed_up(self, scored: Scored) -> TaskResult:
        drop = scored.drop
        has_interval = all(end is not None and math.isfinite(end) for end in (drop.lo, drop.hi))
        score = TaskScore(
            task_metric=scored.metric,
            task_score=drop.score,
            task_reference_score=drop.reference_score,
            task_drop=drop.drop,
            task_drop_lo=drop.lo if has_interval else None,
            task_drop_hi=drop.hi if has_interval else None,
            agreement=scored.agreement,
            psnr_db=scored.psnr_db,
            task_samples=drop.samples,
        )
        doubts_labels = scored.metric == "accuracy" and bool(scored.caveat)
        return TaskResult(
            score=score,
            changed_samples=changed_samples.recorded(scored.changes),
            miss=missed_drop(score, self._case.max_drop),
            note=scored.caveat,
            can_replace_cosine=not doubts_labels,
        )


def planned_score(case: Case) -> TaskScore:
    """Give what is known of a case's task before it runs."""
    is_raw = any(sample.examples for sample in case.samples)
    cut = sum(sample.cut for sample in case.samples) if is_raw else None
    return TaskScore(max_drop=case.max_drop, cut_samples=cut)
