"""The format of `[[stage]]`, and those of its checks that need none of the models."""

import graphlib
import itertools
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from backbench.scenario.backend import PrecisionName, TargetName
from backbench.scenario.stage_order import run_order, split_source
from backbench.validation import StrictTable
from backbench.wording import listing, suggest, toml_key

if TYPE_CHECKING:
    from backbench.scenario.schema import Scenario

MAX_STAGES = 32
MAX_REPEATS = 1000


def _name(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,40}", name):
        why = ', since a dot ends the name in "stage.output"' if "." in name else ""
        raise ValueError(f"found {name[:60]!r}; expected 1 to 40 letters, digits, _ or -{why}")
    return name


def _undotted(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("found a table; put quotes around an input's name if it has a dot")
    return value


def _source(text: str) -> str:
    if not all(split_source(text)):
        raise ValueError(f'found {text!r}; expected "STAGE.OUTPUT", such as "encode.hidden"')
    return text


def _number(value: Any) -> Any:
    if type(value) not in (int, float) or not -math.inf < value < math.inf:
        raise ValueError(f"found {value!r}; expected a number")
    return value


_Sources = dict[str, Annotated[str, BeforeValidator(_undotted), AfterValidator(_source)]]
_Numbers = list[Annotated[int | float, BeforeValidator(_number)]]


class Stage(StrictTable):
    """One model of a pipeline."""

    name: Annotated[str, AfterValidator(_name)]
    """The stage's name, of up to 40 letters, digits, `_` and `-`."""
    model: Annotated[str, Field(min_length=1)]
    """The stage's model, in any form that the scenario's `model` takes."""
    repeat: Annotated[int, Field(ge=1, le=MAX_REPEATS)] = 1
    """How many times in a row it is called."""
    feed: _Sources = {}
    """Gives an input `"stage.output"`: another stage's output after its last repeat, or its own
    from the repeat before. Quote an input's name if it has a dot."""
    first: _Sources = {}
    """Gives `"stage.output"` as the first value of an input that the stage feeds to itself. By
    default, that value comes from `data`, or is generated."""
    schedule: dict[str, Annotated[_Numbers, BeforeValidator(_undotted)]] = {}
    """Fills an input with one number for each repeat, such as `[999, 666, 333]`. A dynamic axis has
    the size that its name has in the stage's other inputs, or else 1."""
    target: TargetName | None = None
    """The stage's own target, whose table gives its options. By default, the case's."""
    precision: PrecisionName | None = None
    """The stage's own precision. By default, the case's."""
    own_model: Annotated[str, Field(min_length=1)] | None = None
    """A file that runs in place of `model`, which still gives the reference."""
    converted: bool | Literal["mixed"] = False
    """`true` says that `own_model` is already converted to the stage's `precision`, and `"mixed"`
    that some layers were left in float. `optimize` writes this."""
    options: dict[str, str] = {}
    """Strings for this stage's runtime, beside its target's. They need the stage's `target`."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _check_stage(self)
        return self

    def sources(self) -> list[tuple[str, str, str]]:
        """List each input of `feed` and `first`, with the stage and the output that it takes."""
        return [(n, *split_source(text)) for n, text in (*self.feed.items(), *self.first.items())]


def _tables(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("found one table; start each stage with `[[stage]]`, in double brackets")
    if isinstance(value, list) and len(value) > MAX_STAGES:
        raise ValueError(f"found {len(value)} stages; the limit is {MAX_STAGES}")
    return value


Stages = Annotated[list[Stage], BeforeValidator(_tables)]


def check_model_or_stages(scenario: "Scenario") -> None:
    if not scenario.stage:
        if not scenario.model:
            raise ValueError("`model` is required, or `[[stage]]` for a pipeline")
        return
    if scenario.model:
        raise ValueError("found both `model` and `[[stage]]`; each stage names its own model")
    if scenario.variant or any(options.model for options in scenario.target.values()):
        key = "`[variant]`" if scenario.variant else "a target's own `model`"
        raise ValueError(f"{key} can't stand for a pipeline; write a second scenario")
    if scenario.generate:
        raise ValueError("a generation needs `model`, and can't be made of `[[stage]]`")
    in_run_order(scenario.stage)


def _check_stage(stage: Stage) -> None:
    where = f"stage {stage.name!r}"
    if stage.converted and not (stage.own_model and stage.precision):
        raise ValueError(f"{where}: `converted` needs `own_model` and `precision`")
    if stage.options and not stage.target:
        raise ValueError(f"{where}: `options` are for one runtime, so they need a `target`")
    for name, values in stage.schedule.items():
        if name in stage.feed:
            raise ValueError(f"{where}: input {name!r} is in both `feed` and `schedule`")
        if len(values) != stage.repeat:
            found = f"`schedule.{toml_key(name)}` has {len(values)} values"
            raise ValueError(f"{where}: {found}; expected one for each repeat ({stage.repeat})")
    fed_back = [name for name, text in stage.feed.items() if split_source(text)[0] == stage.name]
    for name, text in stage.first.items():
        if name not in fed_back:
            problem = f"`first` names {name!r}, which the stage doesn't feed to itself"
            raise ValueError(f"{where}: {problem}; {_advice_on_first(stage, name, fed_back)}")
        if split_source(text)[0] == stage.name:
            raise ValueError(f"{where}: the first value of {name!r} must come from another stage")


def _advice_on_first(stage: Stage, name: str, fed_back: list[str]) -> str:
    """Say how `first` and `feed` can agree. The misspelt name may be in either."""
    key = f"feed.{toml_key(name)}"
    if name in stage.feed:
        return f"`{key}` is {stage.feed[name]!r}, so it has that value in every repeat"
    if others := [repr(one) for one in fed_back if one not in stage.first]:
        return f"`feed` does that for {listing(others)}, and both keys must name the same input"
    return (
        f'add `{key} = "{stage.name}.OUTPUT"` or, for a value that stays the same, '
        "write `feed` in place of `first`"
    )


def in_run_order(stages: Sequence[Stage]) -> list[Stage]:
    """Order the stages, or raise a ValueError that says which name or feed prevents it."""
    seen: set[str] = set()
    for stage in stages:
        if stage.name.casefold() in seen:
            raise ValueError(f"two stages are named {stage.name!r}; give each a name of its own")
        seen.add(stage.name.casefold())
    named = {stage.name: stage for stage in stages}
    for stage in stages:
        for name, giver, output in stage.sources():
            if giver not in named:
                problem = f"input {name!r} is fed {f'{giver}.{output}'!r}, but there is no stage"
                advice = suggest(giver, named)
                raise ValueError(f"stage {stage.name!r}: {problem} {giver!r}; {advice}")
    try:
        return [named[name] for name in run_order(needs_of(stages))]
    except graphlib.CycleError as error:
        links = [
            next(
                f"{f'{giver}.{output}'!r} feeds input {name!r} of stage {taker!r}"
                for name, stage, output in named[taker].sources()
                if stage == giver
            )
            for giver, taker in itertools.pairwise(error.args[1])
        ]
        advice = "only a stage's own output can be fed back to it"
        raise ValueError(f"the stages form a cycle: {', and '.join(links)}; {advice}") from None


def needs_of(stages: Sequence[Stage]) -> dict[str, list[str]]:
    return {stage.name: [giver for _, giver, _ in stage.sources()] for stage in stages}
