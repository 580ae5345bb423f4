"""Drafts a commented scenario for a model, or for a file of shapes or settings."""

import os
from collections.abc import Iterator
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.files import write_text
from backbench.jobs import inspect
from backbench.models import sources
from backbench.records.inspection import Inspection, Tensor
from backbench.records.schema import Selection
from backbench.scenario import expressions, shape_flags, shape_ranges
from backbench.scenario.loading import BLANK
from backbench.tensors import Axis
from backbench.wording import printable, toml_key, toml_string

_BLANK = toml_string(BLANK)


def draft_scenario(
    source: str,
    inputs: list[str],
    model: str | None,
    output: Path | None,
    activity: inspect.Activity = lambda text: None,
) -> str:
    """Return the scenario's text. Write it to any `output`, from whose folder its paths start."""
    if output and output.exists():
        raise BackbenchError(f"{output}: the file exists; name another, or remove it")

    def spelled(name: str) -> str:
        if sources.is_builtin(name) or sources.is_on_hub(name):
            return name
        if output and not Path(name).is_absolute():
            try:
                name = os.path.relpath(name, output.parent)
            except ValueError:  # on Windows, no relative path leads to another drive
                name = str(Path(name).absolute())
        return Path(name).as_posix()

    found = described = inspect.read(source, inputs, Selection(), activity)
    named = found.details.get("model")  # by a trtexec command
    if found.is_model and not model:
        model = source
    elif model := model or (named if named and Path(named).is_file() else None):
        described = inspect.read(model, [], Selection(), activity)
        if found.format in (shape_ranges.FORMAT, shape_flags.FORMAT):
            described = described.replace(inputs=_with_ranges(described.inputs, source, inputs))
    wanted = "the ONNX model that this file is for"
    why = described.why_not_runnable if described.is_model else wanted
    value = (
        toml_string(spelled(model)) if model and not why else f"{_BLANK}  # {printable(why or '')}"
    )
    lines = [f"model = {value}", *_lines(described, found, spelled(source))]
    if blanks := sum(_BLANK in line for line in lines if not line.startswith("#")):
        lead = f"# Replace each {_BLANK} ({blanks}), then give this file to `backbench run`."
    else:
        lead = "# This runs as it is: give it to `backbench run`."
    text = "\n".join([lead, "# Paths start at this file's folder.", *lines, ""])
    if output:
        write_text(output, text)
    return text


def _with_ranges(inputs: list[Tensor], source: str, names: list[str]) -> list[Tensor]:
    """Give each dynamic input the range of its own name, or else that at its place in `names`."""
    dynamic = [tensor for tensor in inputs if tensor.static_shape is None]
    ranges = inspect.read(source, names or [tensor.name for tensor in dynamic], Selection()).inputs
    if len(ranges) < len(dynamic):
        raise BackbenchError(f"--input: the model has {len(dynamic)} dynamic inputs")
    by_name = {tensor.name: tensor for tensor in ranges}
    fitted = {
        tensor.name: shape_ranges.fitted(tensor, by_name.get(tensor.name, in_place))
        for tensor, in_place in zip(dynamic, ranges, strict=False)
    }
    return [fitted.get(tensor.name, tensor) for tensor in inputs]


