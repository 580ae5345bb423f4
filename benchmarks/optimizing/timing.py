"""Times several ways of running a model in bare loops, in turns, in fresh processes."""

import contextlib
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import scipy.stats

from benchmarks.optimizing.peers import ROOT
from benchmarks.optimizing.plain import Way

_WIDEST_TIE = 1.5


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f}× ({self.low:.2f} to {self.high:.2f})"

    @property
    def outcome(self) -> str:
        if self.low > 1:
            return "faster"
        if self.high < 1:
            return "slower"
        return "tie" if self.high <= _WIDEST_TIE * self.low else "too noisy to tell"

    @property
    def is_no_slower(self) -> bool | None:
        return {"faster": True, "tie": True, "slower": False}.get(self.outcome)


def speedup(own_ms: Sequence[float], other_ms: Sequence[float]) -> Ratio:
    """Give the geometric mean of the rounds' ratios, with its 95% t interval."""
    logs = np.log(other_ms) - np.log(own_ms)
    margin = scipy.stats.t.ppf(0.975, len(logs) - 1) * scipy.stats.sem(logs)
    return Ratio(*(float(np.exp(logs.mean() + offset)) for offset in (0, -margin, margin)))


def one_round(ways: Sequence[Way], problem_file: Path, turns: int) -> dict[Way, float]:
    """Give each way's median in a new process. The others are suspended, as idle threads spin."""
    times: dict[Way, list[float]] = {way: [] for way in ways}
    with contextlib.ExitStack() as stack:
        processes = {}
        for way in ways:
            command, pipe = way.command("time", problem_file), subprocess.PIPE
            process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, cwd=ROOT)
            processes[way] = stack.enter_context(process)
            stack.callback(process.kill)
        for way, process in processes.items():
            _read_and_suspend(way, process)
        for turn in range(turns):
            for way in ways if turn % 2 else reversed(ways):
                process = processes[way]
                assert process.stdin
                psutil.Process(process.pid).resume()
                process.stdin.write(b"\n")
                times[way] += _read_and_suspend(way, process)
    return {way: float(np.median(found)) for way, found in times.items()}


def _read_and_suspend(way: Way, process: subprocess.Popen[bytes]) -> list[float]:
    assert process.stdout
    if not (line := process.stdout.readline()):
        sys.exit(f"{way} ended with {process.wait()} while it was timed")
    psutil.Process(process.pid).suspend()
    return list(map(float, line.split()))
