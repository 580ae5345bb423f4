"""Compares generation on OpenVINO with openvino-genai's, on a stateful IR of SmolLM2.

GENERATION_PYTHON needs the group `openvino-peer`. SMOLLM2_OPENVINO may name a folder that holds the
export already.
"""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Finding, output
from benchmarks.generation.side_by_side import PROMPT_TOKENS, SMOLLM2, compare, python

_HERE = Path(__file__).parent
_EXPORT_VARIABLE = "SMOLLM2_OPENVINO"


def check(folder: Path) -> Iterator[Finding]:
    if subprocess.run([python(), "-c", "import openvino_genai"], capture_output=True).returncode:
        advice = "set GENERATION_PYTHON to an interpreter that has the group openvino-peer"
        yield Finding("finds openvino-genai", advice, False)
        return
    export = Path(os.environ.get(_EXPORT_VARIABLE, folder / "export")).absolute()
    if _EXPORT_VARIABLE not in os.environ:
        output(folder, python(), _HERE / "openvino_export.py", SMOLLM2, export)
    trials = folder / "trials.json"
    script = _HERE / "openvino_peer.py", export, trials, PROMPT_TOKENS
    yield from compare(folder, export, "stateful IR", "openvino:cpu", "openvino-genai", script)
    times = (f"{name} {ms:.2f} ms" for name, ms in json.loads(trials.read_bytes()).items())
    yield Finding("the peer's backends, of which the faster was used", ", ".join(times), None)
