"""Checks how long a question about a checkpoint takes, and the memory that a large table needs."""

import csv
import itertools
import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.models.cache import Cache
from backbench.scenario import loading
from benchmarks.common import Finding, backbench, output

REVIEWS = loading.SHIPPED / "reviews.csv"
_WITH_OWN_PEAK = r"""import atexit, re
from backbench.cli.app import main
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(int(re.search(r"VmHWM:\s*(\d+)", status())[1]) / 1024))
main()"""


def model_of(scenario: str) -> str:
    model = loading.read(loading.SHIPPED / f"{scenario}.toml", installed()).scenario.model
    assert model
    return model


def question(folder: Path) -> Iterator[Finding]:
    """Ask whether the sentiment classifier survives int8, with only its export in the cache."""
    model = model_of("sentiment")
    backbench(folder, "inspect", model)
    for entry in Cache().entries():
        if entry.kind not in ("hub", "export"):
            shutil.rmtree(entry.path)
    started = time.perf_counter()
    answer = backbench(folder, "run", model, "--data", REVIEWS, "--max-drop", "1%", "--json")
    seconds, found = time.perf_counter() - started, json.loads(answer)
    scored = [row for row in found["cases"] if row["task_drop"] is not None]
    text = f"{seconds:.0f} s for {len(scored)} cases; use {found['recommendations'][0]['case_id']}"
    is_answered = any(row["precision"] == "int8" for row in scored)
    yield Finding("500 sentences within 180 s", text, is_answered and seconds <= 180)
    for row in scored:
        drop = "{task_drop:+.2%} ({task_drop_lo:+.2%} to {task_drop_hi:+.2%})".format_map(row)
        figures = "{latency_ms:.1f} ms, accuracy {task_score:.2%} of {task_samples}".format_map(row)
        yield Finding(f"{row['target']} {row['precision']}", f"{figures}, drop {drop}", None)


def many_rows(folder: Path) -> Iterator[Finding]:
    """Compare the peaks of the process that reads the table. Workers get only drawn samples."""
    with REVIEWS.open(encoding="utf-8", newline="") as file:
        sentences = [row["sentence"] for row in csv.DictReader(file)]
    flags = ("-t", "onnxruntime:cpu", "-p", "fp32", "--quick")
    backbench(folder, "run", "embeddings", *flags, "--samples", 20)  # the download is not measured
    peaks_mib = []
    for rows in 10_000, 100_000:
        with (table := folder / f"{rows}.csv").open("w", encoding="utf-8", newline="") as file:
            pairs = itertools.islice(itertools.permutations(sentences, 2), rows)
            csv.writer(file).writerows([["text"], *([" ".join(pair)] for pair in pairs)])
        arguments = ("run", model_of("embeddings"), "--data", table, *flags)
        printed = output(folder, sys.executable, "-c", _WITH_OWN_PEAK, *arguments)
        peaks_mib.append(float(printed.split()[-1]))
    few, many = peaks_mib
    text = f"{many / few:.3f} times: {many:.0f} MiB against {few:.0f} MiB"
    yield Finding("100,000 rows within 1.1 times the memory of 10,000", text, many <= 1.1 * few)
