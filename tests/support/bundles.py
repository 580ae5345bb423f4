"""Parses a bundle's raw replies again, with today's code and no hardware.

Run as a program, it stores today's results in the bundles that it is given.
"""

import functools
import json
import sys
from pathlib import Path

import pytest

import backbench
import backbench_runners
from backbench.jobs.devices.bundles import as_text, read_bundle
from backbench_runners.replies import parse_again


@functools.cache
def _modules():
    """Find the modules that have parsers, by their names. No bundle chooses what is imported."""
    found = []
    for package in (backbench, backbench_runners):
        root = Path(package.__file__).parent
        for file in root.rglob("*.py"):
            name = ".".join(file.relative_to(root.parent).with_suffix("").parts)
            lines = file.read_text("utf-8").splitlines()
            found += [
                (line.split('"')[1], name) for line in lines if line.startswith("@replayable")
            ]
    return dict(found)


def parsed_today(parser, raw):
    if parser in _modules():
        pytest.importorskip(_modules()[parser], exc_type=ModuleNotFoundError)
    return parse_again(parser, raw)


def replies(path):
    return [reply for evidence in read_bundle(path).evidence for reply in evidence.replies]


def differences(path):
    """List where today's parsers disagree with a bundle. A parser that raises is a difference."""
    found = []
    for evidence in read_bundle(path).evidence:
        for reply in evidence.replies:
            where = f"{evidence.target} {evidence.part} {evidence.precision}: {reply.parser}"
            try:
                today = parsed_today(reply.parser, reply.raw)
            except Exception as error:
                found.append(f"{where} raises {error!r}")
            else:
                found += _compare(reply.parsed, today, where)
    return found


def _compare(then, now, where):
    """Compare two results. A field that has been added since then is no difference."""
    if isinstance(then, dict) and isinstance(now, dict):
        pairs = [(value, now.get(key, "missing"), f".{key}") for key, value in then.items()]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        pairs = [(*pair, f"[{index}]") for index, pair in enumerate(zip(then, now, strict=True))]
    else:
        return [] if then == now else [f"{where} was {then!r:.200}, and is {now!r:.200}"]
    return [line for old, new, step in pairs for line in _compare(old, new, where + step)]


def accept(path):
    print(*differences(path), sep="\n")
    document = json.loads(path.read_bytes())
    for reply in (reply for evidence in document["evidence"] for reply in evidence["replies"]):
        reply |= {"parsed": parsed_today(reply["parser"], reply["raw"]), "error": None}
    path.write_text(as_text(document), "utf-8", newline="\n")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        accept(Path(name))
