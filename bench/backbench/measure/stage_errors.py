"""Finds a pipeline's error after each repeat of each stage, against the whole pipeline in fp32.

The case's worker and the reference's advance one repeat at a time, so only that repeat's tensors
are ever on disk or in the parent's memory.
"""

import contextlib
import logging
from collections.abc import Iterator

from backbench.backends.workspace import Workspace
from backbench.errors import CaseError
from backbench.measure.reference import Reference
from backbench.models.label_outputs import label_outputs
from backbench.models.model import Model
from backbench.models.padding_masks import stage_paddings
from backbench.scenario.cases import Case, Sample
from backbench.stats import accuracy
from backbench.stats.output_errors import Cause, OutputErrors
from backbench_runners.service import RunnerService
from backbench_runners.tensor_files import read_tensors

_log = logging.getLogger(__name__)


class _NoReferenceError(Exception):
    """The reference can't be followed. That says nothing against the case."""


@contextlib.contextmanager
def _of_reference() -> Iterator[None]:
    try:
        yield
    except CaseError as error:
        raise _NoReferenceError(f"the fp32 reference failed: {error.reason}") from error


def stage_errors(
    case: Case, worker: RunnerService, reference: Reference, workspace: Workspace
) -> dict[str, list[accuracy.Error | None]]:
    """Give each stage's worst error after each repeat, over its outputs and the judged samples."""
    if not case.source.assembly:
        return {}
    workspace.activity(f"following the error through {case.id}")
    try:
        with contextlib.ExitStack() as stack:
            with _of_reference():
                loadable = reference.prepare()
                workspace.helpers.stop()
                exact = stack.enter_context(loadable.start(workspace.limits, preloaded=True)).remote
                exact.load(loadable.spec)
            comparer = _Comparer(case.source, worker, exact, workspace)
            for sample in case.samples:
                comparer.add(sample)
    except _NoReferenceError as error:
        _log.warning("%s: the error after each repeat is unknown: %s", case.id, error)
        return {}
    return {stage: list(map(_worst, own)) for stage, own in comparer.found.items()}


class _Comparer:
    def __init__(
        self, source: Model, worker: RunnerService, exact: RunnerService, workspace: Workspace
    ) -> None:
        assert source.assembly
        self._source, self._worker, self._exact, self._workspace = source, worker, exact, workspace
        self._got, self._want = (workspace.scratch / f"{name}.npz" for name in ("got", "want"))
        self._models = {part.name: part.model for part in source.assembly.parts}
        # The last stage's outputs are the pipeline's, and are judged just as the row's figures are.
        self._models[source.assembly.parts[-1].name] = source
        self._labels = {name: label_outputs(model) for name, model in self._models.items()}

        self.found: dict[str, list[OutputErrors]] = {name: [] for name in self._models}

    def add(self, sample: Sample) -> None:
        path = self._workspace.sample_file(sample)
        paddings = stage_paddings(self._source, sample.tensors)
        self._worker.start_stages(path)
        with _of_reference():
            self._exact.start_stages(path)
        while call := self._advance():
            stage, number = call
            model, repeats = self._models[stage], self.found[stage]
            if number == len(repeats):
                labels = self._labels[stage]
                repeats.append(OutputErrors(model.outputs, model.random_outputs, labels))

            got, want = read_tensors(self._got), read_tensors(self._want)
            repeats[number].add(*paddings[stage].select_outputs(got, want))

    def _advance(self) -> tuple[str, int] | None:
        """Have both sides run one more repeat, and say which it was."""
        ran = self._worker.next_repeat(self._got)
        with _of_reference():
            if self._exact.next_repeat(self._want) != ran:
                raise _NoReferenceError("the reference has other stages or repeats")
        return ran


def _worst(found: OutputErrors) -> accuracy.Error | None:
    # An output of another size may be the one that went wrong, so the rest prove nothing.
    if any(one.cause is Cause.DIFFERS for one in found.unjudged().values()):
        return None
    errors = found.errors()
    return accuracy.worst(errors.values()) if errors else None
