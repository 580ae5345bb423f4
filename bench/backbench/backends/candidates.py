"""What a backend offers to the search for the fastest model that is good enough."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from backbench.files import content_key
from backbench.models.rounding import Rounding
from backbench.scenario.cases import Case, PartChoice, Recipe
from backbench.scenario.parts import part_cases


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
    wider_layers: tuple[str, ...] = ()
    """The layers that it gives more bits than `rounding` says. A mix leaves them as they are."""
    only_saves_memory: bool = False
    """Whether a search for the least latency should leave it out."""
    effort: float = 1.0
    """The rough time of its conversion, in conversions that only rewrite the model's file."""
    parts: Mapping[str, "Candidate"] = field(default_factory=dict)
    """What some parts of an assembly get, in the order of their choice. fp32 converts nothing."""

    @property
    def kind(self) -> tuple[object, ...]:
        """Its targets and precisions. The recipes of one kind run at about the same speed."""
        return self.target, self.precision, *((n, one.kind) for n, one in self.parts.items())

    @property
    def last_part(self) -> str | None:
        """The part that was chosen for last, whose layers `with_float` names."""
        return next(reversed(list(self.parts)), None)

    @property
    def latest(self) -> "Candidate":
        """What its last part gets, or the candidate itself if it chooses for no part."""
        return self.parts[self.last_part] if self.last_part else self

    @property
    def variant(self) -> str:
        """What tells it from the other candidates of its target and precision."""
        parts = [self.name, *(setting.name for setting in self.settings)]
        if layers := self.recipe.float_layers:
            parts = [self.precision, *parts, f"float={len(layers)}-{content_key(layers)[:4]}"]
        chosen = (f"{name}={one._as_part(self.target)}" for name, one in self.parts.items())
        return ",".join(filter(None, [*chosen, *parts]))

    def _as_part(self, usual_target: str) -> str:
        words = [self.target, self.precision, *self.variant.split(",")]
        return "+".join(dict.fromkeys(w for w in words if w not in ("", usual_target, "fp32")))

    def with_part(self, name: str, part: "Candidate") -> "Candidate":
        """Give one part a candidate. The whole is named for the first part that is converted."""
        parts = {other: one for other, one in self.parts.items() if other != name} | {name: part}
        reduced = (one.precision for one in parts.values() if one.precision != "fp32")
        return replace(
            self,
            precision=next(reduced, "fp32"),
            parts=parts,
            can_mix=part.can_mix,
            rounding=part.rounding,
            only_saves_memory=part.only_saves_memory,
            effort=part.effort,
        )

    def with_float(self, layers: list[str]) -> "Candidate":
        if self.last_part:
            return self.with_part(self.last_part, self.latest.with_float(layers))
        return replace(self, recipe=replace(self.recipe, float_layers=tuple(sorted(layers))))

    def with_setting(self, setting: Setting) -> "Candidate":
        return replace(self, settings=(*self.settings, setting))

    def case(self, plain: Case) -> Case:
        """Make its case from the target's fp32 case, which also holds the calibration samples."""
        options, threads = dict(plain.options.options), plain.threads
        for setting in self.settings:
            options, threads = options | dict(setting.options), setting.threads or threads
        is_plain = self.precision in (plain.precision, plain.arithmetic) and self.recipe == Recipe()
        variant = plain.variant
        if self.parts:  # a pipeline's label for the precision of its other stages no longer holds
            variant = ",".join(one for one in variant.split(",") if not one.startswith("others="))
        return replace(
            plain,
            part_choices=self._part_choices(plain) if self.parts else plain.part_choices,
            precision=plain.precision if is_plain else self.precision,
            is_as_stored=plain.is_as_stored and is_plain,
            variant=",".join(filter(None, [variant, self.variant])),
            recipe=self.recipe,
            options=plain.options.replace(options=options),
            threads=threads,
        )

    def _part_choices(self, plain: Case) -> dict[str, PartChoice]:
        """Spell out every part's precision, so that none follows that of the whole."""
        choices = {}
        for name, part in part_cases(plain).items():
            choice = replace(plain.part_choices.get(name, PartChoice()), precision=part.precision)
            if one := self.parts.get(name):
                is_moved = one.target != part.target
                options = plain.definition.options_of(one.target) if is_moved else part.options
                added = {k: v for setting in one.settings for k, v in setting.options.items()}
                choice = replace(
                    choice,
                    target=one.target,
                    precision=part.precision if one.precision == "fp32" else one.precision,
                    options=options.replace(options=options.options | added),
                    recipe=one.recipe,
                )
            choices[name] = choice
        return choices
