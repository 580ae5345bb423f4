"""The cores and the memory that a process may use."""

import platform
import re
import sys
from pathlib import Path

import pytest

from backbench import machine


def test_container_limits_are_read_in_both_cgroup_versions(tmp_path):
    files = {
        "v2": {"cpu.max": "150000 100000", "memory.max": "1000", "memory.stat": "anon 300\nfile 9"},
        "v1": {"cpu.cfs_quota_us": "300000", "cpu.cfs_period_us": "100000"},
        "free": {"cpu.max": "max 100000", "memory.max": "max"},
    }
    for group, contents in files.items():
        (tmp_path / group).mkdir()
        for name, text in contents.items():
            (tmp_path / group / name).write_text(text)
    groups = [tmp_path / group for group in files]
    assert (machine.cpu_quotas(groups), machine.memory_left(groups)) == ([1.5, 3], [700])


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it reads /proc/cpuinfo"
)
def test_cpuid_agrees_with_linux_on_avx_vnni():
    text = Path("/proc/cpuinfo").read_text()
    assert machine._cpuid_eax(1, 0) & 0xF == int(re.search(r"stepping\s*: (\d+)", text)[1])
    assert machine._cpuid_eax(0, 0) == int(re.search(r"cpuid level\s*: (\d+)", text)[1])
    assert bool(machine._cpuid_eax(7, 1) >> machine._AVX_VNNI_BIT & 1) == ("avx_vnni" in text)
