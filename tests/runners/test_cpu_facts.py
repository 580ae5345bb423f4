"""What a worker tells of its CPU, from what Linux and qemu really show."""

import pytest

from backbench.records.row import caveats
from backbench_runners import cpu_flags
from backbench_runners.cpu_facts import from_system

ZEN_3 = "processor\t: 0\nmodel\t\t: 1\nmodel name\t: AMD  EPYC\nflags\t\t: fpu avx2\n"
ZEN_4 = ZEN_3.replace("avx2", "avx2 avx512_vnni")
NEOVERSE = "processor\t: 0\nFeatures\t: fp asimd asimdhp\nCPU part\t: 0xd0c\n"
QEMU = "qemu-aarch64-static"


@pytest.mark.parametrize(
    ("system", "label", "saturates"),
    [
        (("x86_64", ZEN_3, "x86_64", "python3"), "x86 AMD EPYC", True),
        (("x86_64", ZEN_4, "", "python3"), "x86 AMD EPYC", False),
        (("AMD64", "", "", ""), "x86", None),
        (("aarch64", NEOVERSE, "aarch64", "python3"), "arm part 0xd0c", False),
        (("arm64", "", "", ""), "arm", False),
        (("aarch64", ZEN_3, "", QEMU), "emulated arm", False),
        (("aarch64", NEOVERSE, "x86_64", "python3"), "emulated arm part 0xd0c", False),
        (("x86_64", NEOVERSE, "aarch64", "rosetta"), "emulated x86", None),
        (("ppc64le", "", "ppc64le", "python3"), "ppc64le", False),
    ],
)
def test_a_cpu_is_described_and_an_emulator_is_recognised(system, label, saturates):
    cpu = from_system(*system)
    assert (cpu.label, cpu.int8_saturates) == (label, saturates)


def test_the_hosts_flags_say_nothing_of_an_emulated_cpu():
    assert cpu_flags.from_cpuinfo("arm", ZEN_3) == {}
    assert cpu_flags.from_hwcaps(0x119FFB, 0) == {"asimdhp": True, "bf16": False}  # Neoverse N1
    assert cpu_flags.from_hwcaps(0x8FB, 0x4000) == {"asimdhp": False, "bf16": True}


def test_an_emulated_figure_is_labelled():
    assert caveats("measured", "emulated") == " (emulated CPU)"
