"""How a worker names its own process, so that the parent can find it behind a wrapper."""

import os
import sys
from pathlib import Path


def pid_namespace(pid: int | None = None) -> str | None:
    """Name the set of process ids that a process sees. A container or another machine has its own.

    Only Linux has several, so elsewhere this is the machine's name. None stands for unknown.
    """
    if sys.platform == "linux":
        try:
            boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="utf-8").strip()
            return f"{boot} {Path('/proc', str(pid or 'self'), 'ns/pid').readlink()}"
        except OSError:
            return None
    elif sys.platform == "win32":
        return os.environ.get("COMPUTERNAME")
    else:
        return os.uname().nodename
