"""Reads what a scenario says of its model: the task, the data and the inputs' axes."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from backbench.data import samples
from backbench.data.samples import SampleFile
from backbench.data.task_config import read_task
from backbench.data.tasks import Task
from backbench.errors import BackbenchError
from backbench.models import sources
from backbench.models.cache import Cache
from backbench.models.model import Model
from backbench.records.schema import Selection
from backbench.scenario import raw_data, shape_ranges, workloads
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.raw_data import RawData
from backbench.scenario.schema import Scenario, TaskTable
from backbench.scenario.shapes import Signature, resolve
from backbench.services import StartService
from backbench.tensors import ModelInput
from backbench_runners.generation.loop import CONTINUATION, GENERATED
from backbench_runners.generation.scores import TOKEN_NLL, TOP_IDS

_log = logging.getLogger(__name__)
_OF_INPUTS = ("dims", "inputs", "suite", "data", "calibration", "shape_mode", "shape_ranges")

_BESIDE_TOKENS = (
    *("position_ids", "token_type_ids", "labels"),
    *(CONTINUATION, GENERATED, TOKEN_NLL, TOP_IDS, "logits"),
)
"""What a tokenizer or --save-outputs writes into a file of tokens, and a generation ignores."""


@dataclass(frozen=True)
class OpenedScenario(LoadedScenario):
    """A scenario whose model and data have been read."""

    model: Model
    signature: Signature
    data: list[SampleFile]
    calibration: list[SampleFile]
    raw: RawData | None
    """What `data` and `calibration` have in place of .npz files."""
    task: Task | None
    """None if the outputs are only compared with the reference's."""


def opened(
    loaded: LoadedScenario,
    model: Model,
    selection: Selection,
    cache: Cache,
    start_service: StartService,
) -> OpenedScenario:
    scenario, folder = loaded.scenario, loaded.folder
    if model.unread:
        if not model.unread.skips:
            raise BackbenchError(f"{model.path}: {model.unread.reason}")
        # Its cases will be skipped, and what the scenario says of its inputs can't be checked.
        defaults = {key: Scenario.model_fields[key].default for key in _OF_INPUTS}
        scenario = scenario.replace(**defaults, task=None)
    scenario = shape_ranges.applied(scenario, folder, model)
    raw_paths = raw_data.raw_paths(scenario, folder)

    def scanned(key: str, name: str | None) -> list[SampleFile]:
        if not name or key in raw_paths:
            return []
        path = folder / Path(name).expanduser()
        if scenario.generate:
            return samples.scan(path, token_file_inputs(model), _BESIDE_TOKENS)
        return samples.scan(path, model.inputs, model.outputs)

    data, calibration = scanned("data", scenario.data), scanned("calibration", scenario.calibration)
    ranks = {name: len(shape) for file in data[:1] for name, shape in file.shapes.items()}
    signature, raw, task = resolve(scenario, model, selection, ranks), None, None
    if not model.unread:
        for workload in workloads.tables_of(scenario):
            scenario = workload.adapt(scenario, signature)
        table = scenario.task or TaskTable()
        named = sources.config_folder(table.processor, folder, cache) if table.processor else None
        if scenario.generate:
            task = _generation_task(table, selection)
        elif "data" in raw_paths or scenario.task or selection.metric:
            last = model.assembly and model.assembly.last_part
            own = (last.model if last else model).config_folder()
            task = _task(table, [own, named], selection.metric)
        if raw_paths:
            processor = named or model.config_folder()
            filled = _of_first_stage(model, signature) if scenario.stage else signature
            raw = raw_data.read(raw_paths, scenario, task, filled, processor, start_service)
        if task and not _can_be_scored(task, table, loaded.origin):
            task = None
    parts = model, signature, data, calibration, raw, task
    return OpenedScenario(
        loaded.name, scenario, loaded.origin, folder, *parts, file_names=loaded.file_names
    )


def token_file_inputs(model: Model) -> list[ModelInput]:
    """Describe what a generation reads from an .npz file."""
    tokens = model.inputs[0]
    return [tokens, replace(tokens, name="attention_mask", table_size=None)]


def _of_first_stage(model: Model, signature: Signature) -> Signature:
    """Keep the inputs that the first stage takes, since the processor is that stage's."""
    pipeline = model.assembly
    assert pipeline
    first = pipeline.parts[0]
    kept = {
        name: one
        for name, one in signature.inputs.items()
        if any(part is first for part, _ in pipeline.takers(name))
    }
    return replace(signature, inputs=kept)


def _generation_task(table: TaskTable, selection: Selection) -> Task:
    others = {
        f"the task {table.kind}": table.kind not in (None, "generation"),
        "`task.output`": table.output not in (None, "logits"),
        "--metric": selection.metric,
    }
    for other in filter(others.get, others):
        raise BackbenchError(f"a generation is scored by perplexity, so {other} doesn't apply")
    return Task(kind="generation", output=TOKEN_NLL)


def _task(table: TaskTable, folders: list[Path | None], metric: str | None) -> Task:
    """Read the task from the first of the folders that has a config."""
    with_config = (one for one in folders if one and (one / "config.json").is_file())
    return read_task(next(with_config, None), table.kind, table.output, metric)


def _can_be_scored(task: Task, table: TaskTable, origin: str) -> bool:
    """Refuse an unknown task if the scenario needs its score, and otherwise warn of it."""
    if not task.is_scored:
        if table.max_drop is not None or table.label:
            raise BackbenchError(f"the task can't be scored: {task.why_no_kind}")
        _log.warning("%s: only the outputs are compared, since %s", origin, task.why_no_kind)
    elif (table.max_drop or 0) >= 1 and not task.metric and task.kind != "generation":
        message = "%s: a `max_drop` of %g lets every case pass; one point is 0.01"
        _log.warning(message, origin, table.max_drop)
    return task.is_scored
