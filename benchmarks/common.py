"""What the checks share."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SMALL_PARENT = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@dataclass(frozen=True)
class Finding:
    target: str
    measured: str
    met: bool | None
    """None for a figure that has no target."""


def output(folder: Path, *command: object) -> str:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} ended with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr}")
    return done.stdout


def backbench(folder: Path, *arguments: object) -> str:
    return output(folder, sys.executable, "-m", "backbench", *arguments)


def cost(folder: Path, *arguments: object) -> tuple[float, float]:
    """Seconds and peak MiB. A child inherits its parent's peak, so a small parent starts it."""
    command = (sys.executable, "-m", "backbench", *arguments)
    started = time.perf_counter()
    peak_kib = output(folder, sys.executable, "-c", _SMALL_PARENT, *command)
    return time.perf_counter() - started, int(peak_kib) / 1024


def cases(folder: Path, *arguments: object) -> list[dict[str, Any]]:
    return list(json.loads(backbench(folder, "run", "--json", *arguments))["cases"])
