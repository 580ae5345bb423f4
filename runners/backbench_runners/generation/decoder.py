"""What a backend provides so that tokens can be generated with it."""

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import NDArray


class Decoder(ABC):
    """A loaded decoder that keeps one sequence's keys and values in its runtime."""

    inference_ns: int = 0
    """The total time within the runtime's inference calls. `step` adds to it."""

    @abstractmethod
    def reset(self) -> None:
        """Forget the sequence. This comes before every sequence, and is not timed."""

    @abstractmethod
    def step(self, inputs: dict[str, NDArray[Any]]) -> NDArray[Any]:
        """Run the next tokens, and return the logits, which the next step may overwrite.

        `inputs` has every input but the caches. The caller never changes an array that it has
        passed, so one that is the same object as in the last step need not be set again.
        """

    def step_with_all_logits(self, inputs: dict[str, NDArray[Any]]) -> NDArray[Any]:
        """Step for judging. Override it if `step` drops the logits before the last position."""
        return self.step(inputs)

    @abstractmethod
    def take_over(self, first: "Decoder") -> None:
        """Continue the sequence of a decoder of the same class, which took the first step."""

    @abstractmethod
    def cache_bytes(self) -> int | None:
        """Give the size of the keys and values that the runtime holds now, if it tells."""

    @abstractmethod
    def read_caches(self) -> dict[str, NDArray[Any]]:
        """Copy out the caches that the next step will get, by their inputs' names. Not timed."""
