"""What a backend offers to the search for the fastest model that is good enough."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from backbench.files import content_key
from backbench.models.rounding import Rounding
from backbench.scenario.cases import Case, Recipe


@dataclass(frozen=True, kw_only=True)
class Setting:
    """A way to load a model that leaves its file as it is."""

    name: str
    """A short label without spaces, commas or slashes, such as `threads=1`."""
    options: Mapping[str, str] = field(default_factory=dict)
    """They are passed to the runtime, beside the scenario's own."""
    threads: int | None = None
    only_saves_memory: bool = False
    """Whether a search for the least latency should leave it out."""


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One way to convert and load a model on one target."""

    target: str
    precision: str
    name: str = ""
    """A short label for its recipe, like a setting's. It is empty for the precision's default."""
    recipe: Recipe = field(default_factory=Recipe)
    settings: tuple[Setting, ...] = ()
    can_mix: bool = False
    """Whether its conversion can leave chosen layers in float."""
    rounding: Rounding | None = None
    """How it rounds a layer, for ranking them. None stands for what its precision usually does."""
    only_saves_memory: bool = False
    """Whether a search for the least latency should leave it out."""
    effort: float = 1.0
    """The rough time of its conversion, in conversions that only rewrite the model's file."""

    @property
    def kind(self) -> tuple[str, str]:
        """Its target and its precision. The recipes of one kind run at about the same speed."""
        return self.target, self.precision

    @property
    def variant(self) -> str:
        """What tells it from the other candidates of its target and precision."""
        parts = [self.name, *(setting.name for setting in self.settings)]
        if layers := self.recipe.float_layers:
            parts = [self.precision, *parts, f"float={len(layers)}-{content_key(layers)[:4]}"]
        return ",".join(filter(None, parts))

    def with_float(self, layers: list[str]) -> "Candidate":
        return replace(self, recipe=replace(self.recipe, float_layers=tuple(sorted(layers))))

    def with_setting(self, setting: Setting) -> "Candidate":
        return replace(self, settings=(*self.settings, setting))

    def case(self, plain: Case) -> Case:
        """Make its case from the target's fp32 case, which also holds the calibration samples."""
        options, threads = dict(plain.options.options), plain.threads
        for setting in self.settings:
            options, threads = options | dict(setting.options), setting.threads or threads
        is_plain = self.precision in (plain.precision, plain.arithmetic) and self.recipe == Recipe()
        return replace(
            plain,
            precision=plain.precision if is_plain else self.precision,
            is_as_stored=plain.is_as_stored and is_plain,
            variant=",".join(filter(None, [plain.variant, self.variant])),
            recipe=self.recipe,
            options=plain.options.replace(options=options),
            threads=threads,
        )
