"""One worker's process and its pipes: requests and replies, time and memory limits, and its end."""

import contextlib
import errno
import json
import os
import queue
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

import psutil

import backbench_runners
from backbench.errors import CaseError
from backbench.measure import transcript, windows_job
from backbench.measure.identity import find_worker
from backbench.measure.oom_kills import OomWatch, counters_of
from backbench_runners.readings import memory_mib
from backbench_runners.worker import encode

START_S = 60.0
_BOOT = Path(backbench_runners.__file__).with_name("boot.py")
_RUNNER_SERVICE = "backbench_runners.service:RunnerService"
_WATCH_S = 0.25
_EXIT_S = 5.0
_SHELL_SIGNAL_BASE = 128
_WINDOWS_CRASHES = {
    0xC0000005: "access violation",
    0xC0000017: "no memory",
    0xC000001D: "illegal instruction",
    0xC0000094: "division by zero",
    0xC00000FD: "stack overflow",
    0xC0000135: "a DLL is missing",
    0xC0000374: "heap corruption",
    0xC0000409: "aborted",
}
_LEAST_WINDOWS_STATUS = 0x80000000


class Started(Protocol):
    """The part of `subprocess.Popen` that a connection uses."""

    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def wait(self, timeout: float | None = None) -> int: ...
    def kill(self) -> None: ...


Start = Callable[[IO[bytes], str], Started]
"""Starts a worker, given the file for its log and the token that marks it."""


