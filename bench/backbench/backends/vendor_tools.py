"""Runs a vendor's own benchmarking tool, for `devices --check` to compare latencies with."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backbench.errors import CaseError
from backbench.records.row import Row
from backbench_runners.protocol import LoadSpec, Settings

SECONDS = 1
"""How long a tool should time calls for."""
_LAST_LINES = 5


@dataclass(frozen=True, kw_only=True)
class TimedCase:
    """A static case that backbench has just timed, in single calls."""

    spec: LoadSpec
    settings: Settings
    """What its runner passed to the runtime."""
    row: Row
    python: str
    """The interpreter that has the runtime."""
    folder: Path
    """A scratch folder."""
    timeout_s: float


@dataclass(frozen=True, kw_only=True)
class CallTimes:
    """A tool's times of a call, from inputs in host memory to outputs in host memory."""

    tool: str
    min_ms: float | None
    median_ms: float


def find_tool(names: Sequence[str], timed: TimedCase, advice: str) -> str:
    """Look beside the interpreter, whose tool has the runtime's version, and then on the PATH."""
    beside = Path(timed.python).parent
    folders = os.pathsep.join([str(beside), str(beside / "Scripts"), *os.get_exec_path()])
    if tool := next(filter(None, (shutil.which(name, path=folders) for name in names)), None):
        return tool
    raise CaseError("runtime_missing", f"{names[0]} is not installed; {advice}")


def run_tool(command: Sequence[str], timed: TimedCase, may_fail: bool = False) -> str:
    """Return all that a tool prints, or raise a CaseError."""
    name = Path(command[0]).stem
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            cwd=timed.folder,
            timeout=timed.timeout_s,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise CaseError("timeout", f"{name} timed out after {timed.timeout_s:g} s") from None
    except OSError as error:
        raise CaseError("runtime_missing", f"{name} can't be started: {error}") from error
    if done.returncode and not may_fail:
        raise CaseError("error", f"{name} ended with code {done.returncode}: {_end(done.stdout)}")
    return done.stdout


def no_times(tool: str, output: str) -> CaseError:
    return CaseError("error", f"{tool} printed no latency: {_end(output)}")


def _end(output: str) -> str:
    return " ".join(" ".join(output.strip().splitlines()[-_LAST_LINES:]).split())
