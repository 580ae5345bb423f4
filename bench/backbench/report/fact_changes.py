"""Says which facts of a model differ between base and head: once for each model, not each case."""

from collections.abc import Sequence

from backbench.grouping import group_by
from backbench.records.comparisons import FactChange, Outcome
from backbench.records.facts import ARITHMETIC, BY_NAME, FACTS, HASH, Fact, ratio_of
from backbench.wording import change, count, listing, short

_NAME_WIDTH = 120


def sentences(outcome: Outcome, most: int = 20) -> list[str]:
    """Write a sentence for each model that changed, the largest change in arithmetic first."""
    models = sorted(_by_model(outcome), key=_change_in_arithmetic, reverse=True)
    cases_of = group_by(outcome.comparisons, lambda row: row.scenario)
    models_of = group_by(models, lambda changes: changes[0].scenario)
    found = []
    for changes in models[:most]:
        scenario, cases = changes[0].scenario, dict.fromkeys(one.case_id for one in changes)
        is_whole = all(row.case_id in cases for row in cases_of.get(scenario, ()))
        if scenario and is_whole and len(models_of[scenario]) == 1:
            name = short(scenario, _NAME_WIDTH)
        else:
            name = listing((short(case_id, _NAME_WIDTH) for case_id in cases), 2)
        found.append(f"{name} changed: {_clauses(changes, len(cases))}.")
    if len(models) > most:
        found.append(f"{count(len(models) - most, 'more model')} changed; the JSON has all.")
    return found


def headline(of_verdicts: str, outcomes: Sequence[Outcome]) -> str:
    """Add what changed to the verdicts' headline, so that it never reads as no change at all."""
    models = [changes for outcome in outcomes for changes in _by_model(outcome)]
    if not models:
        return of_verdicts
    # Several machines compare the same models.
    distinct = len({(changes[0].scenario, _hashes(changes)) for changes in models})
    changed = f"{'the model' if distinct == 1 else count(distinct, 'model')} changed"
    changed += f" ({_largest([one for changes in models for one in changes], distinct)})"
    if of_verdicts.startswith("Unchanged: "):
        return f"No regression in {of_verdicts.removeprefix('Unchanged: ')}, but {changed}"
    return f"{of_verdicts}; {changed}"


def _by_model(outcome: Outcome) -> list[list[FactChange]]:
    """Group the changes by model. A scenario may give some of its targets models of their own."""
    known = (one for one in outcome.facts if one.fact in BY_NAME)
    cases = group_by(known, lambda one: one.case_id).values()
    models = group_by(cases, lambda changes: (changes[0].scenario, _hashes(changes)))
    return [[one for changes in model for one in changes] for model in models.values()]


def _hashes(changes: Sequence[FactChange]) -> tuple[object, object] | None:
    return next(((one.base, one.head) for one in changes if one.fact == HASH.name), None)


def _size_of(one: FactChange) -> float:
    """Rank a change by its factor, up or down. One from or to 0 comes first."""
    ratio = ratio_of(one.base, one.head)
    return max(ratio, 1 / ratio) if ratio else float("inf")


def _change_in_arithmetic(changes: Sequence[FactChange]) -> float:
    return max((_size_of(one) for one in changes if one.fact == ARITHMETIC.name), default=1)


def _largest(changes: Sequence[FactChange], models: int) -> str:
    """Name the first fact of the table that changed, with its largest change."""
    by_fact = group_by(changes, lambda one: one.fact)
    fact = next(fact for fact in FACTS if fact.name in by_fact)
    if not fact.is_amount:
        return "another hash" if models == 1 else "other hashes"
    amounts = {_amount(fact, one) for one in by_fact[fact.name]}
    largest = _amount(fact, max(by_fact[fact.name], key=_size_of))
    return f"{fact.title} {'' if len(amounts) == 1 else 'by up to '}{largest}"


def _amount(fact: Fact, one: FactChange) -> str:
    """Write a change without the two values in brackets after it."""
    return fact.change_text(one.base, one.head).partition(" (")[0]


def _clauses(changes: Sequence[FactChange], cases: int) -> str:
    by_fact = group_by(changes, lambda one: one.fact)
    changed = (fact for fact in FACTS if fact.name in by_fact)
    return "; ".join(_clause(fact, by_fact[fact.name], cases) for fact in changed)


def _clause(fact: Fact, changes: Sequence[FactChange], cases: int) -> str:
    """Say how one fact changed in a model's cases. Arithmetic differs from shape to shape."""
    largest = max(changes, key=_size_of)
    text = fact.change_text(largest.base, largest.head)
    if len({(one.base, one.head) for one in changes}) == 1:
        where = "" if len(changes) == cases else f" in {len(changes)} of {count(cases, 'case')}"
        return f"{fact.title} {text}{where}"
    if len({_amount(fact, one) for one in changes}) == 1:
        return f"{fact.title} {_amount(fact, largest)} in each of {count(len(changes), 'case')}"
    ratios = [ratio for one in changes if (ratio := ratio_of(one.base, one.head)) is not None]
    span = "differs"
    if len(ratios) == len(changes):
        span = " to ".join(dict.fromkeys((change(min(ratios)), change(max(ratios)))))
    most = f"most in {short(largest.case_id, _NAME_WIDTH)}"
    both = f"{fact.text(largest.base)} → {fact.text(largest.head)}"
    return f"{fact.title} {span} over {len(changes)} cases, {most} ({both})"
