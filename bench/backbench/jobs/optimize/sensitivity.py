"""Measures the share of a recipe's error that each layer causes, without converting the model."""

import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from backbench.analysis.gate_use import gate_use
from backbench.backends import promotion, recipes
from backbench.errors import CaseError
from backbench.files import content_key
from backbench.jobs.optimize.journal import Figures
from backbench.jobs.optimize.layer_costs import Convertible
from backbench.jobs.optimize.trials import Trial, Trials
from backbench.models.padding_masks import padding_of
from backbench.models.rounding import Rounding
from backbench.records.row import Row
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.models.convert.simulation import SimulationService

_log = logging.getLogger(__name__)
_SERVICE: "Service[SimulationService]" = Service(
    "backbench.models.convert.simulation:SimulationService"
)
_SCREENED_SAMPLES, _RANKING_SAMPLES, _CALIBRATION_SAMPLES = 12, 4, 16
_RANKING_SHARE = 0.3  # of the time that is left for mixing


def error_shares(
    layers: Sequence[Convertible], rounding: Rounding, trial: Trial, trials: Trials, share: float
) -> Figures:
    """Give each layer's share of the error, and how many layers were measured together with it.

    There are no figures for a model that is not ONNX, or if the measurement fails.
    """
    case, row = trials.converted_case(trial.candidate), trial.row
    if case.model.format != "onnx":
        return {}
    is_by_task = gate_use(row) > gate_use(row, with_task=False)
    scored = case.task.output if is_by_task and case.task else None
    if case.decoder:  # its other outputs are caches
        scored = case.decoder.logits
    by_cosine = not is_by_task and _is_by_cosine(row)

    def measure() -> Figures:
        helpers, left_s = trials.workspace.helpers, trials.clock.left_s(share)
        try:
            with helpers.limited(left_s):
                ranking = _Ranking(trial, trials, _RANKING_SHARE * left_s)
                return ranking.run(layers, rounding, scored, by_cosine)
        except CaseError as error:
            _log.warning("%s: its layers' errors are unknown: %s", case.id, error.reason)
            return {}
        finally:
            helpers.stop()  # it holds a copy of the weights

    key = content_key(repr(rounding), scored, by_cosine, trial.candidate.last_part)
    return trials.remembered(f"errors of {key}", measure)


def _is_by_cosine(row: Row) -> bool:
    return gate_use(row.replace(min_sqnr_db=None), with_task=False) >= gate_use(row, False)


class _Ranking:
    def __init__(self, trial: Trial, trials: Trials, budget_s: float) -> None:
        self._case, self._workspace = trials.converted_case(trial.candidate), trials.workspace
        self._service = trials.workspace.helpers.converter(_SERVICE)
        self._clock, self._started_s = trials.clock, trials.clock.spent_s
        self._budget_s = max(budget_s, 1e-3)

    def run(
        self, layers: Sequence[Convertible], rounding: Rounding, scored: str | None, by_cosine: bool
    ) -> Figures:
        case, service, workspace = self._case, self._service, self._workspace
        workspace.activity(f"ranking the layers of {case.id}")
        source = recipes.as_stored(case.model, workspace).make()
        names = service.load(source, [layer.name for layer in layers], rounding, case.threads)
        if not names:
            return {}
        # A slow model gets fewer samples, so that most of the time goes to telling layers apart.
        call_s = max(self._take_samples(1, scored, by_cosine), 1e-6)
        calls = int(self._budget_s / call_s)
        if rounding.activations == "static" or rounding.smoothing is not None:
            count = _within(calls // 8, _CALIBRATION_SAMPLES)
            service.calibrate(workspace.sample_files((case.calibration or case.samples)[:count]))
        self._take_samples(_within(calls // 12, _SCREENED_SAMPLES), scored, by_cosine)
        samples = _within(calls // 2 // len(names), _RANKING_SAMPLES)
        if not (whole := service.keep_hardest(samples)):
            return {}

        def error_alone(types: dict[str, str | None]) -> float:
            return service.error_alone(list(types)) / whole

        size = math.ceil(len(names) / _within(calls // 2 // samples, len(names)))
        runs = [promotion.Layer(name, at // size, {}) for at, name in enumerate(names)]
        groups = promotion.ranked(runs, error_alone, self._spent)
        total = sum(group.error for group in groups)
        return {
            layer.name: [group.error / total / len(group.layers), len(group.layers)]
            for group in groups
            for layer in group.layers
            if total > 0
        }

    def _take_samples(self, count: int, scored: str | None, by_cosine: bool) -> float:
        model, samples = self._case.model, self._case.samples[:count]
        axes = [padding_of(model, sample.tensors).axes_of(model.outputs) for sample in samples]
        files = self._workspace.sample_files(samples)
        return self._service.take_samples(files, axes, scored, by_cosine, bool(self._case.decoder))

    def _spent(self) -> float:
        return promotion.HALVING_SHARE * (self._clock.spent_s - self._started_s) / self._budget_s


def _within(count: int, most: int) -> int:
    return min(max(count, 1), most)
