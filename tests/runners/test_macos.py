"""A Mac's memory and cores, with a double for the two calls into its system library."""

import ctypes
import os
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from backbench import machine
from backbench.measure import connection
from backbench_runners import macos, readings

MIB = 2**20
# The counters of `struct rusage_info_v4`, and those that versions 5 and 6 add.
VERSION_4 = """user_time system_time pkg_idle_wkups interrupt_wkups pageins wired_size resident_size
    phys_footprint proc_start_abstime proc_exit_abstime child_user_time child_system_time
    child_pkg_idle_wkups child_interrupt_wkups child_pageins child_elapsed_abstime diskio_bytesread
    diskio_byteswritten qos_default qos_maintenance qos_background qos_utility qos_legacy
    qos_user_initiated qos_user_interactive billed_system_time serviced_system_time logical_writes
    lifetime_max_phys_footprint instructions cycles billed_energy serviced_energy
    interval_max_phys_footprint runnable_time"""
LATER = """flags user_ptime system_ptime pinstructions pcycles energy_nj penergy_nj
    secure_time_in_system secure_ptime_in_system neural_footprint lifetime_max_neural_footprint
    interval_max_neural_footprint"""
SIZES_MIB = {"resident_size": 90, "phys_footprint": 300, "lifetime_max_phys_footprint": 450}
SIZES_MIB |= {"neural_footprint": 20, "lifetime_max_neural_footprint": 64}
RUNNER = SimpleNamespace(device_mem_mib=lambda: None, kv_cache_bytes=lambda: None)


@pytest.fixture
def mac(monkeypatch):
    def become(newest_version=6, levels=()):
        def proc_pid_rusage(pid, version, buffer):
            if version > newest_version or pid != os.getpid():
                return -1
            names = (VERSION_4 if version == 4 else f"{VERSION_4} {LATER}" + " spare" * 9).split()
            counters = (SIZES_MIB.get(name, 1) * MIB for name in names)
            data = b"\xff" * 16 + b"".join(counter.to_bytes(8, "little") for counter in counters)
            assert len(data) <= ctypes.sizeof(buffer)
            ctypes.memmove(buffer, data, len(data))
            return 0

        known = {"hw.nperflevels": len(levels).to_bytes(4, "little")} if levels else {}
        for at, (name, cores) in enumerate(levels):
            known[f"hw.perflevel{at}.name"] = name.encode() + b"\0"
            known[f"hw.perflevel{at}.physicalcpu"] = cores.to_bytes(4, "little")

        def sysctlbyname(name, buffer, size, *_):
            if not (value := known.get(name.decode())):
                return -1
            ctypes.memmove(buffer, value, len(value))
            size.contents.value = len(value)
            return 0

        system = SimpleNamespace(proc_pid_rusage=proc_pid_rusage, sysctlbyname=sysctlbyname)
        monkeypatch.setattr(macos, "_system", lambda: system)
        for module in readings, machine:
            monkeypatch.setattr(module, "sys", SimpleNamespace(platform="darwin"))
        monkeypatch.setattr(machine, "control_groups", lambda _: [])

    return become


def watched(limit_mib):
    """Make the parent's end of a connection whose worker is this process."""
    made = object.__new__(connection.Connection)
    made.process, made._memory_mib, made.close = psutil.Process(), limit_mib, lambda: None
    return made


def test_the_worker_and_its_parent_both_read_the_footprint(mac):
    mac()
    found = readings.take_readings(RUNNER)
    assert (found.steady_rss_mib, found.peak_rss_mib) == (300, 450)
    assert (found.memory_kind, macos.neural_peak_mib(os.getpid())) == ("phys_footprint", 64)
    assert watched(None).rss_mib() == 300
    watched(301)._check_memory()
    with pytest.raises(connection.CaseError, match="over the --memory-limit of 299"):
        watched(299)._check_memory()


def test_memory_that_macos_will_not_tell_is_null(mac):
    mac(newest_version=0)
    found = readings.take_readings(RUNNER)
    assert found.steady_rss_mib is found.peak_rss_mib is macos.neural_peak_mib(os.getpid()) is None
    with pytest.raises(psutil.AccessDenied):
        watched(None).rss_mib()


@pytest.mark.parametrize(
    ("levels", "cores"),
    [
        ([("Performance", 8), ("Efficiency", 4)], 8),
        ([("Super", 6), ("Performance", 12)], 18),
        ([("Standard", 6)], 6),
    ],
)
def test_threads_default_to_the_cores_that_are_not_for_efficiency(mac, levels, cores):
    mac(levels=levels)
    assert machine.usable_cores() == cores


def test_a_mac_without_levels_counts_its_physical_cores(mac):
    mac()
    assert macos.performance_cores() is None
    assert 1 <= machine.usable_cores() <= psutil.cpu_count(logical=False)


def test_accelerate_is_limited_for_the_anchor_and_never_for_a_runner(monkeypatch):
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    monkeypatch.setattr(subprocess, "Popen", lambda *_, env, **__: env)
    limits = [
        connection.new_process("python", f"backbench_runners.{name}")(None, "token")
        for name in ("service:RunnerService", "anchor:AnchorService")
    ]
    assert [env.get("VECLIB_MAXIMUM_THREADS") for env in limits] == [None, "1"]
