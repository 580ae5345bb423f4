"""Describes what each command prints with `--json`.

Records describe their own fields. This module adds the keys that a command puts around them, and
the manual's tests fail if a command prints a key that is not here.
"""

from dataclasses import dataclass, replace

from backbench.analysis.trend_facts import FactPoint
from backbench.backends.npu.records import Emulation
from backbench.jobs.devices.listing import EnergyCounter
from backbench.jobs.error_rates import ErrorRates
from backbench.jobs.init_ci import Setup
from backbench.jobs.sync import Synced
from backbench.measure.prebuilt import Built
from backbench.models.cache import Entry
from backbench.records.comparisons import ChangePoint, Outcome
from backbench.records.conformance import Conformance, Device
from backbench.records.inspection import Inspection
from backbench.records.profiles import Difference, Op, OperatorProfile, Total
from backbench.records.row import OfCase, OfRun, Row
from backbench.records.schema import ChangedSample, Machine
from backbench.records.searches import Result, Search
from backbench.records.stages import Stage
from manual.fields import Field, Table, table_of


@dataclass(frozen=True)
class Document:
    commands: tuple[str, ...]
    table: Table


def _list(name: str, table: Table, description: str) -> Field:
    return Field(name, "list of {}", description, table)


def _text(name: str, description: str) -> Field:
    return Field(name, "text", description)


def _document(commands: str, *fields: Field) -> Document:
    return Document(tuple(commands.split(", ")), Table(commands, fields))


CASE = table_of(Row)
_IDS = CASE.only("run_id", "case_id")
_SETTINGS = Field("settings", "map", "What the runtime was set up with, if its runner tells.")
_SAMPLES_TO_SETTLE = Field(
    "samples_to_settle",
    "integer",
    "About how many judged samples in all would settle the gate. Null if it is settled, or the "
    "drop is too near the gate.",
)
_SETTLING = (
    Field(
        "is_settled",
        "boolean",
        "Whether the whole interval of the task's drop is within `max_drop`. Null without one.",
    ),
    _SAMPLES_TO_SETTLE,
)

_RECOMMENDATION = (
    _text("goal", "`latency` or `throughput`; `arrivals` for a given rate; or `max_rate`."),
    *CASE.only("scenario", "machine_id", "shape"),
    _text("case_id", "The chosen case. It and its fields are null where nothing qualifies."),
    *CASE.only("target", "precision", "variant", "timing", "model_file", "file_role"),
    *_SETTLING,
    _list(
        "unsettled_misses",
        Table("Unsettled miss", (*CASE.only("case_id"), _SAMPLES_TO_SETTLE)),
        "The faster cases whose miss of the gate may be a pass.",
    ),
    *CASE.only("rate_per_s", "latency_budget_ms"),
)
_STAGE = Table("Stage", (*_IDS, *table_of(Stage, ("emulation",)).fields))
_RUN = _document(
    "run, report, import",
    _list("cases", CASE, "Every case."),
    _list(
        "recommendations",
        Table("Recommendation", _RECOMMENDATION),
        "The answer for each goal, scenario, machine and shape.",
    ),
    _list("settings", Table("Case settings", (*_IDS, _SETTINGS)), "Each case's settings."),
    _list("stages", _STAGE, "Only with a pipeline: each stage of each case that was timed."),
    _list(
        "changed_samples",
        Table("Changed sample", (*_IDS, *table_of(ChangedSample).fields)),
        "Only with a task: the samples on which each case differs most from the reference.",
    ),
    _list(
        "emulations",
        Table("Emulation", (*_IDS, *_STAGE.only("stage"), *table_of(Emulation).fields)),
        "Only with the NPU emulator: the nodes of each emulated case or stage.",
    ),
)

_PROVISIONAL = Field(
    "is_provisional",
    "boolean",
    "True in `tried`. Such figures have chosen the finalists, so the best are likely to be too "
    "good, and their speed-up has no interval.",
)
_CANDIDATE = Table(
    "Candidate", (*table_of(Result, ("case",)).fields, _PROVISIONAL, _SETTINGS), extends=CASE
)
_WINNER = Table("Winner", (_text("file", "The model that was written."), *_SETTLING), _CANDIDATE)
_OPTIMIZE = _document(
    "optimize",
    Field("winner", "{}", "The candidate that was accepted.", _WINNER),
    Field("baseline", "{}", "The fastest fp32 case among the finalists.", _CANDIDATE),
    _list(
        "finalists",
        _CANDIDATE,
        "The candidates that were timed afresh, together, and judged on the held-out samples.",
    ),
    _list(
        "front",
        _CANDIDATE,
        "The finalists that no other beats in both the goal and the quality, with the best in the "
        "goal first. Some may miss the gate.",
    ),
    _list(
        "tried",
        _CANDIDATE,
        "Every candidate that was built, as one process measured it on the search's samples.",
    ),
    _list("other_shapes", CASE, "The winner at the scenario's other shapes: judged, not timed."),
    *table_of(
        Search, ("header", "winner", "baseline", "finalists", "front", "tried", "other_shapes")
    ).fields,
    Field("machine", "{}", "The machine that was searched on.", table_of(Machine)),
    *table_of(Conformance).only("versions"),
)

