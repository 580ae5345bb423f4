"""What planning must know of a backend, and the catalog of all backends.

The backends are a layer above this one, so whoever reads a scenario passes the catalog in.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Generic, Protocol, TypeVar

from pydantic import AfterValidator

from backbench.models.model import Model, ModelFormat
from backbench.precisions import ALL, AS_BUILT, MIXED, MIXED_COLOUR, SHARED_PRECISIONS, Precision
from backbench.records.schema import Selection
from backbench.targets import backend_of
from backbench.validation import StrictTable
from backbench.wording import suggest


class Setup(Protocol):
    """What a backend has read for a case from the files that its options name."""

    @property
    def digest(self) -> str:
        """A hash that changes with anything in those files."""

    @property
    def calibration_samples(self) -> int | None:
        """How many samples to generate for each shape, if the scenario says."""


FindSetup = Callable[[Model, str], Setup | None]
"""Gives the setup of a model in a precision."""


class BackendTraits:
    """The part of `Backend` that decides which cases there are."""

    name: str
    """What comes before the colon in its targets."""
    aliases: tuple[str, ...] = ()
    devices: tuple[str, ...] = ("cpu",)
    """The devices that `backbench devices` reports on, even where they are missing."""
    has_other_devices: bool = True
    """Whether a target may name a device that `devices` lacks."""
    only_on: str | None = None
    """The `sys.platform` outside which it has no devices, and so is asked only if it is named."""
    formats: tuple[ModelFormat, ...] = ()
    """The model formats that are its own."""
    precisions: Mapping[str, Precision] = {}
    """The precisions that no other backend has."""
    default_precisions: tuple[str, ...] = ("fp32", "fp16", "bf16", "int8")
    options: type[StrictTable] = StrictTable
    """The keys that it adds to a scenario's `[target."..."]` tables. Each needs a default."""
    path_options: tuple[str, ...] = ()
    """Those of its keys that name a file."""
    takes_runtime_options: bool = True
    is_timed: bool = True
    """False if its device is emulated, so that its latency is an estimate."""
    has_streams: bool = False

    @property
    def targets(self) -> list[str]:
        return [f"{self.name}:{device}" for device in self.devices]

    def required_targets(self, selection: Selection) -> list[str]:
        """Return its targets that a flag asks for without naming them."""
        return []

    def extra_precisions(self, options: Any, selection: Selection) -> list[str]:
        """Return the precisions that a target's options add to those of the scenario."""
        return []

    def setups(self, options: Any, folder: Path, selection: Selection) -> FindSetup:
        """Read the files that a target's options name. Relative paths start from `folder`."""
        return lambda model, precision: None

    def included_files(self, key: str, path: Path) -> list[Path]:
        """List the files that the file of one of `path_options` refers to."""
        return []


_B = TypeVar("_B", bound=BackendTraits, covariant=True)


class Catalog(Generic[_B]):
    """The installed backends, with all their targets, precisions and formats."""

    def __init__(self, backends: Iterable[_B], unknown: _B) -> None:
        self.backends = {backend.name: backend for backend in backends}
        self._unknown = unknown
        known = self.backends.values()
        self.targets = [target for backend in known for target in backend.targets]
        self.formats = [one for backend in known for one in backend.formats]
        own = {name: one for backend in known for name, one in backend.precisions.items()}
        self.precisions = SHARED_PRECISIONS | own | {AS_BUILT: Precision(("as_built",), "#888888")}

    def backend(self, target: str) -> _B:
        """Find a target's backend. A stored record may name one that is not installed here."""
        backend = self.backends.get(backend_of(target), self._unknown)
        # Only the listed devices are emulated. A plug-in's runner may add real ones under the name.
        return backend if backend.is_timed or target in backend.targets else self._unknown

    def owner(self, model_format: str) -> _B:
        """Find the backend whose own format this is."""
        known = self.backends.values()
        return next(one for one in known if any(own.name == model_format for own in one.formats))

    def parse_target(self, text: str) -> str:
        name, _, device = (part.strip() for part in text.casefold().partition(":"))
        device = device.removesuffix("executionprovider").removesuffix(".0")
        for backend in self.backends.values():
            is_other = backend.has_other_devices and re.fullmatch(r"[\w.-]+", device)
            has_device = is_other or device in backend.devices
            if has_device and name in (backend.name, *backend.aliases):
                return f"{backend.name}:{device}"
        raise ValueError(f"unknown target {text!r}; {suggest(text, self.targets)}")

    def parse_precision(self, text: str) -> str:
        for name, precision in self.precisions.items():
            if text.strip().casefold() in (name, *precision.aliases):
                return name
        if text.strip().casefold() == MIXED:
            raise ValueError(
                f"{text!r} can't be asked for: name a precision such as int8, and `backbench "
                "optimize` leaves some layers in float by itself if that misses the gate"
            )
        raise ValueError(f"unknown precision {text!r}; {suggest(text, self.precisions)}")

    def parse_precision_or_all(self, text: str) -> str:
        return ALL if text.strip().casefold() == ALL else self.parse_precision(text)

    def precision_rank(self, name: str) -> int:
        """Give a precision's place in tables and charts. An unknown one comes last."""
        return [*self.precisions, MIXED, name].index(name)

    def colour_of(self, precision: str | None) -> str:
        if precision == MIXED:
            return MIXED_COLOUR
        return self.precisions[precision].colour if precision in self.precisions else "#555555"


AnyCatalog = Catalog[BackendTraits]


def _parsed(parse: Callable[[AnyCatalog, str], str]) -> AfterValidator:
    """Read a scenario's text with the catalog, which is the context of the validation."""
    return AfterValidator(lambda text, info: parse(info.context, text))


TargetName = Annotated[str, _parsed(Catalog.parse_target)]
PrecisionName = Annotated[str, _parsed(Catalog.parse_precision)]
PrecisionOrAll = Annotated[str, _parsed(Catalog.parse_precision_or_all)]
