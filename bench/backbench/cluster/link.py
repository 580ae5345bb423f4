"""The client's hold on one Dask worker."""

import contextlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from distributed import Client, KilledWorker

from backbench.cluster import station
from backbench.errors import BackbenchError

POLL_S = 1.0
_T = TypeVar("_T")


class LostError(Exception):
    pass


class Link:
    def __init__(self, client: Client, address: str) -> None:
        self.client, self.address = client, address

    def start(self, work: Callable[..., _T], *arguments: Any) -> "Task[_T]":
        future = self.client.submit(
            station.alone, work, *arguments, workers=[self.address], pure=False
        )
        return Task(self, future)

    def call(self, work: Callable[..., _T], *arguments: Any) -> _T:
        return self.start(work, *arguments).result()

    @property
    def is_alive(self) -> bool:
        try:
            return self.client.status == "running" and self.address in self.client.nthreads()
        except OSError:
            return False


class Task(Generic[_T]):
    def __init__(self, link: Link, future: Any) -> None:
        self.link, self.future = link, future

    @property
    def has_ended(self) -> bool:
        """Dask itself would wait for ever for a worker that is gone."""
        return bool(self.future.done()) or not self.link.is_alive

    def result(self) -> _T:
        while True:
            try:
                with contextlib.suppress(TimeoutError):
                    found: _T = self.future.result(POLL_S)
                    return found
            except BackbenchError:
                raise
            except KilledWorker as error:
                raise LostError("the worker died") from error
            except Exception as error:  # whatever a worker or the network raises is not ours
                raise LostError(f"{type(error).__name__}: {error}") from error
            if not self.link.is_alive:
                with contextlib.suppress(Exception):
                    self.future.cancel()
                raise LostError("the worker is gone")
