"""Says whether the CPU has instructions for 16-bit arithmetic, which runtimes otherwise emulate.

Flags are spelled as Linux spells them, on every system.
"""

import ctypes
import functools
import os
import platform
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from backbench_runners.protocol import UnsupportedError

Flags = Mapping[str, bool]
"""Whether the CPU has each flag. A flag that the system doesn't tell of is left out."""

# F16C and AVX-NE-CONVERT don't count: they convert to fp32, and do no arithmetic.
_NEEDED: dict[str, dict[str, tuple[str, ...]]] = {
    "x86": {"bf16": ("avx512_bf16", "amx_bf16"), "fp16": ("avx512_fp16", "amx_fp16")},
    "arm": {"bf16": ("bf16",), "fp16": ("asimdhp",)},
}
_FAMILIES = {"x86_64": "x86", "amd64": "x86", "aarch64": "arm", "arm64": "arm"}
_CPUINFO_KEYS = {"x86": "flags", "arm": "Features"}
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_MACOS_NAMES = {"bf16": b"hw.optional.arm.FEAT_BF16", "asimdhp": b"hw.optional.neon_fp16"}
_WINDOWS_CODES = {"asimdhp": 67, "bf16": 68}  # for IsProcessorFeaturePresent
_ISA_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
_ISAS_WITHOUT_BF16 = (
    *("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2"),
    *("AVX512_CORE", "AVX512_CORE_VNNI"),
)
_ISAS_WITHOUT = {"bf16": _ISAS_WITHOUT_BF16, "fp16": (*_ISAS_WITHOUT_BF16, "AVX512_CORE_BF16")}


def require_native(precision: str, openvino_capabilities: Collection[str] | None = None) -> None:
    """Raise UnsupportedError if this CPU would not compute in a precision."""
    if openvino_capabilities is None:
        missing = missing_from_cpu(precision, of_this_cpu())
    else:
        missing = missing_from_openvino(precision, openvino_capabilities, of_this_cpu(), os.environ)
    if missing:
        raise UnsupportedError(f"{missing}, so {precision} would be emulated or run as fp32")


def missing_from_cpu(precision: str, flags: Flags) -> str | None:
    """Say which instructions the CPU lacks for a precision. None if it has them, or may have."""
    for by_precision in _NEEDED.values():
        needed = by_precision.get(precision, ())
        if needed and all(flags.get(flag) is False for flag in needed):
            return f"the CPU lacks {' and '.join(needed)}"
    return None


def missing_from_openvino(
    precision: str, capabilities: Collection[str], flags: Flags, environment: Mapping[str, str]
) -> str | None:
    """Say why OpenVINO has no native arithmetic in a precision on the CPU, if it has none.

    Its capabilities are not enough, since they also list what the CPU can only convert.
    """
    if precision not in _ISAS_WITHOUT:
        return None
    if missing := missing_from_cpu(precision, flags):
        return missing
    variable = next((name for name in _ISA_VARIABLES if environment.get(name)), None)
    is_arm = "asimdhp" in flags  # where fp16 is not oneDNN's
    if variable and not is_arm and environment[variable].upper() in _ISAS_WITHOUT[precision]:
        return f"{variable}={environment[variable]} turns those instructions off"
    if precision.upper() not in capabilities:
        return f"OpenVINO doesn't list {precision.upper()} among the CPU's capabilities"
    return None


@functools.cache
def of_this_cpu() -> Flags:
    if not (family := family_of(platform.machine())):
        return {}
    if family == "arm" and sys.platform == "linux":  # an emulator may show the host's cpuinfo
        return from_hwcaps(*map(_auxiliary_value, (_AT_HWCAP, _AT_HWCAP2)))
    if found := from_cpuinfo(family, cpuinfo()):
        return found
    if family == "x86":
        return from_numpy(_numpy_features())
    if sys.platform == "darwin":
        return {flag: _sysctl(name) for flag, name in _MACOS_NAMES.items()}
    if sys.platform == "win32":
        # Older versions of Windows answer no for a code that they don't know, so only a yes counts.
        is_present = ctypes.windll.kernel32.IsProcessorFeaturePresent
        return {flag: True for flag, code in _WINDOWS_CODES.items() if is_present(code)}
    return {}


def family_of(machine: str) -> str | None:
    return _FAMILIES.get(machine.casefold())


def listed_in(family: str, text: str) -> list[str] | None:
    """List the flags in the text of /proc/cpuinfo. None if it is not of this family's CPU."""
    line = re.search(rf"^{_CPUINFO_KEYS[family]}\s*:(.+)", text, re.MULTILINE)
    return sorted(line[1].split()) if line else None


def from_hwcaps(first: int, second: int) -> Flags:
    """Read an Arm CPU's flags from the two words of capabilities that Linux gives a process."""
    return {"asimdhp": bool(first >> 10 & 1), "bf16": bool(second >> 14 & 1)}


def from_cpuinfo(family: str, text: str) -> Flags:
    """Read the flags from the text of /proc/cpuinfo."""
    if not (present := listed_in(family, text)):
        return {}
    return {flag: flag in present for needed in _NEEDED[family].values() for flag in needed}


def from_numpy(features: Mapping[str, bool]) -> Flags:
    """Read an x86 CPU's flags from what NumPy found with CPUID, which varies with its version."""
    found: dict[str, bool] = {}
    for precision, needed in _NEEDED["x86"].items():
        # Every CPU with these instructions has AVX-512, and one with AMX has the AVX-512 form too.
        has = features.get(f"AVX512{precision.upper()}", features.get("AVX512F") and None)
        if has is not None:
            found |= {needed[0]: True} if has else dict.fromkeys(needed, False)
    return found


def _auxiliary_value(kind: int) -> int:
    read = ctypes.CDLL(None).getauxval
    read.restype = ctypes.c_ulong
    return int(read(ctypes.c_ulong(kind)))


def cpuinfo() -> str:
    try:
        with Path("/proc/cpuinfo").open(encoding="utf-8", errors="replace") as file:
            return file.read(16_384)  # which holds the first core
    except OSError:
        return ""


def _numpy_features() -> Mapping[str, bool]:
    package = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    return getattr(sys.modules.get(f"{package}._multiarray_umath"), "__cpu_features__", {})


def _sysctl(name: bytes) -> bool:
    value = ctypes.c_int()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    failed = ctypes.CDLL(None).sysctlbyname(
        name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return not failed and bool(value.value)
