"""How a lower layer has work done in a helper process, without knowing how those are run."""

from typing import Protocol, TypeVar

from backbench_runners.worker import Service

_S = TypeVar("_S")


class StartService(Protocol):
    def __call__(self, service: Service[_S], install_advice: str | None = None) -> _S:
        """Return a stand-in whose methods run in the service's process, and raise CaseError."""
