"""The parent's handle on one worker process, and typed calls to the service in it."""

import contextlib
import errno
import functools
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast, get_type_hints

import psutil
from pydantic import TypeAdapter

import backbench_runners
from backbench import machine
from backbench.backends.workspace import Limits
from backbench.errors import CaseError
from backbench.measure import windows_job
from backbench_runners.worker import Service, encode

_S = TypeVar("_S")
_BOOT = Path(backbench_runners.__file__).with_name("boot.py")
_WATCH_S = 0.25
_START_S = 60.0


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
    ) -> None:
        """Start the process, which then builds the service from `arguments` in the background."""
        self._service, self._limits, self._is_ready = service, limits, False
        self.remote = cast(_S, Remote(self.call))
        name = (
            service.name
            if isinstance(service, Service)
            else f"{service.__module__}:{service.__name__}"
        )
        self._oom_kills = machine.oom_kills()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `close`
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        # NumPy's BLAS starts a pool on import, whose threads spin beside the runtime's.
        pools = dict.fromkeys(("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
        self._popen = subprocess.Popen(
            [python, "-P", str(_BOOT), name, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | pools,
            # A group of its own keeps Ctrl-C for the parent. If the parent dies the group is
            # orphaned, and POSIX then hangs up on its stopped processes.
            process_group=None if sys.platform == "win32" else 0,
        )
        self._process = psutil.Process(self._popen.pid)
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            pid = self._reply("starting", _START_S)
            # On Windows a virtual environment's python.exe only launches the real one.
            if sys.platform == "win32":
                self._process = psutil.Process(pid)
            windows_job.adopt(pid)
            self._send("open", arguments, {})
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait_until_ready(self) -> None:
        if not self._is_ready:
            # Importing a runtime is not the model's doing, so it gets more than a short time limit.
            self._reply("open", max(self._limits.timeout_s, _START_S))
            self._is_ready = True

    def call(self, method: str, /, *arguments: object, **keywords: object) -> Any:
        """Call a method by its name. Use `remote`, whose calls the type checker sees."""
        self.wait_until_ready()
        self._send(method, arguments, keywords)
        result = self._reply(method, self._limits.timeout_s)
        if isinstance(self._service, Service):
            return result
        return _result_type(getattr(self._service, method)).validate_python(result)

    def rss_mib(self) -> float:
        return self._process.memory_info().rss / 2**20

    def suspend(self) -> None:
        """Stop the process, since a waiting runtime's threads spin and slow the timed one."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.suspend()

    def resume(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.resume()

    def close(self) -> None:
        with contextlib.suppress(psutil.Error):
            for process in [*self._process.children(recursive=True), self._process]:
                process.kill()
        self._popen.kill()
        self._popen.wait()
        assert self._popen.stdin
        with contextlib.suppress(OSError):
            self._popen.stdin.close()
        self._log.close()

    def _send(self, method: str, arguments: Sequence[object], keywords: object) -> None:
        assert self._popen.stdin
        if self._popen.stdin.closed or self._popen.returncode is not None:
            raise CaseError("crash", "the worker has ended")
        request = {"method": method, "arguments": arguments, "keywords": keywords}
        with contextlib.suppress(OSError):  # if it has died, the reply says how
            self._popen.stdin.write(json.dumps(request, default=encode).encode() + b"\n")
            self._popen.stdin.flush()

    def _listen(self) -> None:
        assert self._popen.stdout
        with self._popen.stdout as lines:
            for line in lines:
                if line.startswith((b'{"result"', b'{"error"')):  # not a start-up script's chatter
                    self._replies.put(line)
        self._replies.put(b"")

    def _reply(self, step: str, timeout_s: float) -> Any:
        step = step.replace("_", " ")
        line = self._wait(step, timeout_s)
        if not line:
            raise self._crash(step)
        reply = json.loads(line)
        if reply.get("error") == "disk_full":
            raise OSError(errno.ENOSPC, reply["message"], reply["filename"])
        if "error" in reply:
            raise CaseError(reply["error"], reply["message"])
        return reply["result"]

    def _wait(self, step: str, timeout_s: float) -> bytes:
        # Counted in ticks, so that time spent under Ctrl-Z or asleep is not a time-out.
        waited_s = 0.0
        while waited_s < timeout_s:
            started = time.monotonic()
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=min(_WATCH_S, timeout_s - waited_s))
            waited_s += min(time.monotonic() - started, 2 * _WATCH_S)
            self._check_memory()
        self.close()
        raise CaseError("timeout", f"timed out after {timeout_s:g} s in `{step}`; see --timeout")

    def _check_memory(self) -> None:
        limit_mib = self._limits.memory_mib
        with contextlib.suppress(psutil.Error):
            if limit_mib and self.rss_mib() > limit_mib:
                self.close()
                raise over_limit(limit_mib)

    def _crash(self, step: str) -> CaseError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(5)
        code = self._popen.returncode
        if machine.oom_kills() != self._oom_kills:
            return CaseError(
                "out_of_memory", f"out of memory: the system killed the worker in `{step}`"
            )
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        log_tail = " ".join(self._log.read().decode(errors="replace").split())
        how = signal.strsignal(-code) if code and code < 0 else f"exit code {code}"
        reason = f"the worker crashed ({how}) in `{step}`"
        return CaseError("crash", f"{reason}: {log_tail}" if log_tail else reason)


@functools.cache
def _result_type(method: Callable[..., object]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(method)["return"])


def over_limit(limit_mib: float) -> CaseError:
    return CaseError(
        "out_of_memory", f"out of memory: over the --memory-limit of {limit_mib:g} MiB"
    )
