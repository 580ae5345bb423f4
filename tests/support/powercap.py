"""A tree of powercap files whose counters advance and wrap, as the kernel's do."""

from pathlib import Path

LAPTOP = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "uncore",
    "intel-rapl:0:2": "dram",
    "intel-rapl:1": "psys",
    "intel-rapl-mmio:0": "package-0",
    "intel-rapl-mmio:0:0": "dram",
}
# Each zone's part of what a package and its memory take together.
SHARES = {"package": 0.75, "dram": 0.25, "core": 0.5, "uncore": 0.125, "psys": 1.5}


class Powercap:
    def __init__(self, root, zones=LAPTOP, range_uj=262_143_328_850):
        self.root, self._zones, self._range_uj = Path(root), zones, range_uj
        self._spent_mj = 0
        for folder, name in zones.items():
            (self.root / folder).mkdir(parents=True, exist_ok=True)
            (self.root / folder / "name").write_text(f"{name}\n")
            (self.root / folder / "max_energy_range_uj").write_text(f"{range_uj}\n")
        self.spend(0)

    def spend(self, energy_mj):
        """Advance every zone. They start 100 mJ before they wrap."""
        self._spent_mj += energy_mj
        for folder, name in self._zones.items():
            own_uj = round(1000 * self._spent_mj * SHARES[name.partition("-")[0]])
            new = self.root / folder / "new"
            new.write_text(f"{(own_uj - 100_000) % (self._range_uj + 1)}\n")
            new.replace(new.with_name("energy_uj"))