_OPERATOR = (
    *table_of(OfCase).fields,
    *table_of(OfRun).fields,
    *CASE.only("timing"),
    *table_of(Op).fields,
    _text("module", "The node's path, as deep as `--depth`."),
)
_CASE_PROFILE = (
    *table_of(OperatorProfile, ("ops",)).fields,
    Field("total_ms", "number", "The time of all its kernels."),
    Field("mapped_share", "number", "The share of that time whose kernels map to a node."),
    _list("by_type", table_of(Total), "The sums by operator type."),
    _list("by_module", table_of(Total), "The sums by module."),
)
_PAIR = (
    _text("base_case_id", "The case that is compared with."),
    _text("case_id", "The case that is head."),
    _text("timing", "`estimated` if either side's times are, and otherwise `measured`."),
)
_PROFILE = _document(
    "profile",
    Field("format", "integer", "The version of this document's format."),
    _list("ops", Table("Operator", _OPERATOR), "Every kernel of every case, as they ran."),
    _list("profiles", Table("Case profile", _CASE_PROFILE), "Each case's sums and findings."),
    _list(
        "differences",
        Table("Profile difference", _PAIR, extends=table_of(Difference)),
        "For each compared pair of cases, the smallest groups of nodes that both sides have whole.",
    ),
)

_SERIES = (
    *CASE.only("machine_id"),
    _text("machine", "That machine, in words."),
    _text("machine_name", "The name that its user gave it, which several CPU models may share."),
    *CASE.only("case_id"),
    Field("runs", "integer", "How many runs have the case. The next fields are the latest's."),
    *CASE.only("run_id", "status", "timing"),
    replace(CASE.only("latency_ms")[0], interval=()),
)
_TREND = _document(
    "trend",
    _list("series", Table("Series", _SERIES), "The history of each case on each machine."),
    _list("change_points", table_of(ChangePoint), "Each place at which a history changed level."),
    _list("fact_changes", table_of(FactPoint), "Each place at which a fact of a model changed."),
)

DOCUMENTS = (
    _RUN,
    _OPTIMIZE,
    _PROFILE,
    _document("ab, compare", *table_of(Outcome).fields),
    _document("ab --calibrate", *table_of(ErrorRates).fields),
    _TREND,
    _document(
        "tune",
        Field("met", "boolean", "Whether the config meets the gate."),
        _text("verdict", "Whether it does, and if not why, in words."),
        _text("output", "The file that was written."),
        _text("start", "The precision that the search started from."),
        Field("promotions", "map of text", "The new type of each node that was promoted."),
        Field("search_samples", "integer", "How many calibration samples steered the search."),
        _list("cases", CASE, "The config at each shape, on samples that the search never saw."),
    ),
    _document("build", _list("artifacts", table_of(Built), "One for each case.")),
    _document(
        "inspect",
        *table_of(Inspection).fields,
        _text("flags", "With `--flags`, in place of all other keys: the shapes for that tool."),
    ),
    _document(
        "init",
        _text("scenario", "The scenario's TOML."),
        Field("complete", "boolean", "False if it has blanks for you to fill in."),
    ),
    _document(
        "init --ci",
        *table_of(Setup).fields,
        Field("complete", "boolean", "Whether nothing is left for you to do."),
    ),
    _document(
        "devices",
        _list("devices", table_of(Device), "Every target, usable or not."),
        Field("energy", "{}", "The host's counter of energy.", table_of(EnergyCounter)),
    ),
    _document("devices --check", *table_of(Conformance).fields),
    _document(
        "cache, cache list",
        _text("path", "The cache's folder."),
        Field("size_bytes", "integer", "The size of all its entries."),
        _list("entries", table_of(Entry), "Every entry."),
    ),
    _document(
        "cache clear",
        _text("path", "The cache's folder."),
        Field("freed_bytes", "integer", "The size of what was removed."),
    ),
    _document("sync", *table_of(Synced).fields),
    _document("comment", Field("comments", "list of text", "The address of each comment.")),
    _document(
        "export --output",
        _text("format", "The format that was written."),
        _text("file", "The file that was written."),
    ),
)


def document_of(arguments: list[str]) -> Document:
    """Find what a command line prints. Of several that match, the one with most words counts."""
    matches = [
        (len(words), number)
        for number, document in enumerate(DOCUMENTS)
        for words in map(str.split, document.commands)
        if words[0] == arguments[0] and set(words) <= set(arguments)
    ]
    return DOCUMENTS[max(matches)[1]]
