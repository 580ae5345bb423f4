"""Ships a chosen candidate as if it had won a search, and runs its load.py without backbench."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

import kept_servers
from backbench.backends.candidates import Candidate
from backbench.backends.catalog import installed
from backbench.jobs.optimize import shipping
from backbench.jobs.optimize.subject import subject_of
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.measure.processes import check_untimed
from backbench.measure.recording import describe_run, to_record
from backbench.records.schema import CaseRecord
from backbench.records.searches import Result, Search
from backbench.scenario import selection
from backbench_runners.tensor_files import read_tensors

_CALLER = """
import json, runpy, sys
sys.modules["backbench"] = sys.modules["backbench_runners"] = None
import numpy as np
for script, files in json.loads(sys.argv[1]).items():
    run = runpy.run_path(script)["load"]()
    results = [run(dict(np.load(file))) for file in files]
    for file, outputs in zip(files, results):
        np.savez(file, **outputs)
"""


@dataclass(frozen=True)
class Shipped:
    file: Path
    winner: CaseRecord
    calls: list[tuple[dict, dict]]
    """The inputs and the measured outputs at each shape, the timed one first."""


def _blank_report(search, folder):
    folder.mkdir()
    (folder / "index.html").write_text("report")


def ship(model, *candidates, meanwhile=lambda: None, overwrites=False, **flags):
    """Write each of the pairs of a folder and a candidate."""
    targets = list(dict.fromkeys(candidate.target for _, candidate in candidates))
    chosen, found = selection.parse(installed(), [str(model)], targets, **flags), []
    with (
        kept_servers.reused(),
        open_probe(chosen) as probe,
        mock.patch("backbench.report.searches.write", _blank_report),
    ):
        subject = subject_of(chosen, probe)
        header = describe_run([subject.plan], chosen, probe, "run")
        for folder, candidate in candidates:
            cases = [candidate.case(subject.plain[candidate.target])]
            each = list(map(Preparer(probe).prepare, cases + subject.at_other_shapes(candidate)))
            first, *others = [
                to_record(check_untimed(one, probe.workspace), header.of_run) for one in each
            ]
            assert first.row.status in ("ok", "inaccurate"), first.row.reason
            search = Search.model_construct(
                header=header,
                winner=Result(case=first, outcome="passed"),
                other_shapes=others,
                search_samples=len(subject.samples.searched),
                held_out_samples=len(subject.samples.held_out),
            )
            meanwhile()
            file = shipping.write(search, each[0], subject.loaded, probe, Path(folder), overwrites)
            calls = [
                (one.case.samples[0].tensors(), read_tensors(one.first_outputs)) for one in each
            ]
            found.append(Shipped(file.absolute(), first, calls))
    return found


def fp32(target="onnxruntime:cpu", **fields):
    return Candidate(target=target, precision="fp32", **fields)


def called(inputs_by_folder):
    """Call each folder's load.py on its inputs. The outputs are read after the last call."""
    files = {}
    for at, (folder, inputs) in enumerate(inputs_by_folder.items()):
        names = files[str(folder / "load.py")] = [f"call-{at}-{n}.npz" for n in range(len(inputs))]
        for name, tensors in zip(names, inputs, strict=True):
            np.savez(name, **tensors)
    subprocess.run([sys.executable, "-I", "-c", _CALLER, json.dumps(files)], check=True)
    return [[dict(np.load(name)) for name in names] for names in files.values()]
