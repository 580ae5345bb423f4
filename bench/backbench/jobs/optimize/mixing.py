"""Finds the layers that must stay in float for a fast recipe to pass the gate."""

from collections.abc import Sequence
from dataclasses import dataclass

from backbench.analysis.gate_use import gate_use
from backbench.backends import promotion
from backbench.backends.promotion import Promotions
from backbench.jobs.optimize import layer_costs, sensitivity
from backbench.jobs.optimize.forecast import Forecast
from backbench.jobs.optimize.journal import Figures
from backbench.jobs.optimize.layer_costs import Convertible, Costs
from backbench.jobs.optimize.trials import MARGIN, Trial, Trials
from backbench.models.rounding import BY_PRECISION
from backbench.records.row import Row
from backbench.records.searches import FloatLayer, Goal

_MOST_BUILDS = 4
_MOST_RETURNED = 2
_WORTH_A_BUILD = 0.98
"""After a pass, another build must promise to cost less than this share of it."""


@dataclass(frozen=True)
class _Findings:
    layers: Sequence[Convertible]
    errors: Figures
    costs: Costs
    goal: Goal

    @property
    def shares(self) -> dict[str, float]:
        """Each layer's share of the error. Where that is unknown, it is the mean."""
        mean = 1 / (len(self.errors) or len(self.layers))
        return {layer.name: self.errors.get(layer.name, [mean])[0] for layer in self.layers}

    def search(self, forecast: Forecast) -> promotion.Search:
        own, borders = self.costs.own, self.costs.borders
        names = (layer.name for layer in self.layers)
        layers = [promotion.Layer(n, n, {"fp32": own[n]}, borders.get(n, {})) for n in names]
        return promotion.Search(layers, forecast)

    def explained(self, layer: Convertible, cost: float) -> FloatLayer:
        share, together = self.errors.get(layer.name, (0.0, 0))
        harm = f"it causes an estimated {share:.1%} of the error"
        if together > 1:
            harm = f"it is one of {together:.0f} that cause an estimated {share * together:.1%}"
            harm += " of the error"
        elif not together:
            harm = "its own error is unknown"
        is_measured = layer.name in self.costs.measured
        if self.goal == "memory":
            reason = f"{harm}, and its weights take {cost:.2g} MiB more in float"
        elif cost <= 0 and is_measured:
            reason = "it is no faster quantized, with the conversions around it"
        elif is_measured:
            reason = f"{harm}, and quantizing it would save {cost:.2g} ms"
        else:
            saved = f"{max(cost, 0):.2g} ms, as estimated from its multiply-accumulates"
            reason = f"{harm}, and quantizing it would save {saved}"
        return FloatLayer(
            node=layer.node.name,
            op_type=layer.node.op_type,
            error_share=share if together == 1 else None,
            saved_ms=cost if is_measured else None,
            reason=reason,
        )


def mixes(
    trial: Trial, plain: Trial, trials: Trials, goal: Goal, to_beat: float, share: float
) -> list[Trial]:
    """Return the few mixes of a recipe that pass and are worth timing, the cheapest first.

    `plain` is the trial without that recipe. The work ends by `share` of the search's time.
    There are no mixes if the device or the model's file has no fp32, or if no gate can judge the
    outputs.
    """
    clock, candidate = trials.clock, trial.candidate
    stored = trials.converted_case(candidate).model.stored_precision
    has_fp32 = plain.is_eligible and stored == "fp32"
    if not (has_fp32 and trial.row.is_judged):
        return []
    build_s = trials.building_s(candidate) + clock.estimate_s("judge")
    if not clock.allows(build_s, share):
        return []
    if not (found := _examined(trial, plain, trials, goal, share)):
        return []
    per_unit = 1.0 if goal == "memory" else plain.cost(goal) / _latency_ms(plain)
    forecast, shares = Forecast(found.shares, _error(trial.row)), found.shares
    search, tried, passed = found.search(forecast), list[Promotions](), list[Trial]()
    while len(tried) < _MOST_BUILDS:
        plan, _ = search.run(is_thorough=True)
        cost = trial.cost(goal) + per_unit * search.cost(plan)
        if cost >= to_beat or plan in tried or len(plan) in (0, len(shares)):
            break
        trials.workspace.activity(f"trying {trial.row.case_id} with {len(plan)} layers in float")
        mixed = trials.judge(candidate.with_float(list(plan)), share)
        if not mixed or not mixed.is_usable:
            break
        tried.append(plan)
        forecast.add(plan, _error(mixed.row), mixed.passes)
        floats = sorted((x for x in found.layers if x.name in plan), key=lambda x: -shares[x.name])
        mixed.float_layers = [found.explained(x, search.cost_within(plan, x.name)) for x in floats]
        if part := candidate.last_part:
            own = (one.replace(node=f"{part}: {one.node}") for one in mixed.float_layers)
            mixed.float_layers = [*plain.float_layers, *own]
        if mixed.passes:
            passed.insert(0, mixed)
            to_beat = cost * _WORTH_A_BUILD
    return passed[:_MOST_RETURNED]


def _examined(
    trial: Trial, plain: Trial, trials: Trials, goal: Goal, share: float
) -> _Findings | None:
    case = trials.converted_case(trial.candidate)
    rounding = trial.candidate.rounding or BY_PRECISION.get(trial.candidate.latest.precision)
    if not rounding or not (graph := case.model.graph(case.point.shapes)):
        return None
    layers = layer_costs.convertible(graph, rounding, is_onnx=case.model.format == "onnx")
    layers = [one for one in layers if one.name not in trial.candidate.latest.wider_layers]
    if len(layers) < 2:
        return None
    errors = sensitivity.error_shares(layers, rounding, trial, trials, share)
    if goal == "memory":
        return _Findings(layers, errors, layer_costs.in_memory(layers, rounding), goal)
    times: Figures = {}
    if not (trial.candidate.parts or case.decoder):  # a profile is of one file
        times = layer_costs.profiled_times(layers, plain, trial, trials, share)
    saved_ms = _latency_ms(plain) * (1 - trial.cost(goal) / plain.cost(goal))
    costs = layer_costs.in_time(layers, graph, times, saved_ms, rounding.activations == "static")
    return _Findings(layers, errors, costs, goal)


def _latency_ms(trial: Trial) -> float:
    """Give the fastest call's time. Like a kernel's in a profile, other work barely adds to it."""
    assert trial.timed_row.latency_ms
    return trial.timed_row.min_ms or trial.timed_row.latency_ms


def _error(row: Row) -> float:
    """Give the error as a power of noise, and as a multiple of what the search allows.

    A task's drop grows about as the noise's amplitude does.
    """
    task_use = gate_use(row.replace(min_cosine=None, min_sqnr_db=None))
    return max(gate_use(row, with_task=False) / MARGIN, task_use**2)
