"""The cores and memory that this process may really use, containers included."""

import contextlib
import os
import sys
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Physical cores in the affinity mask, capped by the container's quota."""
    if sys.platform == "linux":
        topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        cores = len({read(Path(topology.format(cpu))) or cpu for cpu in os.sched_getaffinity(0)})
    else:
        cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
        with contextlib.suppress(AttributeError):  # macOS has no affinity mask
            cores = min(cores, len(psutil.Process().cpu_affinity()))
    return max(1, min([cores, *map(int, cpu_quotas(_cgroups("cpu")))]))


def available_mib() -> float:
    return min([psutil.virtual_memory().available, *memory_left(_cgroups("memory"))]) / 2**20


def oom_kills() -> str | None:
    """Linux's count of processes killed for want of memory."""
    counters = (read(Path("/proc/vmstat")) or "").splitlines()
    return next((line for line in counters if line.startswith("oom_kill ")), None)


def cpu_quotas(groups: list[Path]) -> list[float]:
    quotas = []
    for group in groups:
        version_1 = f"{read(group / 'cpu.cfs_quota_us')} {read(group / 'cpu.cfs_period_us')}"
        quota, period = (read(group / "cpu.max") or version_1).split()
        if quota.isdecimal():
            quotas.append(int(quota) / int(period))
    return quotas


def memory_left(groups: list[Path]) -> list[int]:
    """Each limit, less the memory under it that can't be reclaimed."""
    left = []
    for group in groups:
        limit = read(group / "memory.max") or read(group / "memory.limit_in_bytes") or ""
        if limit.isdecimal():
            usage = dict(line.split() for line in (read(group / "memory.stat") or "").splitlines())
            left.append(int(limit) - int(usage.get("anon") or usage.get("total_rss") or 0))
    return left


def read(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8").strip()
    except OSError:
        return None


def _cgroups(controller: str) -> list[Path]:
    """This process's control group and the ones above it, whose limits also apply."""
    groups = []
    for line in (read(Path("/proc/self/cgroup")) or "").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = _CGROUPS / (controllers and controller), Path(name.lstrip("/"))
            groups += [root / part for part in (own, *own.parents)]
    return groups
