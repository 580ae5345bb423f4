"""Times a generation with backbench and with a peer, in alternating rounds.

A peer is a script whose last arguments are the number of new tokens and of threads. For each line
on its standard input, a JSON list of the prompt's tokens, it generates greedily and prints one line
of JSON: `generated_ids`, and `tpot_ms`, the mean time of the tokens after the first.

GENERATION_PYTHON names the interpreter of both sides, if the peer is not installed in this one.
GENERATION_SMALL=1 makes the check short, to try it out.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.stats

from backbench import machine
from backbench.grouping import group_by
from backbench.measure.forms import Measurement
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.measure.processes import measure_each
from backbench.measure.recording import to_record
from backbench.measure.saved_outputs import SavedOutputs
from backbench.measure.stop_rules import StopRule
from backbench.records.row import NO_RUN
from backbench.records.schema import CaseRecord, Selection
from backbench_runners.generation.loop import FIRST_TOKEN_LAP
from benchmarks.common import Finding

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_IS_SMALL = os.environ.get("GENERATION_SMALL") == "1"
PROMPT_TOKENS, NEW_TOKENS = (8, 8) if _IS_SMALL else (32, 32)
_PROCESSES, _ROUNDS = (1, 1) if _IS_SMALL else (3, 6)
_MOST_RATIO, _MOST_LOOP_SHARE = 1.05, 0.02
_LEAST_PAIRS = 6  # for a 95% interval of their median


def python() -> str:
    return os.environ.get("GENERATION_PYTHON", sys.executable)


class _FixedRounds(StopRule):
    """Gives each process several generations. `run` takes one, which is too few for a 5% target."""

    sampling_ns = 3600 * 10**9
    max_rounds = _ROUNDS
    anchored = False

    def finished(self, members: list[Measurement]) -> dict[Measurement, str]:
        return {one: "budget" for one in members if len(one.process_s) == _PROCESSES}


class _Peer:
    """Generates before each of backbench's rounds, and is suspended during them."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self.tpots_ms: list[float] = []
        for _ in range(2):
            self._take_turn()

    def activity(self, text: str) -> None:
        if text.startswith("timing round"):
            self.tpots_ms.append(self._take_turn())

    def generate(self, prompt: list[int]) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        psutil.Process(self._process.pid).resume()
        self._process.stdin.write(json.dumps(prompt).encode() + b"\n")
        if not (line := self._process.stdout.readline()):
            sys.exit(f"{self._process.args!r} ended with {self._process.wait()}")
        psutil.Process(self._process.pid).suspend()
        return dict(json.loads(line))

    def _take_turn(self) -> float:
        # A step's time does not depend on which tokens it runs.
        return float(self.generate(list(range(100, 100 + PROMPT_TOKENS)))["tpot_ms"])


def compare(
    folder: Path, model: Path, label: str, target: str, peer_name: str, script: Sequence[object]
) -> Iterator[Finding]:
    """Compare the tokens and the time per token in fp32. `script` is the peer and its arguments."""
    threads = 1 if _IS_SMALL else machine.usable_cores()
    command = [python(), *map(str, [*script, NEW_TOKENS, threads])]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            peer = _Peer(process)
            case = _run(Path(tempfile.mkdtemp(dir=folder)), model, target, threads, peer)
            row = case.row
            if row.tpot_ms is None or row.loop_share is None:
                yield Finding(f"generates with {label}", f"{row.status}: {row.reason}", False)
                return
            with np.load(str(row.outputs_file)) as saved:
                prompt, ours = saved["input_ids"][0].tolist(), saved["generated_ids"][0].tolist()
            theirs = peer.generate(prompt)["generated_ids"]
        finally:
            process.kill()

    equal = sum(a == b for a, b in zip(ours, theirs, strict=False))
    yield Finding(f"{peer_name}'s tokens on {label}", f"{equal} of {NEW_TOKENS}", ours == theirs)
    ratio = row.tpot_ms / statistics.median(peer.tpots_ms)
    measured = (
        f"{ratio:.3f} ({row.tpot_ms:.2f} ms against {statistics.median(peer.tpots_ms):.2f} ms, "
        f"threads: {threads}; {_by_rounds(case, peer.tpots_ms)})"
    )
    target = f"a token takes at most {_MOST_RATIO} times {peer_name}'s time on {label}"
    yield Finding(target, measured, ratio <= _MOST_RATIO)
    target = f"the loop's share is under {_MOST_LOOP_SHARE:.0%} on {label}"
    yield Finding(target, f"{row.loop_share:.2%}", row.loop_share < _MOST_LOOP_SHARE)


def _run(folder: Path, model: Path, target: str, threads: int, peer: _Peer) -> CaseRecord:
    lines = [
        f"model = {json.dumps(str(model))}",
        f"generate = {{prompt_tokens = [{PROMPT_TOKENS}], new_tokens = {NEW_TOKENS}}}",
    ]
    (scenario := folder / "case.toml").write_text("\n".join(lines), encoding="utf-8")
    selection = Selection(
        scenarios=[str(scenario)],
        targets=[target],
        precisions=["fp32"],
        threads=threads,
        python=os.environ.get("GENERATION_PYTHON"),
    )
    with open_probe(selection, activity=peer.activity) as probe:
        (case,) = probe.plan(selection)[0].cases
        prepared = replace(Preparer(probe).prepare(case), saved=SavedOutputs(folder, "run", False))
        (measurement,) = measure_each([prepared], _FixedRounds(), probe.workspace)
        return to_record(measurement, NO_RUN)


def _by_rounds(case: CaseRecord, theirs_ms: list[float]) -> str:
    """Describe the ratio within each round, from which the machine's drift cancels."""
    ours_ms = [
        statistics.median(
            (whole_ns - first_ns) / (NEW_TOKENS - 1) / 1e6
            for block in blocks
            for whole_ns, first_ns in zip(
                block.samples_ns, (block.laps_ns or {})[FIRST_TOKEN_LAP], strict=True
            )
        )
        for blocks in group_by(case.blocks, lambda block: (block.process, block.round)).values()
    ]
    if len(ours_ms) != len(theirs_ms) or len(ours_ms) < _LEAST_PAIRS:
        return f"no interval from {len(ours_ms)} rounds against {len(theirs_ms)}"
    logs = np.log(ours_ms) - np.log(theirs_ms)
    low, high = np.exp(scipy.stats.quantile_test(logs).confidence_interval())
    middle = np.exp(np.median(logs))
    return f"{middle:.3f} within {len(logs)} rounds, with a 95% interval of {low:.3f} to {high:.3f}"
