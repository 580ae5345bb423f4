"""The process that runs the anchor, in turns with the cases."""

from backbench.backends.workspace import Limits
from backbench.measure.worker import Worker
from backbench_runners.anchor import AnchorService


class AnchorProcess:
    """Times the same fixed work in every run, which shows how fast the machine was."""

    def __init__(self) -> None:
        self._worker = Worker(AnchorService, Limits(), preloaded=True)

    def take_turn(self) -> list[int]:
        self._worker.resume()
        samples_ns = self._worker.remote.time_work()
        self._worker.suspend()
        return samples_ns

    def close(self) -> None:
        self._worker.close()
