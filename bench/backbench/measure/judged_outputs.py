"""Gets from a case's worker the outputs that each of its samples is judged on."""

from collections.abc import Iterable, Iterator

from backbench.backends.workspace import Workspace
from backbench.files import content_key, writing
from backbench.measure.forms import PreparedCase
from backbench_runners.protocol import Tensors
from backbench_runners.service import RunnerService
from backbench_runners.tensor_files import read_tensors, write_tensors


def judged_outputs(
    prepared: PreparedCase, service: RunnerService, workspace: Workspace
) -> Iterator[Tensors]:
    """A sample with a shape of its own runs once for the cases that differ only in their shapes."""
    case, samples = prepared.case, prepared.case.samples
    if not service.is_evaluated_apart():
        yield read_tensors(prepared.first_outputs)
        samples = samples[1:]
    loadable = prepared.loadable
    assert loadable
    runs_with = loadable.key, loadable.runtime.python, case.target, case.precision, case.threads
    shared = workspace.scratch / "judged"  # the scratch folder's own tensors go after each shape
    for sample in samples:
        path = workspace.scratch / "outputs.npz"
        key = content_key(runs_with, case.options.options, sample.key)
        kept = shared / f"{key}.npz" if sample.has_own_shape else None
        if not (kept and kept.exists()):
            service.evaluate(workspace.sample_file(sample), path)
            if kept:
                shared.mkdir(exist_ok=True)
                path.replace(kept)
        yield read_tensors(kept or path)


def keep_each(prepared: PreparedCase, results: Iterable[Tensors]) -> Iterator[Tensors]:
    """Pass on each sample's outputs, after writing them to the scratch folder."""
    for sample, outputs in enumerate(results):
        with writing(path := prepared.kept_outputs(sample)):
            write_tensors(path, outputs)
        yield outputs
