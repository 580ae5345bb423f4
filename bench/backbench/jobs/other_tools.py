"""Exports stored runs in another tool's format, and stores the results of other tools."""

import json
import re
from pathlib import Path

from backbench.analysis import profile_json
from backbench.errors import BackbenchError
from backbench.exchange import importing
from backbench.exchange.exporting import JSON_FORMATS, write_parquet
from backbench.files import require_writable, write_text, writing
from backbench.records import store
from backbench.records.profiles import OperatorProfile
from backbench.records.schema import CaseRecord, Event, Header, Run
from backbench.records.store import find_runs
from backbench.wording import suggest

_PARQUET = "parquet"


def export(
    names: list[str], results: Path, format_name: str | None, output: Path | None
) -> tuple[str, object]:
    """Write the runs to `output`, if there is one. Return the format's name, and any JSON."""
    name, runs = _parse_format(format_name, output), find_runs(names, results)
    if name != _PARQUET:
        document = JSON_FORMATS[name](runs)
        if output:
            write_text(output, json.dumps(document, indent=2, allow_nan=False))
        return name, document
    if not output:
        raise BackbenchError("Parquet is not text; name a file with -o")
    output.parent.mkdir(parents=True, exist_ok=True)
    with writing(output):
        write_parquet(runs, output)
    return name, None


def _parse_format(text: str | None, output: Path | None) -> str:
    known = [*JSON_FORMATS, _PARQUET]
    if text is None:
        if output and output.suffix.casefold() == ".parquet":
            return _PARQUET
        raise BackbenchError(f"--format is required; expected one of: {', '.join(known)}")
    if (name := re.sub(r"[_ ]", "-", text.strip().casefold())) not in known:
        raise BackbenchError(f"--format: unknown format {text!r}; {suggest(text, known)}")
    return name


def import_results(
    files: list[Path], labels: importing.Labels, results: Path
) -> tuple[list[Run], list[tuple[Path, OperatorProfile]]]:
    """Return the runs, or else the profiles with their paths. A bad file stores nothing."""
    require_writable(results)
    runs, profiles = [], []
    for file in files:
        if importing.is_profile(document := importing.load(file)):
            profiles.append(importing.read_profile(document, file, labels))
        else:
            runs.append(importing.read(document, file, labels))
    if runs and profiles:
        raise BackbenchError("import trtexec's layer profiles apart from the other files")
    stored = [(profile_json.store([profile], results), profile) for profile in profiles]
    return [_store(header, cases, results) for header, cases in runs], stored


def _store(header: Header, cases: list[CaseRecord], results: Path) -> Run:
    """Write the record, or whatever an earlier import of the same file left out."""
    path = results / f"{header.run_id}{store.SUFFIX}"
    with store.appending(path) as append:
        if not path.stat().st_size:
            append(header)
        if missing := set(store.read_run(path).missing):
            for case in cases:
                if case.row.case_id in missing:
                    append(case)
            append(Event(kind="finished"))
    return store.read_run(path)
