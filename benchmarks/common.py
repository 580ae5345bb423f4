"""What the checks share."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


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


def cases(folder: Path, *arguments: object) -> list[dict[str, Any]]:
    return list(json.loads(backbench(folder, "run", "--json", *arguments))["cases"])
