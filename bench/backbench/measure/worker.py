"""The parent's handle on one worker process, and typed calls to the service in it."""

import contextlib
import functools
import logging
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast, get_type_hints

import psutil
from pydantic import TypeAdapter

from backbench.backends.workspace import Limits
from backbench.errors import CaseError
from backbench.measure import fork_server
from backbench.measure.connection import START_S, Connection, new_process, over_limit
from backbench_runners.worker import WAIT_UNTIL_IDLE, Service

__all__ = ["Remote", "Worker", "modules_of", "over_limit"]

_S = TypeVar("_S")
_log = logging.getLogger(__name__)
_STOP_S = 0.05
_STOP_POLL_S = 0.0001


class Remote:
    """Stands in for a service, and hands each call of a method to a function."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)


class Worker(Generic[_S]):
    """A process that runs a service. Any error, crash or hang in it is raised as a CaseError."""

    def __init__(
        self,
        service: type[_S] | Service[_S],
        limits: Limits,
        *arguments: object,
        python: str = sys.executable,
        preloaded: bool = False,
        also_imports: Sequence[str] = (),
    ) -> None:
        """Start the process, which then builds the service from `arguments` in the background.

        A `preloaded` one is forked, where that can be done, from a process that has imported the
        service and the classes in `also_imports`. Such workers share one address layout.
        """
        self._service, self._limits, self._python = service, limits, python
        self._is_ready = self._is_suspended = False
        self.timeout_s = limits.timeout_s
        """The time that each further call may take."""
        # Importing a runtime is not the model's doing, so it gets more than a short time limit.
        self._import_s = max(limits.timeout_s, START_S)
        self.remote = cast(_S, Remote(self.call))
        self.service_name = _name_of(service)
        self.is_forked, start = False, new_process(python, self.service_name)
        server = preloaded and fork_server.preload(python, modules_of(service, *also_imports))
        if server and server.can_fork(self._import_s):
            self.is_forked, start = True, server.starter(self.service_name)
        self._connection = Connection(start, limits.memory_mib)
        try:
            self._connection.send("open", arguments)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def process(self) -> psutil.Process | None:
        """The worker itself, and never a wrapper. It is None if it can't be signalled from here."""
        return self._connection.process

    def wait_until_ready(self) -> None:
        if not self._is_ready:
            self._reply("open", self._import_s)
            self._is_ready = True

    def call(self, method: str, /, *arguments: object, **keywords: object) -> Any:
        """Call a method by its name. Use `remote`, whose calls the type checker sees."""
        self.wait_until_ready()
        self._connection.send(method, arguments, keywords)
        result = self._reply(method, self.timeout_s)
        if isinstance(self._service, Service):
            return result
        return _result_type(getattr(self._service, method)).validate_python(result)

    def rss_mib(self) -> float:
        return self._connection.rss_mib()

    def suspend(self) -> None:
        """Stop the process, since a waiting runtime's threads spin and slow the timed one."""
        if self.process:
            with contextlib.suppress(psutil.NoSuchProcess):
                if not self._is_suspended:  # Windows counts, and would need as many resumptions
                    self.process.suspend()
                self._is_suspended = True
                _wait_until_stopped(self.process)
            return
        _warn_of_no_signals(self._python)
        self.wait_until_ready()
        self._connection.send(WAIT_UNTIL_IDLE)
        if not self._reply(WAIT_UNTIL_IDLE, START_S):
            reason = "the worker can't be suspended, and its threads keep running between turns"
            raise CaseError("error", f"{reason}; run backbench itself where the worker runs")

    def resume(self) -> None:
        self._is_suspended = False
        if self.process:
            with contextlib.suppress(psutil.NoSuchProcess):
                self.process.resume()

    def close(self) -> None:
        self._connection.close()

    def _reply(self, step: str, timeout_s: float) -> Any:
        return self._connection.reply(step, timeout_s)


def modules_of(service: type[Any] | Service[Any], *classes: str) -> list[str]:
    """List the modules that hold a service and other classes, which are named `module:Class`."""
    return [name.partition(":")[0] for name in (_name_of(service), *classes) if ":" in name]


def _name_of(service: type[Any] | Service[Any]) -> str:
    if isinstance(service, Service):
        return service.name
    return f"{service.__module__}:{service.__name__}"


def _wait_until_stopped(process: psutil.Process) -> None:
    """Wait for every thread, since one that spins may otherwise run on into the next turn."""
    deadline = time.monotonic() + _STOP_S
    while not _is_stopped(process) and time.monotonic() < deadline:
        time.sleep(_STOP_POLL_S)


def _is_stopped(process: psutil.Process) -> bool:
    if sys.platform != "linux":
        return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    try:
        threads = Path(f"/proc/{process.pid}/task").iterdir()
        stats = [(thread / "stat").read_bytes() for thread in threads]
    except OSError:  # a thread has just ended, or the whole process
        return not process.is_running()
    return all(stat.rpartition(b")")[2].split()[0] in b"TtZX" for stat in stats)


@functools.cache
def _warn_of_no_signals(python: str) -> None:
    _log.warning(
        "%s starts its workers where backbench can't signal them, such as in a container. In place "
        "of suspending one, backbench waits until it is idle, and --memory-limit is checked only "
        "between steps",
        python,
    )


@functools.cache
def _result_type(method: Callable[..., object]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(method)["return"])
