"""Prints what `backbench inspect` finds, and what `backbench init` drafts."""

import json
from pathlib import Path

from backbench.cli.output import labelled, note, paragraph, print_json, print_result
from backbench.errors import BackbenchError
from backbench.records.inspection import Inspection, Tensor
from backbench.scenario import shape_flags
from backbench.wording import printable, suggest

_TOOLS = ("trtexec", "benchmark_app")


def parse_tool(text: str | None) -> str | None:
    tool = text and text.casefold().replace("-", "_")
    if text and tool not in _TOOLS:
        raise BackbenchError(f"--flags: unknown tool {text!r}; {suggest(text, _TOOLS)}")
    return tool


def show(found: Inspection, tool: str | None, as_json: bool) -> None:
    if tool:
        flags = shape_flags.write(found.inputs, tool)
        print(json.dumps({"flags": flags}) if as_json else printable(flags))
    else:
        print_result(as_json, found.model_dump(), _lines(found))


def _lines(found: Inspection) -> list[str]:
    def counts(table: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in table.items())

    kind = found.format if found.complete else f"{found.format}, incomplete"
    facts: list[tuple[str, object]] = [("format", kind)]
    facts += [("input", _tensor(tensor)) for tensor in found.inputs]
    facts += [("output", _tensor(tensor)) for tensor in found.outputs]
    if found.is_model:
        weights = counts(found.weight_precisions or {})
        facts += [
            ("precision", found.precision),
            ("parameters", "not known" if found.parameters is None else f"{found.parameters:,}"),
            ("weights" if found.complete else "weights so far", weights),
            ("GMAC", "not known" if found.gmacs is None else f"{found.gmacs:,.6g}"),
            ("operators", counts(found.ops)),
        ]
    for name, value in found.details.items():
        if isinstance(value, dict):
            value = "; ".join(f"{key}: {item}" for key, item in value.items())
        elif isinstance(value, list):
            value = ", ".join(value)
        facts.append((name.replace("_", " "), value))
    facts = [(name, value) for name, value in facts if value not in (None, "")]
    width = max(len(name) for name, _ in facts)
    lines = [line for name, value in facts for line in labelled(f"{name:{width}}  ", str(value))]
    notes = [line for text in found.notes for line in paragraph(text)]
    return [*lines, "", *notes] if notes else lines


def _tensor(tensor: Tensor) -> str:
    def shape(sizes: list[int] | list[int | None] | list[int | str | None]) -> str:
        return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"

    parts = [tensor.name, tensor.dtype or "", "" if tensor.shape is None else shape(tensor.shape)]
    if tensor.min != tensor.max or tensor.opt != tensor.min or tensor.shape != tensor.min:
        ends = {"min": tensor.min, "opt": tensor.opt, "max": tensor.max}
        parts += [f"{end} {shape(sizes)}" for end, sizes in ends.items() if sizes]
    if tensor.choices:
        parts.append(f"one of {len(tensor.choices)} shapes")
    return "  ".join(filter(None, parts))


def show_draft(text: str, output: Path | None, as_json: bool) -> None:
    from backbench.scenario.loading import BLANK

    if output:
        note(f"Wrote {output}")
    if as_json:
        print_json({"scenario": text, "complete": f'= "{BLANK}"' not in text})
    elif not output:
        print(text, end="")
