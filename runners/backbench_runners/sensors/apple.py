"""The energy of an Apple chip, which macOS works out from a model of it."""

from backbench_runners.sensors.meters import Meter, MeterError

# The library's other fields are parts of the CPU's total.
_PARTS = {
    "cpu_total_mj": "CPU",
    "gpu_mj": "GPU",
    "gpu_sram_mj": "GPU SRAM",
    "ane_mj": "Neural Engine",
    "dram_mj": "DRAM",
}
_NEEDED = ("cpu_total_mj", "gpu_mj", "ane_mj")


class AppleChip(Meter):
    is_modelled = True

    def __init__(self) -> None:
        try:
            from zeus_apple_silicon import AppleEnergyMonitor
        except ImportError as error:
            raise MeterError(
                "it needs Apple silicon, and `pip install zeus-apple-silicon` for the worker"
            ) from error
        try:
            self._monitor = AppleEnergyMonitor()
        except (RuntimeError, ValueError) as error:
            raise MeterError(f"macOS gives no energy counters here: {error}") from error
        self._fields = [name for name, mj in self._read().items() if mj is not None]
        if "cpu_total_mj" not in self._fields:
            raise MeterError(
                "zeus-apple-silicon finds no counter for this chip, as in a virtual machine; "
                "on a new chip, upgrade it"
            )
        self.covers_accelerators = all(name in self._fields for name in _NEEDED)
        self.source = f"Apple's energy model ({', '.join(_PARTS[name] for name in self._fields)})"

    def read_mj(self) -> float:
        found = self._read()
        known = [mj for name in self._fields if (mj := found[name]) is not None]
        if len(known) < len(self._fields):
            raise MeterError("one of the chip's energy counters gave no value")
        return sum(known)

    def _read(self) -> dict[str, float | None]:
        try:
            metrics = self._monitor.get_cumulative_energy()
        except (RuntimeError, ValueError) as error:
            raise MeterError(f"the chip's energy counters can't be read: {error}") from error
        return {name: getattr(metrics, name) for name in _PARTS}
