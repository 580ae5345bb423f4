"""Gives an assembly's parts the inputs that they get when the whole runs in fp32."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from backbench.errors import BackbenchError, CaseError
from backbench.files import content_key
from backbench.measure.exact import ExactRun
from backbench.measure.probe import Probe
from backbench.models.assemblies import PartUse
from backbench.models.model import Model
from backbench.scenario.cases import Case, Sample
from backbench.scenario.parts import part_cases
from backbench_runners.protocol import OPEN_SIZE, Tensors
from backbench_runners.service import KeptCall
from backbench_runners.tensor_files import read_tensors

_KIND = "part-inputs"
_USUAL_MOST = 64  # for each part, unless the whole has more samples than that
_MOST_BYTES = 256 * 2**20
Pick = tuple[int, int]
"""The index of a sample of the whole, and the number of one of a part's calls on it."""


def sampled_parts(case: Case, probe: Probe) -> dict[str, Case]:
    """Give the parts' cases with their samples. Nothing runs until a sample's tensors are read."""
    if not case.model.assembly:
        return {}
    timed = PartInputs(case, case.samples[:1], probe, most=1)
    calibration = PartInputs(case, case.calibration, probe)
    return {
        name: replace(part, samples=timed.samples(name), calibration=calibration.samples(name))
        for name, part in part_cases(case).items()
    }


def spread(samples: int, calls: int, most: int) -> list[Pick]:
    """Choose distinct calls from all over the samples, and from the first call to the last."""
    taken = min(samples * calls, most)
    picks = [
        (index % samples if taken >= samples else index * samples // taken, index * calls // taken)
        for index in range(taken)
    ]
    if taken > 1:
        picks[-1] = (picks[-1][0], calls - 1)
    return picks


class PartInputs:
    """Some of the calls that the parts get on these samples of the whole."""

    def __init__(
        self, case: Case, samples: Sequence[Sample], probe: Probe, most: int = _USUAL_MOST
    ) -> None:
        assert case.model.assembly
        self._case, self._samples, self._probe = case, samples, probe
        uses = case.model.assembly.uses(case.point.shapes)
        self._picks: dict[str, list[Pick]] = {}
        self._bytes = 0
        for part in case.model.assembly.parts:
            call_bytes = _call_bytes(part.model, use := uses[part.name])
            room = min(max(most, len(samples)), max(_MOST_BYTES // call_bytes, 2))
            self._picks[part.name] = spread(len(samples), use.calls, room)
            self._bytes += call_bytes * len(self._picks[part.name])
        self._whole = content_key(case.model.digest, case.point.shapes)
        self._key = content_key(self._whole, [one.key for one in samples], self._picks)

    @property
    def new_bytes(self) -> dict[str, int]:
        """The cache entry that reading a sample would add, with its size at most."""
        return {} if self._probe.workspace.cache.has(_KIND, self._key) else {self._key: self._bytes}

    def samples(self, part: str) -> list[Sample]:
        return [
            Sample(
                key=content_key(self._whole, self._samples[index].key, part, number),
                real=self._samples[index].real,
                tensors=functools.partial(self._read, part, (index, number)),
            )
            for index, number in self._picks[part]
        ]

    def _read(self, part: str, pick: Pick) -> Tensors:
        label = f"{self._case.model.source}: its parts' inputs at {self._case.shape}"
        folder = self._probe.workspace.entry(_KIND, self._key, label, self._record)
        return read_tensors(self._file(folder, part, pick))

    def _file(self, folder: Path, part: str, pick: Pick) -> Path:
        return folder / f"{list(self._picks).index(part)}-{pick[0]}-{pick[1]}.npz"

    def _record(self, folder: Path) -> None:
        workspace = self._probe.workspace
        # The samples that calibrate need not have the case's shape.
        shapes = [{n: list(v.shape) for n, v in one.tensors().items()} for one in self._samples]
        try:
            loadable = ExactRun.anywhere(self._case, self._probe, shapes).loadable()
            # The helpers stay, since a conversion that asks for these samples may be using one.
            with loadable.start(workspace.limits, preloaded=True) as worker:
                worker.remote.load(loadable.spec)
                for index, sample in enumerate(self._samples):
                    if kept := self._calls_on(index, folder):
                        worker.remote.save_part_calls(workspace.sample_file(sample), kept)
        except CaseError as error:
            reason = f"the fp32 run that it is calibrated on failed: {error.reason}"
            raise CaseError(error.code, reason) from error
        except BackbenchError as error:
            raise CaseError("error", f"the samples that calibrate don't fit: {error}") from error

    def _calls_on(self, index: int, folder: Path) -> list[KeptCall]:
        return [
            KeptCall(part, pick[1], self._file(folder, part, pick))
            for part, picks in self._picks.items()
            for pick in picks
            if pick[0] == index
        ]


def _call_bytes(model: Model, use: PartUse) -> int:
    is_open = any(OPEN_SIZE in shape for shape in use.most.values())
    shapes = use.shapes if is_open else use.most
    sizes = (math.prod(shapes.get(one.name, ())) * one.dtype.itemsize for one in model.inputs)
    return max(sum(sizes), 1)
