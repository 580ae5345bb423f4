"""Takes a scenario's dimensions from Paddle Inference's shape-range file or trtexec's flags."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from google.protobuf import text_format

from backbench.errors import BackbenchError
from backbench.models.model import Model
from backbench.models.protos import message_class
from backbench.records.inspection import MAX_TEXT_MIB, Inspection, Tensor
from backbench.scenario import shape_flags
from backbench.scenario.schema import Dim, InputSpec, Scenario
from backbench.tensors import Axis, axis_name
from backbench.validation import read_text
from backbench.wording import listing, suggest

FORMAT = "shape_range"
_LISTS = ("min_shape", "max_shape", "opt_shape", "min_value", "max_value", "opt_value")
_File = message_class(
    {
        "File": {"shape_range_info": (1, "Range*")},
        "Range": {"name": (1, "str")} | {name: (at, "int*") for at, name in enumerate(_LISTS, 2)},
    }
)
_GENERATED = re.compile(r"\.|tmp|_(\d+|weights?|bias|offset|scale|mean|variance)$")


def parse(text: str, path: Path, inputs: list[str]) -> Inspection | None:
    """Read the ranges of these inputs. Return None for text of any other kind."""
    if re.search(r"^\s*shape_range_info\b", text[:10_000], re.M):
        return _parse_paddle(text, path, inputs)
    return shape_flags.read(text, str(path)) if shape_flags.are_in(text) else None


def _parse_paddle(text: str, path: Path, inputs: list[str]) -> Inspection:
    """Read Paddle's file, which lists every tensor and marks no input, so the caller names them."""
    # protobuf's tokenizer keeps over 100 bytes for each space in a row.
    text = re.sub(r"(?<![^\S\n])[^\S\n]{1000,}", " ", text)
    try:
        entries = text_format.Parse(text, _File()).shape_range_info
    except text_format.ParseError as error:
        where = re.sub(r"^(\d+):(\d+) : ('.*': )?", r"line \1, column \2: ", str(error))
        raise BackbenchError(f"{path}: not a whole shape-range file: {where[:300]}") from error
    ranges = {entry.name: entry for entry in entries}
    for name, count in Counter(entry.name for entry in entries).most_common(1):
        if count > 1:
            raise BackbenchError(f"{path}: the tensor {name!r} appears twice")
    likely = [name for name in ranges if not _GENERATED.search(name)]
    tensors = []
    for name in inputs:
        if not (entry := ranges.get(name)):
            advice = suggest(name, likely or ranges)
            raise BackbenchError(f"{path}: no tensor is {name!r}; {advice}")
        ends = entry.min_shape, entry.opt_shape, entry.max_shape
        tensors.append(shape_flags.ranged(name, *ends, str(path)))
    note = "The file doesn't mark its inputs; name them with --input."
    if likely:
        note += f" By their names, they may be: {listing(likely, 8)}."
    return Inspection(
        format=FORMAT,
        inputs=tensors,
        details={
            "tensors": len(ranges),
            "dynamic_tensors": sum(entry.min_shape != entry.max_shape for entry in entries),
            "likely_inputs": likely,
        },
        notes=[] if inputs else [note],
    )


def applied(scenario: Scenario, folder: Path, model: Model) -> Scenario:
    """Add the file's shapes and dimensions to the scenario, whose own come first."""
    if not scenario.shape_ranges:
        if any(spec.range_of for spec in scenario.inputs.values()):
            raise BackbenchError("`range_of` needs `shape_ranges`")
        return scenario
    path = folder / Path(scenario.shape_ranges).expanduser()
    specs = {one.name: scenario.inputs.get(one.name, InputSpec()) for one in model.inputs}
    wanted = {}
    for one in model.inputs:
        own = specs[one.name].shape or one.shape
        if own is None or not all(isinstance(axis, int) for axis in own):
            wanted[specs[one.name].range_of or one.name] = Tensor.of_axes(one.name, None, own)
    if not wanted:
        raise BackbenchError("`shape_ranges`: the model has no dynamic input")
    try:
        if not path.exists():
            raise BackbenchError(f"{path}: no such file")
        text = read_text(path, "a text file", MAX_TEXT_MIB) if path.is_file() else ""
        if not (found := parse(text, path, list(wanted))):
            raise BackbenchError(f"{path}: expected a shape-range file, or trtexec's shape flags")
        given = found.with_inputs(list(wanted), str(path)).inputs
        shapes, spans = name_axes([fitted(wanted[one.name], one) for one in given])
    except BackbenchError as error:
        message = f"`shape_ranges`: {error}."
        if "expected one of" in message:
            message += " `inputs.NAME.range_of` gives another name."
        raise BackbenchError(message) from error
    shaped = {name: specs[name].replace(shape=shape) for name, shape in shapes.items()}
    dims = {name: Dim(**span._asdict()) for name, span in spans.items()}
    return scenario.replace(inputs=scenario.inputs | shaped, dims=dims | scenario.dims)


class Span(NamedTuple):
    min: int | None = None
    opt: int | None = None
    max: int | None = None


def name_axes(inputs: Sequence[Tensor]) -> tuple[dict[str, list[Axis]], dict[str, Span]]:
    """Return the inputs' shapes with every dynamic axis named, and the range of each name.

    Nameless axes with the same place and range get one name, as those of ids and their mask do.
    """
    shapes: dict[str, list[Axis]] = {t.name: [] for t in inputs if t.shape is not None}
    spans: dict[str, Span] = {}
    shared: dict[tuple[int, Span], str] = {}
    for tensor in inputs:
        for at, axis in enumerate(tensor.shape or ()):
            if not isinstance(axis, int):
                ends = tensor.min, tensor.opt, tensor.max
                span = Span(*(end[at] if end else None for end in ends))
                if axis is None:
                    axis = axis_name(tensor.name, at)
                    axis = shared.setdefault((at, span), axis) if any(span) else axis
                if spans.get(axis, Span()) == Span():
                    spans[axis] = span
                elif span not in (spans[axis], Span()):
                    problem = f"the inputs that share {axis} have different ranges for it"
                    raise BackbenchError(problem)
            shapes[tensor.name].append(axis)
    return shapes, spans


def fitted(declared: Tensor, given: Tensor) -> Tensor:
    """Return a model's input with the range that a file gives for it."""
    assert given.shape is not None
    own = given.shape if declared.shape is None else declared.shape
    pairs = list(zip(own, given.shape, strict=False))
    if len(own) != len(given.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        found = f"{given.min} to {given.max}"
        raise BackbenchError(f"{given.name!r} has the range {found}; the model has {own}")
    shape = [size if axis is None else axis for axis, size in pairs]
    return given.replace(name=declared.name, dtype=declared.dtype, shape=shape)
