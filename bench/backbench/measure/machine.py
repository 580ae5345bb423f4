"""What a run records about the machine and the checkout."""

import contextlib
import json
import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import backbench
from backbench.measure import resources
from backbench.models.cache import Cache, content_key
from backbench.store.records import Git, Machine

_LIBRARIES = ("numpy", "onnx", "onnxruntime", "openvino", "nncf", "coremltools", "onnx2coreml")


def describe(cache: Cache) -> Machine:
    cpu = _cpu(cache).get("brand_raw") or platform.processor() or None
    memory_mib = psutil.virtual_memory().total >> 20
    hardware = (cpu, _cpu(cache).get("flags"), psutil.cpu_count(), round(memory_mib / 1024))
    battery = psutil.sensors_battery()
    name = os.environ.get("BACKBENCH_MACHINE", "").strip() or None
    return Machine(
        machine_id=machine_id(name or platform.node(), cpu, platform.system()),
        name=name,
        hardware_id=content_key(*hardware, platform.system())[:12],
        cpu=cpu,
        architecture=platform.machine(),
        logical_cpus=psutil.cpu_count(),
        usable_cores=resources.usable_cores(),
        memory_mib=memory_mib,
        os=platform.platform(),
        power_mode=_power_mode(),
        on_battery=None
        if not battery or battery.power_plugged is None
        else not battery.power_plugged,
    )


def machine_id(name: str | None, cpu: str | None, system: str | None) -> str:
    return content_key(name, cpu, system)[:12]


def int8_saturates(cache: Cache) -> bool:
    """Without VNNI, x86 sums pairs of uint8 x int8 products in 16 bits, which can overflow."""
    x86 = platform.machine().casefold() in ("x86_64", "amd64")
    return x86 and not any("vnni" in flag for flag in _cpu(cache).get("flags", []))


def versions() -> dict[str, str]:
    found = {"backbench": backbench.__version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def git_state(folder: Path) -> Git | None:
    commit = _output("git", "-C", str(folder), "rev-parse", "HEAD")
    if not commit:
        return None
    changes = _output(
        "git", "-C", str(folder), "--no-optional-locks", "status", "--porcelain", "-uno"
    )
    return Git(commit=commit, dirty=bool(changes))


def _cpu(cache: Cache) -> dict[str, Any]:
    """Kept until the next boot, because py-cpuinfo takes over a second."""

    def ask(folder: Path) -> None:
        import cpuinfo

        info = cpuinfo.get_cpu_info()
        kept = {key: info[key] for key in ("brand_raw", "flags") if key in info}
        (folder / "cpu.json").write_text(json.dumps(kept), encoding="utf-8")

    key = content_key(platform.node(), psutil.boot_time() // 60)
    return dict(
        json.loads((cache.get("cpu", key, "this machine's CPU", ask) / "cpu.json").read_bytes())
    )


def _power_mode() -> str | None:
    if sys.platform == "win32":
        found = re.search(r"\((.+)\)", _output("powercfg", "/getactivescheme") or "")
    elif sys.platform == "darwin":
        found = re.search(r"((?:low)?powermode\s+\d)", _output("pmset", "-g") or "")
    else:
        governor = Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
        found = re.search(r"(.+)", resources.read(governor) or "")
    return " ".join(found[1].split()) if found else None


def _output(*command: str) -> str | None:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