def new_process(python: str, service_name: str, pass_fds: Sequence[int] = ()) -> Start:
    # NumPy's BLAS starts a pool on import, whose threads spin beside the runtime's.
    pools = {"OPENBLAS_NUM_THREADS": "1"}
    # On a Mac that BLAS is Accelerate, which Core ML computes with too. Any runner may reach
    # Core ML, through a pipeline's stage or a provider of ONNX Runtime's.
    if service_name != _RUNNER_SERVICE:
        pools["VECLIB_MAXIMUM_THREADS"] = "1"
    return lambda log, token: subprocess.Popen(
        [python, str(_BOOT), service_name, token],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        env=os.environ | pools | {"PYTHONIOENCODING": "utf-8:backslashreplace"},  # for its log
        pass_fds=pass_fds,
        # A group of its own keeps Ctrl-C for the parent. If the parent dies the group is
        # orphaned, and POSIX then hangs up on its stopped processes.
        process_group=None if sys.platform == "win32" else 0,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


class Connection:
    """Any error, crash or hang in the worker is raised as a CaseError."""

    process: psutil.Process | None = None
    """The worker itself, or None if it runs where this process can't signal it."""
    is_wrapped = False
    """Whether the program that was started is not the worker, but has started it."""

    def __init__(self, start: Start, memory_mib: float | None = None) -> None:
        self._memory_mib, self._has_ended = memory_mib, False
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._oom = OomWatch(counters_of(os.getpid()))
        self._job = contextlib.ExitStack()
        token = secrets.token_hex(8)
        with contextlib.ExitStack() as undo:
            self._log = undo.enter_context(tempfile.TemporaryFile())
            self._started = start(self._log, token)
            self._own: list[psutil.Process] = []
            undo.callback(self.close)
            threading.Thread(target=self._listen, daemon=True).start()
            with contextlib.suppress(psutil.NoSuchProcess):
                self._own.append(psutil.Process(self._started.pid))
            self._identify(self.reply("starting", START_S), token)
            undo.pop_all()

    def send(self, method: str, arguments: Sequence[object] = (), keywords: object = None) -> None:
        assert self._started.stdin
        if self._has_ended:
            raise CaseError("crash", "the worker has ended")
        request = {"method": method, "arguments": arguments, "keywords": keywords or {}}
        if transcript.is_wanted():
            request["wants_replies"] = True
        self._oom.before_request()
        with contextlib.suppress(OSError):  # if it has died, the reply says how
            self._started.stdin.write(json.dumps(request, default=encode).encode() + b"\n")
            self._started.stdin.flush()

    def reply(self, step: str, timeout_s: float) -> Any:
        step = step.replace("_", " ")
        line = self._wait(step, timeout_s)
        if not line:
            self._replies.put(line)
            raise self._crash(step)
        self._oom.after_reply()
        reply = json.loads(line)
        transcript.keep_replies(reply.get("replies", []))
        if reply.get("error") == "disk_full":
            raise OSError(errno.ENOSPC, reply["message"], reply["filename"])
        if "error" in reply:
            raise CaseError(reply["error"], reply["message"])
        return reply["result"]

    def rss_mib(self) -> float:
        """Read the worker's size as it does itself, which on a Mac is its footprint."""
        if not self.process or (mib := memory_mib(self.process)) is None:
            raise psutil.AccessDenied(msg="the worker can't be seen from here")
        return mib

    def close(self) -> None:
        self._has_ended = True
        doomed, self._own = self._own, []
        for process in list(doomed):
            with contextlib.suppress(psutil.Error):
                doomed += process.children(recursive=True)
        for process in reversed(doomed):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._started.kill()
        self._started.wait()
        self._job.close()
        if sys.platform == "win32":  # a launcher may end before the worker has closed its files
            with contextlib.suppress(psutil.Error):
                psutil.wait_procs(doomed, _EXIT_S)
        assert self._started.stdin
        with contextlib.suppress(OSError):
            self._started.stdin.close()  # a worker that can't be signalled ends on this
        transcript.keep_log(self._log)
        self._log.close()

    def _identify(self, greeting: dict[str, Any], token: str) -> None:
        for started in self._own[:1]:
            self.process = find_worker(started, greeting["pid"], greeting["namespace"], token)
            self.is_wrapped = self.process is not started
        if self.process:
            self._job.enter_context(windows_job.holding(self.process.pid))
        if self.is_wrapped:  # a wrapper may have given the worker a control group of its own
            self._oom = OomWatch(counters_of(self.process.pid if self.process else None))
            self._own += filter(None, [self.process])

    def _listen(self) -> None:
        assert self._started.stdout
        with self._started.stdout as lines:
            for line in lines:
                if line.startswith((b'{"result"', b'{"error"')):  # not a start-up script's chatter
                    self._replies.put(line)
        self._replies.put(b"")

    def _wait(self, step: str, timeout_s: float) -> bytes:
        # Counted in ticks, so that time spent under Ctrl-Z or asleep is not a time-out.
        waited_s, is_gone = 0.0, False
        while waited_s < timeout_s:
            started = time.monotonic()
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=min(_WATCH_S, timeout_s - waited_s))
            if is_gone:  # something that has outlived the worker holds its pipe open
                return b""
            waited_s += min(time.monotonic() - started, 2 * _WATCH_S)
            self._check_memory()
            is_gone = bool(self.is_wrapped and self.process and not self.process.is_running())
        self.close()
        raise CaseError("timeout", f"timed out after {timeout_s:g} s in `{step}`; see --timeout")

    def _check_memory(self) -> None:
        with contextlib.suppress(psutil.Error):
            if self._memory_mib and self.rss_mib() > self._memory_mib:
                self.close()
                raise over_limit(self._memory_mib)

    def _crash(self, step: str) -> CaseError:
        if self._has_ended:
            return CaseError("crash", "the worker has ended")
        self._has_ended, code = True, None
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = self._started.wait(_EXIT_S)
        signal_number = self._signal_of(code)
        if self._oom.explains(signal_number):
            return CaseError(
                "out_of_memory", f"out of memory: the system killed the worker in `{step}`"
            )
        start = self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        words = self._log.read().decode(errors="replace").split()
        log_tail = " ".join(words[1:] if start else words)  # the first may be half of a path
        if signal_number:
            how = f" ({signal.strsignal(signal_number)})"
        else:
            how = "" if code is None else f" ({describe_exit(code)})"
        reason = f"the worker crashed{how} in `{step}`"
        return CaseError("crash", f"{reason}: {log_tail}" if log_tail else reason)

    def _signal_of(self, code: int | None) -> int | None:
        """Return the signal that ended the worker. A wrapper passes it on as a shell does."""
        if sys.platform == "win32":
            return None
        if code and code < 0:
            return -code
        if code and self.is_wrapped and code - _SHELL_SIGNAL_BASE in signal.valid_signals():
            return code - _SHELL_SIGNAL_BASE
        return None


def describe_exit(code: int) -> str:
    """Describe an exit code. On Windows, that of a crash is a status, which is written in hex."""
    if code < _LEAST_WINDOWS_STATUS:
        return f"exit code {code}"
    return ", ".join(filter(None, [_WINDOWS_CRASHES.get(code), f"status 0x{code:08X}"]))


def over_limit(limit_mib: float) -> CaseError:
    return CaseError(
        "out_of_memory", f"out of memory: over the --memory-limit of {limit_mib:g} MiB"
    )
