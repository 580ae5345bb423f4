"""Describes this machine: its hardware, its software, and the cores and memory that may be used."""

import contextlib
import functools
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from backbench.files import content_key
from backbench.models.cache import Cache
from backbench.records.schema import Git, Machine
from backbench.version import VERSION
from backbench_runners import macos

_CGROUPS = Path("/sys/fs/cgroup")
# py-cpuinfo2 sleeps to count the clock's ticks, and that figure is not used.
_CPUINFO = """
import runpy, time
time.sleep = lambda _: None
runpy.run_module("cpuinfo", run_name="__main__")
"""
# It runs x86-64 code that returns CPUID's EAX: push rbx; mov eax, leaf; mov ecx, subleaf; cpuid;
# pop rbx; ret.
_CPUID_EAX = """
import ctypes, cpuinfo
instructions = bytes.fromhex("53 b8{:02x}000000 b9{:02x}000000 0fa2 5b c3")
code = cpuinfo.ASM(ctypes.c_uint32, (), [instructions])
code.compile()
print(code.run())
"""
_AVX_VNNI_BIT = 4  # in leaf 7, subleaf 1


def describe_machine(cache: Cache) -> Machine:
    cpu = _cpu_name(cache)
    plugged_in = getattr(psutil.sensors_battery(), "power_plugged", None)
    name = os.environ.get("BACKBENCH_MACHINE", "").strip() or None
    return Machine(
        machine_id=machine_id(name or platform.node(), cpu, platform.system()),
        name=name,
        hardware_id=hardware_id(cache),
        cpu=cpu,
        architecture=platform.machine(),
        logical_cpus=psutil.cpu_count(),
        usable_cores=usable_cores(),
        memory_mib=psutil.virtual_memory().total >> 20,
        os=platform.platform(),
        power_mode=_power_mode(),
        on_battery=None if plugged_in is None else not plugged_in,
    )


def hardware_id(cache: Cache) -> str:
    """Name this kind of machine. Unlike `describe_machine`, it is cheap enough for every case."""
    memory_gib = round((psutil.virtual_memory().total >> 20) / 1024)
    cpu = _cpu_name(cache), _cpu(cache).get("flags"), psutil.cpu_count()
    return content_key(*cpu, memory_gib, platform.system())[:12]


def machine_id(name: str | None, cpu: str | None, system: str | None) -> str:
    return content_key(name, cpu, system)[:12]


def int8_saturates(cache: Cache) -> bool:
    """Say whether this is an x86 CPU without VNNI, whose 16-bit sums of int8 products overflow."""
    x86 = platform.machine().casefold() in ("x86_64", "amd64")
    cpu = _cpu(cache)
    return x86 and not (cpu.get("avx_vnni") or any("vnni" in f for f in cpu.get("flags", [])))


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Look up the versions of backbench, of Python, and of the libraries that are installed."""
    found = {"backbench": VERSION, "python": platform.python_version()}
    for name in ("numpy", "onnx", *libraries):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def git_state(folder: Path) -> Git | None:
    git = ("git", "-C", str(folder))
    if not (commit := _output(*git, "rev-parse", "HEAD")):
        return None
    changes = _output(*git, "--no-optional-locks", "status", "--porcelain", "-uno")
    return Git(commit=commit, dirty=bool(changes))


def _cpu_name(cache: Cache) -> str | None:
    return _cpu(cache).get("brand_raw") or platform.processor() or None


@functools.lru_cache(maxsize=1)
def _cpu(cache: Cache) -> dict[str, Any]:
    """Describe the CPU with py-cpuinfo2, which is so slow that its answer is cached per boot."""

    def ask(folder: Path) -> None:
        import cpuinfo

        text = _output(sys.executable, "-P", "-c", _CPUINFO, "--json")
        info = json.loads(text) if text else cpuinfo.get_cpu_info()
        kept = {key: info[key] for key in ("brand_raw", "flags") if key in info}
        # Only Linux lists this flag. It stays out of `flags`, on which `hardware_id` depends.
        if sys.platform != "linux" and "avx2" in kept.get("flags", []):
            kept["avx_vnni"] = bool(_cpuid_eax(7, 1) >> _AVX_VNNI_BIT & 1)
        (folder / "cpu.json").write_text(json.dumps(kept), encoding="utf-8")

    key = content_key(platform.node(), psutil.boot_time() // 60)
    cached = cache.get("cpu", key, "this machine's CPU", ask)
    return dict(json.loads((cached / "cpu.json").read_bytes()))


def _cpuid_eax(leaf: int, subleaf: int) -> int:
    """Ask an x86 CPU, in another process in case the system forbids that. A failure gives 0."""
    return int(_output(sys.executable, "-P", "-c", _CPUID_EAX.format(leaf, subleaf)) or 0)


def _power_mode() -> str | None:
    if sys.platform == "win32":
        scheme = _output("powercfg", "/getactivescheme", encoding="oem")  # a name in any language
        found = re.search(r"\((.+)\)", scheme or "")
    elif sys.platform == "darwin":
        found = re.search(r"((?:low)?powermode\s+\d)", _output("pmset", "-g") or "")
    else:
        governor = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
        found = re.search(r"(.+)", read(governor) or "")
    return " ".join(found[1].split()) if found else None


def _output(*command: str, encoding: str = "utf-8") -> str | None:
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            encoding=encoding,
            errors="replace",
            timeout=30,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()


def usable_cores() -> int:
    """Count the physical cores in the affinity mask, capped by the container's quota.

    A Mac's efficiency cores don't count, since a pool of threads waits for its slowest.
    """
    if sys.platform == "linux":
        topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        cores = len({read(Path(topology.format(cpu))) or cpu for cpu in os.sched_getaffinity(0)})
    elif sys.platform == "darwin" and (fast := macos.performance_cores()):
        cores = fast
    else:
        cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
        if sys.platform == "win32":  # macOS has no affinity mask
            cores = min(cores, len(psutil.Process().cpu_affinity()))
    return max(1, min([cores, *map(int, cpu_quotas(control_groups("cpu")))]))


def available_mib() -> float:
    return min([psutil.virtual_memory().available, *memory_left(control_groups("memory"))]) / 2**20


def cpu_quotas(groups: list[Path]) -> list[float]:
    quotas = []
    for group in groups:
        version_1 = f"{read(group / 'cpu.cfs_quota_us')} {read(group / 'cpu.cfs_period_us')}"
        quota, period = (read(group / "cpu.max") or version_1).split()
        if quota.isdecimal():
            quotas.append(int(quota) / int(period))
    return quotas


def memory_left(groups: list[Path]) -> list[int]:
    """Return each limit, less the memory under it that can't be reclaimed."""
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


def control_groups(controller: str, pid: int | None = None) -> list[Path]:
    """List a process's control group and the ones above it, whose limits also apply."""
    groups = []
    for line in (read(Path("/proc", str(pid or "self"), "cgroup")) or "").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = _CGROUPS / (controllers and controller), Path(name.lstrip("/"))
            groups += [root / part for part in (own, *own.parents)]
    return groups
