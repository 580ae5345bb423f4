"""Divides a search's time budget, and learns how long its steps take."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator


class Clock:
    def __init__(self, budget_s: float, now_s: Callable[[], float] = time.monotonic) -> None:
        self.budget_s = budget_s
        self.reserved_s = 0.0
        """What the acceptance will need, and the search must leave."""
        self.ran_out = False
        """Whether some step was left out for lack of time."""
        self._is_putting_off = False
        self._now_s, self._started_s = now_s, now_s()
        self._rates: dict[str, list[float]] = defaultdict(list)

    @property
    def spent_s(self) -> float:
        return self._now_s() - self._started_s

    def left_s(self, share: float = 1.0) -> float:
        """Give the time until this share of the search's part of the budget is spent."""
        return share * (self.budget_s - self.reserved_s) - self.spent_s

    def allows(self, seconds: float, share: float = 1.0) -> bool:
        if not (fits := seconds <= self.left_s(share)):
            self.note_left_out()
        return fits

    def note_left_out(self) -> None:
        self.ran_out |= not self._is_putting_off

    @contextlib.contextmanager
    def putting_off(self) -> Iterator[None]:
        """Run steps that get another chance later, so that leaving one out loses nothing yet."""
        self._is_putting_off = True
        try:
            yield
        finally:
            self._is_putting_off = False

    @contextlib.contextmanager
    def timing(self, step: str, amount: float = 1.0) -> Iterator[None]:
        """Time some amount of one kind of step."""
        started_s = self._now_s()
        yield
        self._rates[step].append((self._now_s() - started_s) / amount)

    def estimate_s(self, step: str, amount: float = 1.0) -> float:
        """Estimate a step by the slower of those before, since a cached one takes no time."""
        rates = sorted(self._rates[step]) or [0.0]
        return amount * rates[len(rates) * 3 // 4]
