"""Plans the few times at which sampling may stop early, so that its intervals still hold.

An interval that is looked at after every process will be too narrow by chance at some point, and
stopping there publishes just those. So each look gets a share of the error rate, and the shares
add up to at most the whole (Bonferroni).
"""

ALPHA = 0.05
"""The chance that an interval misses the truth, however its sampling ended."""
MIN_PROCESSES = 3
MAX_PROCESSES = 20

_RUN_SHARES = {5: 0.1, 8: 0.1, 13: 0.1}
_PAIR_SHARES = {4: 0.1, 7: 0.1, 11: 0.1, 17: 0.08, 26: 0.06, 50: 0.03, 100: 0.02, 200: 0.01}
_PAIR_BUDGET_SHARE = 0.5


def is_planned(processes: int) -> bool:
    """Say whether `run` may stop at this number of processes because its interval is tight."""
    return processes in _RUN_SHARES


def run_alpha(processes: int, stopped_early: bool) -> float:
    """Give the error rate of a case's intervals. The last look gets what the others have left."""
    if stopped_early and is_planned(processes):
        return ALPHA * _RUN_SHARES[processes]
    return ALPHA * (1 - sum(share for count, share in _RUN_SHARES.items() if count < processes))


def pair_share(pairs: int, pairs_in_budget: int | None) -> float:
    """Give the share of its error rate that `ab` may spend at this number of pairs, which may be 0.

    The look at which the budget ends gets a share of its own, since the clock has chosen it.
    """
    return _PAIR_SHARES.get(pairs, 0) + (_PAIR_BUDGET_SHARE if pairs == pairs_in_budget else 0)
