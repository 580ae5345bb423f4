"""What `backbench devices` finds, and the bundle in which `--bundle` stores it."""

from dataclasses import dataclass
from typing import Any, Literal

from backbench.records.row import Record, Row
from backbench.records.schema import Machine
from backbench_runners.replies import Reply

BUNDLE_FORMAT = 1


class Device(Record):
    target: str
    usable: bool
    name: str | None = None
    runtime_version: str | None = None
    driver: str | None = None
    precisions: list[str] | None = None
    reason_code: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Check:
    target: str
    precision: str
    check: str
    passed: bool | None
    """The verdict, or None if the check does not apply or the runtime hides the answer."""
    found: str
    part: str = ""
    """The part of the suite that it belongs to, as `--only` names it."""


class Conformance(Record):
    machine: Machine
    versions: dict[str, str]
    devices: list[Device]
    checks: list[Check]


class Evidence(Record):
    """What the checks of one target, part and precision rest on."""

    target: str
    part: str
    precision: str
    rows: list[Row] = []
    replies: list[Reply] = []
    replies_left_out: int = 0
    """How many more there were, for which the bundle had no room."""
    stderr: list[str] = []
    """What each worker printed last, if a check did not pass."""


class Bundle(Record):
    kind: Literal["backbench bundle"] = "backbench bundle"
    format: int = BUNDLE_FORMAT
    is_complete: bool
    """False if the command was stopped before its last check."""
    machine: dict[str, Any]
    """The fields of `Machine`, except for its name and its ids."""
    versions: dict[str, str]
    devices: list[Device]
    checks: list[Check]
    evidence: list[Evidence]