def _lines(described: Inspection, found: Inspection, source: str) -> Iterator[str]:
    """Write the lines after `model`. `found` is what `source` holds, which may be the model."""
    if option := found.option:
        yield f"targets = [{toml_string(option.target)}]"
    else:
        yield '# targets = ["onnxruntime:cpu", "openvino:cpu"]  # by default, all that are here'
        yield '# precisions = ["fp32", "int8"]  # by default, those that each backend is made for'
    yield '# data = "samples/"  # a table, a .txt, or a folder of images, sounds or .npz files'
    yield '# calibration = "calibration/"  # likewise, for quantization'
    yield '# task = {kind = "classification", max_drop = 0.01}  # gate on the score on `data`'

    shapes, spans = shape_ranges.name_axes(described.inputs)
    yield from _dims(shapes, spans, any(tensor.choices for tensor in described.inputs))
    tables = described.details.get("table_rows") or {}
    controls = described.details.get("controls") or {}
    for tensor in described.inputs:
        yield from _input(tensor, shapes.get(tensor.name), tables.get(tensor.name))
        if value := controls.get(tensor.name):
            yield f"# fill = {value}  # the default, and a guess: it steers the amount of work"
    if found.format == shape_ranges.FORMAT and not described.inputs:
        likely = ", ".join(described.details.get("likely_inputs", [])[:8])
        yield "\n# The file doesn't mark its inputs. Give `init` each with --input, or the --model."
        if likely:
            yield f"# By their names, they may be: {printable(likely)}."
    if _takes_a_cache(described):
        yield "\n# This times one call of the decoder. To time whole generations, put these lines"
        yield "# in place of every [dims] and [inputs] table:"
        yield from ("# [generate]", "# prompt_tokens = [32]", "# new_tokens = [32]")
    yield "\n[accuracy]"
    # A cosine that the scenario sets would still apply beside a later `max_drop`.
    yield "# min_cosine = 0.999  # the default, against fp32; a miss fails the run only for fp32"
    if option:
        yield f"\n[target.{toml_string(option.target)}]"
        yield f"{option.key} = {toml_string(source)}"
        yield f"precisions = [{toml_string(option.precision)}]"


def _takes_a_cache(described: Inspection) -> bool:
    names = [tensor.name for tensor in described.inputs]
    return "input_ids" in names and any("past" in name or name == "beam_idx" for name in names)


def _dims(
    shapes: dict[str, list[Axis]], spans: dict[str, shape_ranges.Span], has_choices: bool
) -> Iterator[str]:
    """Write a table for each dimension. An expression without a range leaves that to its parts."""
    computed = {name: one for name, one in expressions.among(spans).items() if not any(spans[name])}
    for name, span in spans.items():
        if name in computed:
            yield f"\n# The axis {name} is computed."
            continue
        users = [f"axis {s.index(name)} of {user}" for user, s in shapes.items() if name in s]
        yield f"\n[dims.{toml_key(name)}]  # {printable(', '.join(users))}"
        yield from _dim(name, span, has_choices)
    parts = {part: name for name, one in computed.items() for part in one.parts}
    for part in (part for part in parts if part not in spans):
        yield f"\n[dims.{toml_key(part)}]  # in {parts[part]}"
        yield from _dim(part, shape_ranges.Span(), has_choices)


def _dim(name: str, span: shape_ranges.Span, has_choices: bool) -> Iterator[str]:
    yield from (f"{end} = {size}" for end, size in span._asdict().items() if size is not None)
    if span.opt is not None and (has_choices or not span.max):
        yield f"measure = [{span.opt}]  # its default; add the sizes that you use"
    elif span.max:
        yield "# measure = [...]  # by default, each size above"
    elif "batch" in name.casefold():
        yield "measure = [1]  # a guess from its name"
    else:
        yield f"measure = {_BLANK}  # the sizes that you use, such as [32, 128]"


def _input(tensor: Tensor, shape: list[Axis] | None, table_rows: int | None) -> Iterator[str]:
    header = f"\n[inputs.{toml_key(tensor.name)}]"
    yield f"{header}  # {printable(tensor.dtype)}" if tensor.dtype else header
    if shape is None:
        yield f"shape = {_BLANK}  # such as [1, 3, 224, 224]; the file doesn't have it"
    else:
        axes = (toml_string(axis) if isinstance(axis, str) else str(axis) for axis in shape)
        yield f"shape = [{', '.join(axes)}]"
    if tensor.choices:
        yield f"# It takes only: {' '.join('x'.join(map(str, s)) for s in tensor.choices)}"
    is_wide = (tensor.dtype or "").endswith(("int16", "int32", "int64"))
    if table_rows:
        yield f'# fill = "index"  # the default: it indexes a table of {table_rows} rows'
    elif is_wide and "mask" not in tensor.name.casefold():
        yield '# fill = "index"  # with `high`; unless the model shows its range, it gets ones'
        yield '# A length wants fill = "size", and of = "its dimension".'
