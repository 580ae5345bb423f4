"""Runs backbench for the checks, and holds what a check finds."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backbench.backends.workspace import Limits
from backbench.jobs.run import Progress, Settings, run
from backbench.records.row import Row
from backbench.records.schema import Selection

_SMALL_PARENT = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@dataclass(frozen=True)
class Finding:
    target: str
    measured: str
    met: bool | None
    """Whether the target is met, or None for a figure that has no target."""


def report(findings: Iterable[Finding]) -> bool:
    """Print each finding as it comes, and say whether a target was missed."""
    missed = False
    for finding in findings:
        verdict = {True: "met", False: "MISSED", None: "noted"}[finding.met]
        print(f"{verdict:7}{finding.target}: {finding.measured}", flush=True)
        missed |= finding.met is False
    return missed


def output(folder: Path, *command: object) -> str:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} ended with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr}")
    return done.stdout


def backbench(folder: Path, *arguments: object) -> str:
    return output(folder, sys.executable, "-m", "backbench", *arguments)


def cost(folder: Path, *arguments: object) -> tuple[float, float]:
    """Return a command's seconds and peak MiB. A small parent starts it, as peaks are inherited."""
    command = (sys.executable, "-m", "backbench", *arguments)
    started = time.perf_counter()
    peak_kib = output(folder, sys.executable, "-c", _SMALL_PARENT, *command)
    return time.perf_counter() - started, int(peak_kib) / 1024


def cases(folder: Path, *arguments: object) -> list[dict[str, Any]]:
    return list(json.loads(backbench(folder, "run", "--json", *arguments))["cases"])


def run_here(source: Path, progress: Progress | None = None) -> Row:
    """Make a quick run on onnxruntime:cpu in fp32, with this process as the workers' parent."""
    selection = Selection(
        scenarios=[str(source)], targets=["onnxruntime:cpu"], precisions=["fp32"], quick=True
    )
    (row,) = run(selection, Settings(results=source.parent, limits=Limits()), progress).rows
    return row
