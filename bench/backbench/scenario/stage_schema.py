"""The checks of `[[stage]]` that need none of the models."""

import graphlib
import itertools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from backbench.scenario.stage_order import run_order, split_source
from backbench.wording import suggest, toml_key

if TYPE_CHECKING:
    from backbench.scenario.schema import Stage

MAX_STAGES = 32
MAX_REPEATS = 1000


def stage_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,40}", name):
        why = ', since a dot ends the name in "stage.output"' if "." in name else ""
        raise ValueError(f"found {name[:60]!r}; expected 1 to 40 letters, digits, _ or -{why}")
    return name


def undotted(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("found a table; put quotes around an input's name if it has a dot")
    return value


def source(text: str) -> str:
    if not all(split_source(text)):
        raise ValueError(f'found {text!r}; expected "STAGE.OUTPUT", such as "encode.hidden"')
    return text


def check_stage(stage: "Stage") -> None:
    where = f"stage {stage.name!r}"
    for name, values in stage.schedule.items():
        if name in stage.feed:
            raise ValueError(f"{where}: input {name!r} is in both `feed` and `schedule`")
        if len(values) != stage.repeat:
            found = f"`schedule.{toml_key(name)}` has {len(values)} values"
            raise ValueError(f"{where}: {found}; expected one for each repeat ({stage.repeat})")
    for name, text in stage.first.items():
        if split_source(stage.feed.get(name, ""))[0] != stage.name:
            problem = f"`first` names {name!r}, which the stage doesn't feed to itself"
            raise ValueError(f"{where}: {problem}; for a value that stays the same, use `feed`")
        if split_source(text)[0] == stage.name:
            raise ValueError(f"{where}: the first value of {name!r} must come from another stage")


def in_run_order(stages: Sequence["Stage"]) -> list["Stage"]:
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


def needs_of(stages: Sequence["Stage"]) -> dict[str, list[str]]:
    return {stage.name: [giver for _, giver, _ in stage.sources()] for stage in stages}
