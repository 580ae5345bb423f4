"""The search for promotions, against brute force on made-up costs and errors."""

import itertools
from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from backbench.backends.promotion import Layer, Search, ranked


@dataclass
class Adding:
    """Errors that add up, in a model that passes with at most `allowed`."""

    errors: dict
    allowed: int

    def spent(self):
        return 0

    def error_alone(self, types):
        return sum(self.errors[name] for name in types)

    def passes(self, promotions):
        return sum(self.errors.values()) - self.error_alone(promotions) <= self.allowed


def chain(costs, border=0):
    def borders(at):
        return {str(other): border for other in (at - 1, at + 1) if 0 <= other < len(costs)}

    return [Layer(str(at), "any", {"float": cost}, borders(at)) for at, cost in enumerate(costs)]


def adding(errors, allowed):
    return Adding({str(at): error for at, error in enumerate(errors)}, allowed)


def every_plan(count):
    for chosen in itertools.product([False, True], repeat=count):
        yield {str(at): "float" for at in range(count) if chosen[at]}


def true_cost(plan, costs, border=0):
    chosen = [str(at) in plan for at in range(len(costs))]
    changes = sum(one != other for one, other in itertools.pairwise(chosen))
    return sum(itertools.compress(costs, chosen)) + border * changes


def models(least_cost):
    layers = st.tuples(st.integers(least_cost, 50), st.integers(1, 50))
    return st.lists(layers, min_size=1, max_size=8).map(lambda rows: zip(*rows, strict=True))


@given(models(least_cost=1), st.integers(0, 150))
def test_a_thorough_search_costs_at_most_twice_the_best(model, allowed):
    costs, errors = model
    evaluator = adding(errors, allowed)
    plan, passes = Search(chain(costs), evaluator).run(is_thorough=True)
    best = min(true_cost(one, costs) for one in every_plan(len(costs)) if evaluator.passes(one))
    assert passes and evaluator.passes(plan)
    assert true_cost(plan, costs) <= 2 * best
    assert not any(evaluator.passes(plan.keys() - {name}) for name in plan)


@given(st.lists(st.integers(1, 50), min_size=1, max_size=8), st.integers(0, 150), st.booleans())
def test_with_equal_costs_the_search_finds_the_fewest(errors, allowed, is_thorough):
    evaluator = adding(errors, allowed)
    plan, _ = Search(chain([1] * len(errors)), evaluator).run(is_thorough)
    assert len(plan) == min(map(len, filter(evaluator.passes, every_plan(len(errors)))))


@given(models(least_cost=-20), st.integers(0, 150), st.integers(0, 10))
def test_borders_are_counted_and_a_layer_that_is_faster_wide_is_promoted(model, allowed, border):
    costs, errors = model
    evaluator = adding(errors, allowed)
    search = Search(chain(costs, border), evaluator)
    plan, _ = search.run(is_thorough=True)
    assert evaluator.passes(plan)
    assert search.cost(plan) == true_cost(plan, costs, border)
    assert all(str(at) in plan for at, cost in enumerate(costs) if cost < -2 * border)


def test_neighbours_are_promoted_together_to_save_conversions():
    evaluator = adding([0, 50, 10, 0, 11, 0], allowed=11)
    assert Search(chain([5] * 6), evaluator).run()[0].keys() == {"1", "4"}
    assert Search(chain([5] * 6, border=4), evaluator).run()[0].keys() == {"1", "2"}


def test_a_small_move_ends_the_plan_where_the_best_rate_is_far_too_large():
    search = Search(chain([40, 2]), adding([100, 3], allowed=101))
    assert search.run(is_thorough=True) == ({"1": "float"}, True)


def test_one_bad_layer_among_a_thousand_takes_few_trials():
    trials = []

    def error_alone(types):
        trials.append(types)
        return 5.0 * ("700" in types)

    worst, *_ = ranked(chain([1] * 1000), error_alone, lambda: 0)
    assert [layer.name for layer in worst.layers] == ["700"]
    assert len(trials) <= 21
