"""Describes the CPU that a process sees. Behind `--python`, a worker's may not be the parent's."""

import contextlib
import functools
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from backbench_runners import cpu_flags


@dataclass(frozen=True, kw_only=True)
class CpuFacts:
    family: str
    """`x86`, `arm`, or the system's own name for another architecture."""
    model: str | None
    features: list[str] | None
    """The instruction sets that Linux lists. None if the system doesn't tell them."""
    is_emulated: bool

    @property
    def int8_saturates(self) -> bool | None:
        """Whether it is an x86 CPU without VNNI. None stands for unknown."""
        if self.family != "x86":
            return False
        return None if self.features is None else not any("vnni" in one for one in self.features)

    @property
    def label(self) -> str:
        emulated = "emulated" if self.is_emulated else None
        return " ".join(filter(None, (emulated, self.family, self.model)))


@functools.cache
def of_this_process() -> CpuFacts:
    kernel_machine = program = ""
    with contextlib.suppress(OSError):
        kernel_machine = Path("/proc/sys/kernel/arch").read_text(encoding="utf-8").strip()
    with contextlib.suppress(OSError):
        # qemu answers for /proc/self/exe with the program that it runs, but not for this link.
        program = Path("/proc/thread-self/exe").readlink().name
    return from_system(platform.machine(), cpu_flags.cpuinfo(), kernel_machine, program)


def from_system(machine: str, cpuinfo: str, kernel_machine: str, program: str) -> CpuFacts:
    """Describe a CPU from what the process is told, and from what the kernel knows of it.

    `kernel_machine` is the kernel's own architecture, and `program` the file that it executes.
    Each is empty where the system doesn't tell it.
    """
    family, kernel_family = cpu_flags.family_of(machine), cpu_flags.family_of(kernel_machine)
    is_translated = bool(family and kernel_family and family != kernel_family)
    features = cpu_flags.listed_in(family, cpuinfo) if family else None
    # Under an emulator the file may describe the host, so another family's model is not taken.
    pattern = r"^CPU (part)\s*:(.+)" if family == "arm" else r"^model name\s*:()(.+)"
    model = re.search(pattern, cpuinfo, re.MULTILINE) if features else None
    return CpuFacts(
        family=family or machine,
        model=" ".join("".join(model.groups()).split()) if model else None,
        features=features,
        is_emulated=is_translated or program.startswith("qemu-"),
    )
