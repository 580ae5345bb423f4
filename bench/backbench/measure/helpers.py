"""The processes that do untimed work, and the workspace that they serve."""

import contextlib
import math
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any, TypeVar, cast

from backbench.backends.catalog import installed
from backbench.backends.workspace import DEFAULT_LIMITS, Limits, Workspace
from backbench.errors import CaseError
from backbench.machine import versions
from backbench.measure import fork_server
from backbench.measure.worker import Remote, Worker, modules_of
from backbench.models.cache import Cache
from backbench_runners.service import RunnerService
from backbench_runners.worker import Service

_S = TypeVar("_S")
_CONVERSION_S = 3600.0
_QUESTION_S = 120.0
_LEAST_S = 1.0


def for_conversions(limits: Limits) -> Limits:
    """Return limits with a longer timeout, since converting a large model is slow."""
    return replace(limits, timeout_s=max(limits.timeout_s, _CONVERSION_S))


def start_runner(
    runner: str, python: str, limits: Limits, *, preloaded: bool
) -> Worker[RunnerService]:
    return Worker(
        RunnerService, limits, runner, python=python, preloaded=preloaded, also_imports=[runner]
    )


def preload_runner(runner: str, python: str) -> None:
    """Begin a runner's imports in the background. Any failure shows when it is first asked."""
    with contextlib.suppress(CaseError):
        fork_server.preload(python, modules_of(RunnerService, runner))


def release_runner(runner: str, python: str) -> None:
    """Let the next `stop` end the process that has a runner's imports."""
    fork_server.release(python, modules_of(RunnerService, runner))


class HelperPool:
    """Starts each helper when it is first needed, and keeps it until `stop`."""

    def __init__(self, limits: Limits) -> None:
        self._limits = for_conversions(limits)
        # Questions are quick, but a user who raises --timeout may have a slow or emulated machine.
        self._question_s = _QUESTION_S * max(1, limits.timeout_s / DEFAULT_LIMITS.timeout_s)
        self._workers: dict[Hashable, Worker[Any]] = {}
        self._deadline_s = math.inf

    def runner(self, runner: str, python: str) -> RunnerService:
        if (runner, python) not in self._workers:
            worker = start_runner(runner, python, Limits(self._question_s), preloaded=True)
            try:
                worker.wait_until_ready()
            except CaseError:
                worker.close()
                raise
            self._workers[runner, python] = worker
        return cast(RunnerService, self._workers[runner, python].remote)

    def converter(self, service: Service[_S], install_advice: str | None = None) -> _S:
        def call(method: str, /, *arguments: object, **keywords: object) -> Any:
            if service not in self._workers:
                self._workers[service] = Worker(service, self._limits, preloaded=True)
            self._workers[service].timeout_s = self.limits.timeout_s
            try:
                return self._workers[service].call(method, *arguments, **keywords)
            except CaseError as error:
                self.stop()
                if error.code == "runtime_missing" and install_advice:
                    raise CaseError(error.code, f"{error.reason}; {install_advice}") from error
                if error.skips:
                    raise
                raise CaseError(
                    error.code, f"preparing the model failed: {error.reason}"
                ) from error

        return cast(_S, Remote(call))

    @property
    def limits(self) -> Limits:
        left_s = max(self._deadline_s - time.monotonic(), _LEAST_S)
        return replace(self._limits, timeout_s=min(left_s, self._limits.timeout_s))

    @contextlib.contextmanager
    def limited(self, seconds: float | None) -> Iterator[None]:
        self._deadline_s = math.inf if seconds is None else time.monotonic() + seconds
        try:
            yield
        finally:
            self._deadline_s = math.inf

    def stop(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
        fork_server.end_unneeded()


@contextlib.contextmanager
def open_workspace(
    limits: Limits = DEFAULT_LIMITS, activity: Callable[[str], None] = lambda text: None
) -> Iterator[Workspace]:
    cache, helpers = Cache(), HelperPool(limits)
    libraries = [name for backend in installed().backends.values() for name in backend.libraries]
    with cache.lease() as scratch, fork_server.preloading():
        cache.require_space(0)
        try:
            yield Workspace(cache, scratch, helpers, versions(libraries), limits, activity)
        finally:
            helpers.stop()
