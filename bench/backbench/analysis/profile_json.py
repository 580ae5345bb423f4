"""Writes and reads profile.json, and writes a trace for Perfetto."""

import logging
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from backbench import file_kinds
from backbench.analysis import operator_totals
from backbench.errors import BackbenchError
from backbench.files import move, write_json
from backbench.grouping import group_by
from backbench.records.profiles import Op, OperatorProfile
from backbench.records.row import OfCase, OfRun, Record
from backbench.validation import read_json, validate

DEPTH = 2
ProfileKey = tuple[str, str, str | None]
"""The ids of a machine and a case, and the model's hash."""
_FOLDER = "profiles"
_MOST_STORED = 50
_FORMAT = 1
_MAX_MIB = 256
_log = logging.getLogger(__name__)


class _KeyedOp(Op):
    run_id: str
    case_id: str


class _Stored(Record):
    profiles: list[OperatorProfile] = Field(fail_fast=True)
    ops: list[_KeyedOp] = Field(fail_fast=True)


def write(
    profiles: Sequence[OperatorProfile],
    pairs: Sequence[tuple[OperatorProfile, OperatorProfile]],
    depth: int,
) -> dict[str, Any]:
    return {
        "format": _FORMAT,
        "ops": list(op_rows(profiles, depth)),
        "profiles": [_outline(profile, depth) for profile in profiles],
        "differences": [
            {"base_case_id": base.case_id, "case_id": head.case_id}
            | {"timing": "estimated" if "estimated" in (base.timing, head.timing) else "measured"}
            | difference.model_dump()
            for base, head in pairs
            for difference in operator_totals.differences(base.ops, head.ops)
        ],
    }


def _outline(profile: OperatorProfile, depth: int) -> dict[str, Any]:
    ops = profile.ops
    return profile.model_dump(exclude={"ops"}) | {
        "total_ms": profile.total_ms if ops else None,
        "mapped_share": profile.mapped_share if ops else None,
        "by_type": [total.model_dump() for total in operator_totals.by_type(ops)],
        "by_module": [total.model_dump() for total in operator_totals.by_module(ops, depth)],
    }


def op_rows(profiles: Sequence[OperatorProfile], depth: int) -> Iterator[dict[str, Any]]:
    for profile in profiles:
        case = profile.model_dump(include={*OfCase.model_fields, *OfRun.model_fields, "timing"})
        for op in profile.ops:
            yield case | op.model_dump() | {"module": operator_totals.module(op, depth)}


def load(path: Path) -> Any:
    """Read a file of profiles, which may be another tool's, as plain JSON."""
    return read_json(path, "a profile", _MAX_MIB)


def parse(document: Any, path: Path) -> list[OperatorProfile]:
    if not isinstance(document, dict) or "profiles" not in document:
        problem = "expected a profile.json, or trtexec's --exportProfile"
        raise BackbenchError(file_kinds.explain(path, "a profile", problem))
    if document.get("format") != _FORMAT:
        raise BackbenchError(f"{path}: it is not of format {_FORMAT}; upgrade backbench")
    stored = validate(document, _Stored, path)
    ops = group_by(stored.ops, lambda op: (op.run_id, op.case_id))
    return [
        p.replace(ops=[Op(**op.model_dump()) for op in ops.get((p.run_id, p.case_id), [])])
        for p in stored.profiles
    ]


def store(profiles: Sequence[OperatorProfile], results: Path) -> Path:
    part = results / _FOLDER / f"{profiles[0].run_id}.part"
    write_json(part, write(profiles, [], DEPTH))
    move(part, path := part.with_suffix(".json"))
    return path


def stored_for(wanted: Container[ProfileKey], results: Path) -> list[OperatorProfile]:
    """Find the latest stored profile for each of these keys."""
    found = {}
    for path in sorted((results / _FOLDER).glob("*.json"))[-_MOST_STORED:]:
        try:
            for profile in parse(load(path), path):
                key = profile.machine_id, profile.case_id, profile.model_hash
                if profile.ops and key in wanted:
                    found[key] = profile
        except BackbenchError as error:
            _log.warning("%s; it is left out", error)
    return list(found.values())


def trace(profiles: Sequence[OperatorProfile]) -> dict[str, Any]:
    """Lay the kernels of each case's typical call end to end, in Chrome's trace event format."""
    events: list[dict[str, Any]] = []
    for pid, profile in enumerate((p for p in profiles if p.ops), start=1):
        track = {"pid": pid, "tid": pid}
        for key, name in ("process_name", profile.label), ("thread_name", "kernels"):
            events.append({"ph": "M", "name": key, "args": {"name": name}, **track})
        start_ns = 0
        for op in profile.ops:
            length_ns = round(op.time_ms * 1e6)
            # A nanosecond short, so that rounding never makes a slice overlap the next.
            span = {"ts": start_ns / 1e3, "dur": max(length_ns - 1, 0) / 1e3}
            names = {"name": op.node or op.kernel, "cat": op.kind}
            events.append({"ph": "X", **names, **span, **track, "args": op.model_dump()})
            start_ns += length_ns
    return {"traceEvents": events, "displayTimeUnit": "ms"}
