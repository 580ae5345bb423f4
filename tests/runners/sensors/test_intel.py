"""An Intel GPU's state, from files that are laid out as its drivers' are."""

import pytest

from backbench_runners.sensors import intel
from backbench_runners.sensors.gpus import GpuState

I915 = "gt/gt0/rps_act_freq_mhz", "gt/gt0/rps_RP0_freq_mhz", "gt/gt0/throttle_reason_pl1"
XE = [f"device/tile0/gt0/freq0/{name}" for name in ("act_freq", "rp0_freq", "throttle/reason_pl1")]


@pytest.mark.parametrize("files", [I915, XE])
def test_the_only_intel_card_is_read(files, tmp_path, monkeypatch):
    def state(card, vendor, *values):
        for name, value in zip(("device/vendor", *files), (vendor, *values), strict=False):
            (path := tmp_path / card / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
        return intel.IntelGpu("gpu", lambda: None).state()

    monkeypatch.setattr(intel, "ROOT", tmp_path)
    assert state("card0", "0x10de") == state("card1-eDP-1", "0x8086") == GpuState()
    throttled = GpuState(clock_mhz=900, max_clock_mhz=1300, throttle_reasons=["power limit"])
    assert state("card1", "0x8086", 900, 1300, 1) == throttled
    assert state("card1", "0x8086", 1300, 1300, 0).throttle_reasons == []
    assert state("card1", "0x8086", 0, 1300, 0) == GpuState(max_clock_mhz=1300)
    assert state("card2", "0x8086", 900, 1300, 1) == GpuState()
