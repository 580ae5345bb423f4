"""Writes a commented scenario for an inspected file."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from backbench.errors import printable
from backbench.inspection.axes import Span, name_axes
from backbench.inspection.records import Inspection, Tensor
from backbench.models.model import Axis
from backbench.scenario.loading import BLANK

_BLANK = json.dumps(BLANK)


@dataclass(frozen=True)
class Sources:
    """The paths are as the scenario should spell them."""

    model: str | None
    why_no_model: str
    quant_config: str | None
    rename_inputs: bool
    """Whether the inputs' names are unknown."""


def write(found: Inspection, inputs: list[Tensor], sources: Sources) -> str:
    lines = list(_lines(found, inputs, sources))
    if blanks := sum(_BLANK in line for line in lines if not line.startswith("#")):
        lead = f"# Replace each {_BLANK} ({blanks}), then give this file to `backbench run`."
    else:
        lead = "# This runs as it is: give it to `backbench run`."
    return "\n".join([lead, "# Paths start at this file's folder.", *lines, ""])


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else _quote(text)


def _lines(found: Inspection, inputs: list[Tensor], sources: Sources) -> Iterator[str]:
    if sources.model:
        yield f"model = {_quote(sources.model)}"
    else:
        yield f"model = {_BLANK}  # {printable(sources.why_no_model)}"
    if sources.quant_config:
        yield 'targets = ["npu:emulated"]'
    else:
        yield '# targets = ["onnxruntime:cpu", "openvino:cpu"]  # by default, all that are here'
        yield '# precisions = ["fp32", "int8"]  # by default, those that each backend is made for'
    yield '# data = "samples/"  # real inputs, as .npz files, for an accuracy that counts'
    yield '# calibration = "calibration/"  # likewise, for quantization'

    shapes, spans = name_axes(inputs)
    has_choices = any(one.choices for one in inputs)
    for name, span in spans.items():
        users = [f"axis {s.index(name)} of {tensor}" for tensor, s in shapes.items() if name in s]
        yield f"\n[dims.{_key(name)}]  # {printable(', '.join(users))}"
        yield from _dim(name, span, has_choices)
    tables = found.details.get("table_rows") or {}
    for one in inputs:
        yield from _input(one, shapes.get(one.name), tables.get(one.name))
    if sources.rename_inputs:
        likely = ", ".join(found.details.get("likely_inputs", [])[:8])
        yield "\n# The file doesn't mark its inputs. Give `init` each with --input, or the --model."
        yield from [f"# By their names, they may be: {printable(likely)}."] * bool(likely)
    yield "\n[accuracy]"
    yield "min_cosine = 0.999  # against fp32; a miss fails the run only for fp32 itself"
    if sources.quant_config:
        yield '\n[target."npu:emulated"]'
        yield f"quant_config = {_quote(sources.quant_config)}"
        yield 'precisions = ["config"]'


def _dim(name: str, span: Span, has_choices: bool) -> Iterator[str]:
    yield from (f"{end} = {size}" for end, size in asdict(span).items() if size)
    if span.opt and (has_choices or not span.max):
        yield f"measure = [{span.opt}]  # its default; add the sizes that you use"
    elif span.max:
        yield "# measure = [...]  # by default, each size above"
    elif "batch" in name.casefold():
        yield "measure = [1]  # a guess from its name"
    else:
        yield f"measure = {_BLANK}  # the sizes that you use, such as [32, 128]"


def _input(one: Tensor, shape: list[Axis] | None, table_rows: int | None) -> Iterator[str]:
    yield f"\n[inputs.{_key(one.name)}]" + f"  # {printable(one.dtype or '')}" * bool(one.dtype)
    if shape is None:
        yield f"shape = {_BLANK}  # such as [1, 3, 224, 224]; the file doesn't have it"
    else:
        yield f"shape = [{', '.join(_quote(a) if isinstance(a, str) else str(a) for a in shape)}]"
    if one.choices:
        yield f"# It takes only: {' '.join('x'.join(map(str, s)) for s in one.choices)}"
    is_wide = (one.dtype or "").endswith(("int16", "int32", "int64"))
    if table_rows:
        yield f'# fill = "index"  # the default: it indexes a table of {table_rows} rows'
    elif is_wide and "mask" not in one.name.casefold():
        yield '# fill = "index"  # with `high`; unless the model shows its range, it gets ones'
        yield '# A length wants fill = "size", and of = "its dimension".'
