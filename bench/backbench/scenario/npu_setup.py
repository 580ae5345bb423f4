"""What a scenario's cases on the emulated NPU are compiled with."""

import logging
from dataclasses import dataclass
from pathlib import Path

from backbench.errors import BackbenchError, listing
from backbench.models.cache import content_key
from backbench.models.model import Model
from backbench.npu import config
from backbench.npu.assignment import Assignment, assign
from backbench.npu.device import DeviceProfile
from backbench.scenario.schema import TargetOptions
from backbench.validation import read_toml
from backbench_runners.npu import runner
from backbench_runners.npu.nodes import nodes_of

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NpuSetup:
    assignment: Assignment
    device: DeviceProfile

    @property
    def digest(self) -> str:
        return content_key(self.assignment.loaded.config.document(), self.device.model_dump())


class NpuSetups:
    def __init__(self, options: TargetOptions, folder: Path, config_flag: str | None) -> None:
        self.config_path = Path(config_flag).expanduser() if config_flag else None
        if options.quant_config and not config_flag:
            self.config_path = folder / Path(options.quant_config).expanduser()
        self._device = DeviceProfile()
        if options.device_profile:
            path = folder / Path(options.device_profile).expanduser()
            if not path.is_file():
                raise BackbenchError(f"{path}: no such file (the device profile)")
            self._device = read_toml(path, "a device profile", DeviceProfile)
        self._known: dict[tuple[str, str], NpuSetup] = {}

    def find(self, model: Model, precision: str) -> NpuSetup | None:
        """None for a case that the NPU can't run."""
        if model.outline is None or precision not in runner.PRECISIONS:
            return None
        if (key := (model.digest, precision)) not in self._known:
            if precision != "config":
                loaded = config.uniform(precision)
            elif self.config_path:
                loaded = config.read(self.config_path)
            else:
                return None
            assignment = assign(loaded, nodes_of(model.outline))
            if missing := assignment.unmatched:
                _log.warning(
                    "%s: %d of its names match no node of %s: %s",
                    *(loaded.origin, len(missing), model.source, listing(missing)),
                )
            self._known[key] = NpuSetup(assignment, self._device)
        return self._known[key]
