"""Runs the user's build command in one side's tree."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.exchange.git import Environment, environment
from backbench.measure import windows_job

_LAST_LINES = 5
_MOST_CHARACTERS = 300
_GRACE_S = 3
"""How long an interrupted command gets to remove what it has half written."""


class BuildError(BackbenchError):
    def __init__(self, side: str, code: int, last_lines: list[str]) -> None:
        how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        lead = ", and its output ends with:" if last_lines else ", and printed nothing"
        quoted = [f"  {line[:_MOST_CHARACTERS]}" for line in last_lines]
        super().__init__("\n".join([f"--build failed in {side}: the command {how}{lead}", *quoted]))
        self.last_lines = last_lines


@dataclass(frozen=True)
class BuildCommand:
    text: str
    """A line for the system's shell."""
    show: Callable[[str], None]
    """Receives each line that the command prints."""

    def run(self, side: str, folder: Path, env: Environment) -> None:
        """Run the command to its end, and leave none of its processes to disturb the timing."""
        self.show(f"Building {side}: {self.text}")
        last_lines = deque[str](maxlen=_LAST_LINES)
        process = subprocess.Popen(
            self.text,
            shell=True,
            cwd=folder,
            # Python would otherwise hold back what it prints until after its traceback.
            env=environment({"PYTHONUNBUFFERED": "1", **env}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        reader = threading.Thread(target=self._relay, args=(process, last_lines), daemon=True)
        try:
            with windows_job.holding(process.pid):
                reader.start()
                try:
                    process.wait()
                except KeyboardInterrupt:
                    _signal_all(process, signal.SIGINT)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_GRACE_S)
                    raise
        finally:
            if sys.platform != "win32":
                _signal_all(process, signal.SIGKILL)
            process.kill()
            process.wait()
        reader.join(_GRACE_S)  # a daemon that the command started may keep the pipe open
        if process.returncode:
            raise BuildError(side, process.returncode, list(last_lines))

    def _relay(self, process: "subprocess.Popen[bytes]", last_lines: deque[str]) -> None:
        assert process.stdout
        with process.stdout as pipe:
            for raw in pipe:
                # A progress bar redraws itself after each carriage return.
                line = raw.decode(errors="replace").rstrip().rpartition("\r")[2]
                if line:
                    last_lines.append(line)
                with contextlib.suppress(OSError, ValueError):  # the command must not block
                    self.show(line)


def _signal_all(process: "subprocess.Popen[bytes]", number: int) -> None:
    """Signal the command and its children. On Windows, the console and the job object do that."""
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
