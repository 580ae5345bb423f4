"""What `backbench devices` finds, and the bundle in which `--bundle` stores it."""

from dataclasses import dataclass
from typing import Any, Literal

from backbench.records.row import Record, Row
from backbench.records.schema import Machine
from backbench_runners.replies import Reply

BUNDLE_FORMAT = 1


class Device(Record):
    target: str
    """The target's name, as `-t` takes it."""
    usable: bool
    """Whether it can run here."""
    name: str | None = None
    """The runtime's name for the device."""
    runtime_version: str | None = None
    """The runtime's version."""
    driver: str | None = None
    """The driver's version, where the runtime tells it."""
    precisions: list[str] | None = None
    """The precisions that it can run."""
    reason_code: str | None = None
    """Why it is not usable, as a fixed word."""
    reason: str | None = None
    """Why it is not usable, and the fix."""


@dataclass(frozen=True)
class Check:
    target: str
    """The target that was checked."""
    precision: str
    """The precision that was checked."""
    check: str
    """The check's name."""
    passed: bool | None
    """The verdict. Null if the check does not apply, or the runtime hides the answer."""
    found: str
    """What the check found, in words."""
    part: str = ""
    """The part of the suite that it belongs to, as `--only` names it."""


class Conformance(Record):
    machine: Machine
    """The machine that was checked."""
    versions: dict[str, str]
    """The version of backbench, and of each library."""
    devices: list[Device]
    """Every target that was asked for, usable or not."""
    checks: list[Check]
    """Every check that was made."""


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
