"""Chooses the output that a task is scored on, and refuses a task that the model can't have."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from backbench.data.metric_functions import import_metric
from backbench.data.tasks import Task, TaskKind
from backbench.errors import BackbenchError
from backbench.models.model import Model
from backbench.models.output_types import OutputType, output_types
from backbench.validation import check_names
from backbench.wording import count, listing, toml_string
from backbench_runners.protocol import Shapes

_log = logging.getLogger(__name__)

_POOLED = ("sentence_embedding", "text_embeds", "image_embeds", "embeddings", "embedding")
_OF_TOKENS = ("token_embeddings", "last_hidden_state")
_USUAL_NAMES: dict[TaskKind, tuple[str, ...]] = {
    "classification": ("logits",),
    "embedding": (*_POOLED, *_OF_TOKENS),
    "image": ("reconstruction", "sample"),
    "generation": ("logits",),
}
"""The names that settle the choice where several outputs fit, the best first."""
_EXPECTED: dict[TaskKind, str] = {
    "classification": "scores of the shape [batch, classes], or one label for each sample",
    "embedding": "floats of the shape [batch, size] or [batch, tokens, size]",
    "image": "an image such as [batch, channels, height, width], with at most 4 channels",
    "generation": "logits of the shape [batch, tokens, vocabulary]",
}
MOST_CHANNELS = 4


def checked(task: Task, model: Model, shapes: Shapes, most_class_index: int | None) -> Task:
    """Return the task with its output chosen. `most_class_index` is the highest of the labels."""
    if task.metric:
        import_metric(task.metric)
    if model.unread:
        return task
    if task.output:
        check_names([task.output], model.outputs, "`task.output`: the model has no output")
    if task.metric or not task.kind:
        return task
    output = _chosen(task, task.kind, output_types(model, shapes))
    if output.name in model.random_outputs:
        raise BackbenchError(f"output {output.name!r} is random, so its task can't be scored")
    task = replace(task, output=output.name)
    if task.kind == "classification":
        if output.rank == 1 and batch_size(shapes) == 1:  # its one axis may be that of the classes
            output = replace(output, shape=(1, *(output.shape or ())))
        _check_classes(task, output, most_class_index)
        return replace(task, gives_probabilities=output.is_probability)
    if task.kind == "generation" and not token_input(model):
        found = listing(one.name for one in model.inputs)
        raise BackbenchError(f"the task is generation, but no input holds token ids: {found}")
    if task.kind == "embedding" and task.after_pooling:
        if output.rank == 2 or output.name in _POOLED:
            return replace(task, after_pooling=())
        _log.warning("%s: %s", model.source, pooling_caveat(task))
    return task


def batch_size(shapes: Shapes) -> int:
    """Give the first axis of the model's main input, which is the one with the most axes."""
    shape = max(shapes.values(), key=len, default=[])
    return shape[0] if shape else 1


def token_input(model: Model) -> str | None:
    """Name the input that holds a language model's token ids."""
    integers = [one.name for one in model.inputs if one.dtype.kind in "iu"]
    if "decoder_input_ids" in integers:  # such a model doesn't predict its `input_ids`
        return None
    if "input_ids" in integers:
        return "input_ids"
    others = [name for name in integers if not any(w in name for w in ("mask", "position", "type"))]
    return others[0] if len(others) == 1 else None


def pooling_caveat(task: Task) -> str:
    modules = listing(task.after_pooling)
    return f"neighbours are found without the checkpoint's {modules} module, which the graph lacks"


def _chosen(task: Task, kind: TaskKind, outputs: Sequence[OutputType]) -> OutputType:
    named = [output for output in outputs if task.output in (None, output.name)]
    fitting = {output.name: output for output in named if _FITS[kind](output)}
    if not fitting:
        found = listing(output.description for output in named)
        fix = "name the right task with --task, or score it with --metric"
        raise BackbenchError(
            f"the task is {kind}, but the model gives {found}; expected {_EXPECTED[kind]}; {fix}"
        )
    if len(fitting) == 1:
        return next(iter(fitting.values()))
    if kind == "classification" and (answer := _class_output(list(fitting.values()))):
        return answer
    usual = _USUAL_NAMES[kind]
    is_two_towers = {"text_embeds", "image_embeds"} <= fitting.keys()
    if kind == "embedding" and (hidden := fitting.get("last_hidden_state")) and hidden.rank == 4:
        usual = (*_POOLED, "pooler_output", *_OF_TOKENS)  # a convolutional network's own pooling
    if not is_two_towers and (name := next((n for n in usual if n in fitting), None)):
        return fitting[name]
    key = f"task.output = {toml_string(next(iter(fitting)))}"
    raise BackbenchError(
        f"the outputs {listing(map(repr, fitting))} all fit the task {kind}; "
        f"name one in a scenario, as in `{key}`"
    )


def _class_output(outputs: list[OutputType]) -> OutputType | None:
    """Choose between one output of labels and one of scores."""
    labels = [output for output in outputs if output.holds in ("integers", "text")]
    scores = [output for output in outputs if output not in labels]
    if len(labels) != 1 or len(scores) != 1:
        return None
    # The label of a scikit-learn classifier is not always the class with the highest score.
    return labels[0] if labels[0].classes else scores[0]


def _check_classes(task: Task, output: OutputType, most_class_index: int | None) -> None:
    if output.classes:
        numbers = [one for one in output.classes if isinstance(one, int)]
        if numbers and most_class_index is not None and most_class_index > max(numbers):
            known = listing(map(str, numbers), 10)
            raise BackbenchError(f"a label is {most_class_index}, but the classes are {known}")
        return
    if output.holds != "floats" or not (size := output.item_size):
        return
    gives = f"output {output.name!r} has {count(size, 'score')} for each sample"
    classes = max(size, 2)
    if task.class_names and len(task.class_names) != classes:
        fix = "use the config of this model"
        raise BackbenchError(
            f"{gives}, but the config names {len(task.class_names)} classes; {fix}"
        )
    if most_class_index is not None and most_class_index >= classes:
        fix = f"number the classes from 0 to {classes - 1}"
        raise BackbenchError(f"a label is {most_class_index}, but {gives}; {fix}")


def _is_classes(output: OutputType) -> bool:
    if output.holds == "other":
        return False
    long_axes = sum(size != 1 for size in (output.shape or ())[1:])
    return long_axes <= (0 if output.holds in ("integers", "text") else 1)


def _is_embeddings(output: OutputType) -> bool:
    is_vector = output.rank in (None, 2, 3, 4) and output.item_size != 1
    return output.holds in ("floats", None) and is_vector


def _is_image(output: OutputType) -> bool:
    if output.holds not in ("floats", "integers", None) or output.rank not in (None, 3, 4):
        return False
    if not output.shape or output.rank == 3:
        return True
    return any((size or 1) <= MOST_CHANNELS for size in (output.shape[1], output.shape[3]))


def _is_next_tokens(output: OutputType) -> bool:
    return output.holds in ("floats", None) and output.rank in (None, 3)


_FITS: dict[TaskKind, Callable[[OutputType], bool]] = {
    "classification": _is_classes,
    "embedding": _is_embeddings,
    "image": _is_image,
    "generation": _is_next_tokens,
}
