"""Profiles as JSON: our own both ways, trtexec's for reading, and a trace for Perfetto."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from backbench.errors import BackbenchError, writing
from backbench.formats import trtexec_layers
from backbench.formats.foreign import Labels
from backbench.profiling import totals
from backbench.profiling.records import Op, Profile
from backbench.store.records import OfResult, Row
from backbench.validation import read_json, validate

_CASE = set(OfResult.model_fields) - {"status"}
DEPTH = 2
_FOLDER = "profiles"
_MOST_STORED = 50
_FORMAT = 1
_MAX_MIB = 256
_log = logging.getLogger(__name__)


class _KeyedOp(Op):
    run_id: str
    case_id: str


class _Stored(BaseModel):
    profiles: list[Profile]
    ops: list[_KeyedOp]


def write(
    profiles: Sequence[Profile], pairs: Sequence[tuple[Profile, Profile]], depth: int
) -> dict[str, Any]:
    return {
        "format": _FORMAT,
        "ops": list(op_rows(profiles, depth)),
        "profiles": [
            one.model_dump(exclude={"ops"})
            | {
                "total_ms": one.total_ms if one.ops else None,
                "mapped_share": one.mapped_share if one.ops else None,
                "by_type": [total.model_dump() for total in totals.by_type(one.ops)],
                "by_module": [total.model_dump() for total in totals.by_module(one.ops, depth)],
            }
            for one in profiles
        ],
        "differences": [
            {"base_case_id": base.case_id, "case_id": head.case_id}
            | {"timing": "estimated" if "estimated" in (base.timing, head.timing) else "measured"}
            | one.model_dump()
            for base, head in pairs
            for one in totals.differences(base.ops, head.ops)
        ],
    }


def op_rows(profiles: Sequence[Profile], depth: int) -> Iterator[dict[str, Any]]:
    for one in profiles:
        case = one.model_dump(include=_CASE | {"timing"})
        for op in one.ops:
            yield case | op.model_dump() | {"module": totals.module(op, depth)}


def read(path: Path, labels: Labels) -> list[Profile]:
    document = read_json(path, "a profile", _MAX_MIB)
    if trtexec_layers.is_one(document):
        return [trtexec_layers.read(document, path, labels)]
    if not isinstance(document, dict) or "profiles" not in document:
        raise BackbenchError(f"{path}: expected a profile.json, or trtexec's --exportProfile")
    if document.get("format") != _FORMAT:
        raise BackbenchError(f"{path}: it is not of format {_FORMAT}; upgrade backbench")
    stored, ops = validate(document, _Stored, path), defaultdict(list)
    for op in stored.ops:
        ops[op.run_id, op.case_id].append(Op(**op.model_dump()))
    return [one.model_copy(update={"ops": ops[one.run_id, one.case_id]}) for one in stored.profiles]


def store(profiles: Sequence[Profile], results: Path) -> Path:
    (results / _FOLDER).mkdir(parents=True, exist_ok=True)
    part = results / _FOLDER / f"{profiles[0].run_id}.part"
    with writing(part):
        part.write_text(json.dumps(write(profiles, [], DEPTH), allow_nan=False), encoding="utf-8")
    return part.replace(part.with_suffix(".json"))


def stored_for(rows: Iterable[Row], results: Path) -> list[Profile]:
    """The latest profile of each row's case, if it is of the same model on the same machine."""
    wanted = {(row.machine_id, row.case_id, row.model_hash) for row in rows}
    found = {}
    for path in sorted((results / _FOLDER).glob("*.json"))[-_MOST_STORED:]:
        try:
            for one in read(path, Labels()):
                if one.ops and (key := (one.machine_id, one.case_id, one.model_hash)) in wanted:
                    found[key] = one
        except BackbenchError as error:
            _log.warning("%s; it is left out", error)
    return list(found.values())


def trace(profiles: Sequence[Profile]) -> dict[str, Any]:
    """In Chrome's trace event format: a typical call of each case, its kernels end to end."""
    events: list[dict[str, Any]] = []
    for pid, one in enumerate((one for one in profiles if one.ops), start=1):
        track = {"pid": pid, "tid": pid}
        events.append({"ph": "M", "name": "process_name", "args": {"name": one.label}, **track})
        events.append({"ph": "M", "name": "thread_name", "args": {"name": "kernels"}, **track})
        start_ns = 0
        for op in one.ops:
            length_ns = round(op.time_ms * 1e6)
            # A nanosecond short, so that rounding never makes a slice overlap the next.
            span = {"ts": start_ns / 1e3, "dur": max(length_ns - 1, 0) / 1e3}
            names = {"name": op.node or op.kernel, "cat": op.kind}
            events.append({"ph": "X", **names, **span, **track, "args": op.model_dump()})
            start_ns += length_ns
    return {"traceEvents": events, "displayTimeUnit": "ms"}
