"""Reads what a model is for from the files of transformers and sentence-transformers."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from backbench.data.tasks import Task, TaskKind
from backbench.errors import BackbenchError
from backbench.validation import check_names, listed, read_json, validate

_MAX_MIB = 16
_MAX_CLASSES = 1_000_000
_M = TypeVar("_M", bound=BaseModel)

_KINDS: dict[str, TaskKind] = {
    "ForSequenceClassification": "classification",
    "ForImageClassification": "classification",
    "ForImageClassificationWithTeacher": "classification",
    "ForAudioClassification": "classification",
    "ForCausalLM": "generation",
    "GPT2LMHeadModel": "generation",
    "OpenAIGPTLMHeadModel": "generation",
    "CTRLLMHeadModel": "generation",
    "ForImageSuperResolution": "image",
    "ModelWithProjection": "embedding",
}
"""The kind that the end of an architecture's name stands for."""
_POOLED_BY_CLASS_TOKEN = {
    *("clip_vision_model", "deit", "dinov2", "dinov2_with_registers", "dinov3_vit", "vit"),
}
_POOLING_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""In the order in which sentence-transformers joins their vectors."""
_KEEP_DIRECTION = ("Normalize", "Dropout")


class _Lenient(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True, protected_namespaces=())


class _Config(_Lenient):
    architectures: list[str] | None = None
    model_type: str | None = None
    is_encoder_decoder: bool | None = None
    problem_type: str | None = None
    id2label: dict[Annotated[int, Field(ge=0, lt=_MAX_CLASSES)], str | int] | None = None
    num_labels: Annotated[int, Field(ge=0, le=_MAX_CLASSES)] | None = None
    num_classes: Any = None
    pretrained_cfg: Any = None
    """Only timm's configs have this key."""


class _Module(_Lenient):
    type: str
    path: str = ""


class _Modules(_Lenient):
    modules: list[_Module]


class _Pooling(_Lenient):
    pooling_mode: Annotated[list[str], BeforeValidator(listed)] | None = None


def read_task(
    folder: Path | None, kind: TaskKind | None, output: str | None, metric: str | None
) -> Task:
    """Describe the task of the model whose config lies in `folder`. A given `kind` wins."""
    task = Task(kind=kind, output=output, metric=metric)
    if folder is None:
        return task
    path = folder / "config.json"
    config = _read(path, _Config) if path.is_file() else _Config()
    if kind in (None, "embedding") and (embedder := _sentence_transformer(folder, task)):
        return embedder
    if kind is None:
        task = _with_kind(task, config)
    if task.kind == "embedding" and config.model_type in _POOLED_BY_CLASS_TOKEN:
        return replace(task, pooling=("cls",))
    if task.kind != "classification":
        return task
    names = _class_names(config)
    if len(names) == 1:  # the one score decides between the classes 0 and 1, which have no names
        return task
    is_multi_label = config.problem_type == "multi_label_classification"
    return replace(task, class_names=names, is_multi_label=is_multi_label)


def _read(path: Path, table: type[_M]) -> _M:
    return validate(read_json(path, "a model's config", _MAX_MIB), table, path)


def _with_kind(task: Task, config: _Config) -> Task:
    if not config.architectures:
        is_timm_classifier = config.pretrained_cfg and config.num_classes
        names = _class_names(config)
        # transformers writes LABEL_0 and LABEL_1 into the config of any model.
        has_classes = len(names) > 1 and any(not name.startswith("LABEL_") for name in names)
        is_classifier = is_timm_classifier or (has_classes and not config.model_type)
        return replace(task, kind="classification") if is_classifier else task
    name = config.architectures[0]
    kind = next((kind for ending, kind in _KINDS.items() if name.endswith(ending)), None)
    if not kind and name.endswith("Model") and "Head" not in name:
        kind = None if config.is_encoder_decoder else "embedding"
    if not kind:
        fix = "score it with --metric, or name a task with --task"
        return replace(task, why_no_kind=f"backbench has no metric for a {name}; {fix}")
    if kind == "classification" and config.problem_type == "regression":
        fix = "score it with --metric"
        return replace(task, why_no_kind=f"the model is a regression, and has no classes; {fix}")
    if kind == "classification" and len(_class_names(config)) == 1:
        problem = "the model gives one score, as a reranker or a regression does, and no classes"
        fix = "score it with --metric, or give --task classification if a logit above 0 is class 1"
        return replace(task, why_no_kind=f"{problem}; {fix}")
    return replace(task, kind=kind)


def _class_names(config: _Config) -> tuple[str, ...]:
    named = config.id2label or {}
    count = max(named) + 1 if named else config.num_labels or 0
    return tuple(str(named.get(index, f"LABEL_{index}")) for index in range(count))


def _sentence_transformer(folder: Path, task: Task) -> Task | None:
    """Give the task of a model that sentence-transformers saved, if it has a pooling module."""
    if not (path := folder / "modules.json").is_file():
        return None
    document = {"modules": read_json(path, "a list of modules", _MAX_MIB)}
    modules = validate(document, _Modules, path).modules
    kinds = [module.type.rpartition(".")[2] for module in modules]
    if "Pooling" not in kinds:
        return None
    place = kinds.index("Pooling")
    inner = Path(modules[place].path)
    if inner.anchor or ".." in inner.parts:
        raise BackbenchError(f"{path}: the pooling's path {str(inner)!r} leaves the model's folder")
    later = tuple(kind for kind in kinds[place + 1 :] if kind not in _KEEP_DIRECTION)
    pooling = _pooling(folder / inner / "config.json")
    return replace(task, kind="embedding", pooling=pooling, after_pooling=later)


def _pooling(path: Path) -> tuple[str, ...]:
    if not path.is_file():
        fix = "copy it from the checkpoint"
        raise BackbenchError(f"{path}: no such file, but modules.json names this pooling; {fix}")
    config = _read(path, _Pooling)
    # sentence-transformers takes the mean unless that switch is turned off.
    switches = {"pooling_mode_mean_tokens": True} | (config.model_extra or {})
    modes = config.pooling_mode or [
        mode for switch, mode in _POOLING_SWITCHES.items() if switches.get(switch)
    ]
    if not modes:
        raise BackbenchError(f"{path}: every pooling mode is off; turn on the model's own")
    check_names(modes, _POOLING_SWITCHES.values(), f"{path}: unknown pooling mode")
    return tuple(modes)
