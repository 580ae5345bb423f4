"""The host's energy counters, on files and on a stand-in for Apple's library."""

import itertools
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench_runners.sensors import apple, rapl
from backbench_runners.sensors.meters import MeterError
from powercap import LAPTOP, Powercap

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the zones' names have colons")
SERVER = {
    "intel-rapl:0": "package-0-die-0",
    "intel-rapl:0:0": "dram",
    "intel-rapl:1": "package-1-die-0",
    "intel-rapl:1:0": "dram",
}


@pytest.fixture(autouse=True)
def own_root(monkeypatch, tmp_path):
    monkeypatch.setattr(rapl, "ROOT", tmp_path / "powercap")


@given(st.integers(1, 2**48), st.integers(0, 2**60), st.lists(st.floats(0, 1)))
def test_the_advances_add_up_however_often_the_counter_wraps(range_uj, start_uj, shares):
    steps = [int(share * range_uj) for share in shares]
    shown = [total % (range_uj + 1) for total in itertools.accumulate(steps, initial=start_uj)]
    assert [rapl.advance_uj(*both, range_uj) for both in itertools.pairwise(shown)] == steps


@pytest.mark.parametrize(
    ("zones", "names", "expected_mj"),
    [
        (LAPTOP, "package-0, dram", 800),
        (SERVER, "package-0-die-0, dram, package-1-die-0", 1600),
        ({"intel-rapl:0": "package-0", "intel-rapl:0:0": "core"}, "package-0", 600),
        ({"intel-rapl-mmio:0": "package-0", "intel-rapl:0": "psys"}, "package-0", 600),
        ({"intel-rapl:0": "psys", "intel-rapl:1": "psys"}, "psys", 1200),
    ],
)
def test_overlapping_zones_count_once(zones, names, expected_mj):
    tree, meter = Powercap(rapl.ROOT, zones), rapl.Rapl()
    tree.spend(800)
    assert (meter.source, meter.read_mj()) == (f"RAPL ({names})", expected_mj)


def test_a_counter_that_wraps_several_times_in_one_call_is_followed(monkeypatch):
    tree = Powercap(rapl.ROOT, range_uj=10**6)
    monkeypatch.setattr(rapl, "monotonic", lambda: 0)
    meter = rapl.Rapl()
    with meter.running():
        for step in range(1, 6):
            tree.spend(1000)
            while meter._total_uj < step * 10**6:  # only the thread reads the files
                time.sleep(0.001)
        assert meter.read_mj() == 5000


def test_readings_too_far_apart_give_no_figure(monkeypatch):
    Powercap(rapl.ROOT)
    monkeypatch.setattr(rapl, "monotonic", iter([0, 200, 201]).__next__)
    meter = rapl.Rapl()
    for _ in range(2):
        with pytest.raises(MeterError, match="wrapped twice"):
            meter.read_mj()


def test_counters_that_cannot_be_read_name_the_remedy(monkeypatch):
    with pytest.raises(MeterError, match="modprobe"):
        rapl.Rapl()
    Powercap(rapl.ROOT)
    (rapl.ROOT / "intel-rapl:0:2/energy_uj").write_text("")
    with pytest.raises(MeterError, match="holds no number"):
        rapl.Rapl()
    read_text = Path.read_text

    def as_a_user(path, **keywords):  # file modes don't stop root, who may run the tests
        if path.name == "energy_uj":
            raise PermissionError
        return read_text(path, **keywords)

    monkeypatch.setattr(Path, "read_text", as_a_user)
    with pytest.raises(MeterError, match="udev/rules"):
        rapl.Rapl()


def test_an_apple_chip_sums_its_parts_once_and_is_labelled(monkeypatch):
    metrics = SimpleNamespace(
        cpu_total_mj=100,
        performance_cores_mj=[60],
        gpu_mj=20,
        gpu_sram_mj=None,
        ane_mj=3,
        dram_mj=0,
    )
    monitor = SimpleNamespace(get_cumulative_energy=lambda: metrics)
    library = SimpleNamespace(AppleEnergyMonitor=lambda: monitor)
    monkeypatch.setitem(sys.modules, "zeus_apple_silicon", library)
    chip = apple.AppleChip()
    assert (chip.read_mj(), chip.is_modelled, chip.covers_accelerators) == (123, True, True)
    assert chip.source == "Apple's energy model (CPU, GPU, Neural Engine, DRAM)"
    metrics.ane_mj = None
    assert not apple.AppleChip().covers_accelerators
    with pytest.raises(MeterError, match="no value"):
        chip.read_mj()
    metrics.cpu_total_mj = None
    with pytest.raises(MeterError, match="no counter for this chip"):
        apple.AppleChip()
    monkeypatch.setitem(sys.modules, "zeus_apple_silicon", None)
    with pytest.raises(MeterError, match="pip install"):
        apple.AppleChip()
