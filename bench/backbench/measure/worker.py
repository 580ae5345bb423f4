"""The parent's handle on one worker process."""

import contextlib
import errno
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

import backbench_runners
from backbench.errors import CaseError
from backbench.measure import resources, windows_job

RUNNER_SERVICE = "backbench_runners.service:RunnerService"
_BOOT = Path(backbench_runners.__file__).with_name("boot.py")
_WATCH_S = 0.25
_START_S = 60.0


@dataclass(frozen=True)
class Limits:
    timeout_s: float = 900.0
    """For one step: a load, a first call, a block of calls."""
    memory_mib: float | None = None


class Worker:
    """Whatever goes wrong in the worker, be it an error, a crash or a hang, is a CaseError."""

    def __init__(self, service: str, limits: Limits, python: str = sys.executable) -> None:
        self._limits = limits
        self._oom_kills = resources.oom_kills()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `close`
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        # NumPy's BLAS starts a pool on import, whose threads spin beside the runtime's.
        pools = dict.fromkeys(("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
        self._popen = subprocess.Popen(
            [python, "-P", str(_BOOT), service, str(os.getpid())],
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
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, method: str, **arguments: Any) -> Any:
        return self.begin(method, **arguments)()

    def begin(self, method: str, **arguments: Any) -> Callable[[], Any]:
        """Send a request. What is returned waits for its result."""
        assert self._popen.stdin
        if self._popen.stdin.closed or self._popen.returncode is not None:
            raise CaseError("crash", "the worker has ended")
        request = json.dumps({"method": method, "arguments": arguments}, default=str)
        with contextlib.suppress(OSError):  # if it has died, the reply says how
            self._popen.stdin.write(request.encode() + b"\n")
            self._popen.stdin.flush()
        importing = method == "open"  # not the model's doing, so not held to its time limit
        return lambda: self._reply(method, max(self._limits.timeout_s, _START_S * importing))

    def rss_mib(self) -> float:
        return self._process.memory_info().rss / 2**20

    def suspend(self) -> None:
        """Runtimes spin their thread pools while they wait, which would slow the timed one."""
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
            raise self._death(step)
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

    def _death(self, step: str) -> CaseError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(5)
        code = self._popen.returncode
        if resources.oom_kills() != self._oom_kills:
            return CaseError(
                "out_of_memory", f"out of memory: the system killed the worker in `{step}`"
            )
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        last_words = " ".join(self._log.read().decode(errors="replace").split())
        how = signal.strsignal(-code) if code and code < 0 else f"exit code {code}"
        reason = f"the worker crashed ({how}) in `{step}`"
        return CaseError("crash", f"{reason}: {last_words}" if last_words else reason)


def over_limit(limit_mib: float) -> CaseError:
    return CaseError(
        "out_of_memory", f"out of memory: over the --memory-limit of {limit_mib:g} MiB"
    )
