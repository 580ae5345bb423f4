"""What an energy counter offers, whoever makes it."""

import contextlib
from abc import ABC, abstractmethod


class MeterError(Exception):
    """A counter can't be read. The message gives the reason and, if there is one, the remedy."""


class Meter(ABC):
    source: str
    """The counter's name, and what it covers."""
    is_modelled: bool | None = None
    """Whether the hardware estimates its values, in place of measuring them. None is unknown."""
    covers_accelerators: bool = False
    """For the host's counter: whether every device that a case can run on is within it."""
    step_s: float = 0.0
    """How long the counter may stand still, if that is more than a few milliseconds."""

    @abstractmethod
    def read_mj(self) -> float:
        """Return the energy since some fixed moment. It never falls."""

    def running(self) -> contextlib.AbstractContextManager[object]:
        """Give the context within which two readings may be subtracted."""
        return contextlib.nullcontext()
