"""Several model files that run as one model, such as a pipeline's stages.

Their `Model` has the inputs and outputs of the whole, so samples, the reference and the accuracy
check treat it as any other. Conversion, calibration and read-back go through its parts.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from backbench_runners.assemblies import Wiring
from backbench_runners.generation.layout import DecoderLayout
from backbench_runners.protocol import Shapes
from backbench_runners.workloads import Workload

if TYPE_CHECKING:
    from backbench.models.model import Model


@dataclass(frozen=True)
class Part:
    name: str
    model: "Model"


@dataclass(frozen=True, kw_only=True)
class PartUse:
    """How a part is called in one call of the whole."""

    calls: int
    shapes: Shapes
    """Its inputs' shapes in a typical call, in which it is read back."""
    least: Shapes
    most: Shapes
    """Where these differ, it is compiled for every shape between them."""
    decoder: DecoderLayout | None = None
    """Set if it runs as a decoder, whose caches pass from call to call within its runtime."""


class Assembly(ABC):
    parts: Sequence[Part]
    """In the order in which they are first called."""

    @property
    @abstractmethod
    def identity(self) -> object:
        """Give, as JSON values, all that shapes the outputs besides the parts' files."""

    @property
    @abstractmethod
    def workload(self) -> Workload:
        """Give the workload that times one call of the whole."""

    @abstractmethod
    def uses(self, shapes: Shapes) -> dict[str, PartUse]:
        """Say how each part is called when the inputs of the whole have these shapes."""

    @abstractmethod
    def wiring(self, shapes: Shapes) -> Wiring:
        """Give what a worker needs to call the parts."""

    @property
    def last_part(self) -> Part | None:
        """The part whose outputs are those of the whole, if there is one."""
        return None

    def takers(self, name: str) -> list[tuple[Part, str]]:
        """List the parts that take an input of the whole as it is, each with its name for it."""
        return []

    def fixed_outputs(self, shapes: Shapes) -> frozenset[str]:
        """Name the outputs whose size is known to follow from the input shapes alone."""
        return frozenset()

    def macs(self, shapes: Shapes) -> int | None:
        """Count the multiply-accumulates of one call of the whole, if every part's are known."""
        uses, total = self.uses(shapes), 0
        for part in self.parts:
            if (macs := part.model.analyse(uses[part.name].shapes).macs) is None:
                return None
            total += macs * uses[part.name].calls
        return total
