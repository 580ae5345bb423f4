"""`backbench import`, `export`, `sync` and `comment`."""

import dataclasses
import json
from pathlib import Path

from backbench.changes.records import Outcome
from backbench.cli import report
from backbench.cli.comparison import JSON_FILE
from backbench.cli.output import note, print_json, require_writable
from backbench.errors import BackbenchError, writing
from backbench.formats import exporting, importing, trtexec_layers
from backbench.formats.foreign import Labels
from backbench.hosting import github, results_branch
from backbench.profiling import documents
from backbench.report import comparison
from backbench.report.wording import count
from backbench.store.reader import find_runs
from backbench.validation import read_json, validate

_NO_VERDICT = "## backbench: No verdict\n\nThe latest benchmark job ended without a comparison.\n"


def import_files(files: list[Path], labels: Labels, results: Path, as_json: bool) -> None:
    require_writable(results)
    read, layers = [], []
    for file in files:  # all, before any is stored
        if trtexec_layers.is_one(document := importing.load(file)):
            layers.append(trtexec_layers.read(document, file, labels))
        else:
            read.append(importing.read(document, file, labels))
    if read and layers:
        raise BackbenchError("import trtexec's layer profiles apart from the other files")
    if layers:
        from backbench.cli import profiling

        for one in layers:
            note(f"Profile: {documents.store([one], results)}")
        profiling.show(layers, [], documents.DEPTH, None, as_json)
        return
    runs = [importing.store(header, cases, results) for header, cases in read]
    for run in runs:
        note(f"Record: {run.path}")
    report.show(runs, None, as_json, results)


def export(
    names: list[str], results: Path, name: str | None, output: Path | None, as_json: bool
) -> None:
    name = exporting.parse_format(name, output)
    runs = find_runs(names, results)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    if name == exporting.PARQUET:
        if not output:
            raise BackbenchError("Parquet is not text; name a file with -o")
        with writing(output):
            exporting.write_parquet(runs, output)
    else:
        document = exporting.JSON_FORMATS[name](runs)
        if not output:
            print_json(document)
            return
        with writing(output):
            output.write_text(json.dumps(document, indent=2, allow_nan=False), encoding="utf-8")
    note(f"Wrote {output}")
    if as_json:
        print_json({"format": name, "file": str(output)})


def sync(results: Path, remote: str, branch: str, push: bool, as_json: bool) -> None:
    synced = results_branch.sync(results, remote, branch, push)
    if as_json:
        print_json(dataclasses.asdict(synced))
    else:
        print(f"Fetched {count(len(synced.fetched), 'record')}, and pushed {len(synced.pushed)}.")


def comment(paths: list[Path], repo: str | None, pull: int | None, as_json: bool) -> None:
    """The files may be a fork's. They are read as data, and the Markdown is made here."""
    files = [f for path in paths for f in (path.rglob(JSON_FILE) if path.is_dir() else [path])]
    outcomes = [validate(read_json(f, "a comparison", 64), Outcome, f) for f in sorted(files)]
    text = comparison.markdown(outcomes) if outcomes else _NO_VERDICT
    repository = github.Repository(repo)
    pulls = [pull] if pull else repository.pulls_of_event()
    urls = [url for one in pulls if (url := repository.comment(one, text, create=bool(outcomes)))]
    if not urls:
        note("There is no comparison to post" if pulls else "No open pull request has that commit")
    if as_json:
        print_json({"comments": urls})
    elif urls:
        print(*urls, sep="\n")
