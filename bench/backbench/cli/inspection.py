"""`backbench inspect` and `backbench init`."""

import json
import os
from pathlib import Path

from backbench.cli.output import note, print_json
from backbench.errors import BackbenchError, printable, suggest, writing
from backbench.inspection import files
from backbench.inspection.records import Inspection, Tensor
from backbench.scenario.selection import Selection

_TOOLS = ("trtexec", "benchmark_app")
_MODELS = ("onnx", "openvino", "coreml", "mil")


def inspect(
    source: str, inputs: list[str], selection: Selection, tool: str | None, as_json: bool
) -> None:
    spelling = tool and tool.casefold().replace("-", "_")
    if tool and spelling not in _TOOLS:
        raise BackbenchError(f"--flags: unknown tool {tool!r}; {suggest(tool, _TOOLS)}")
    is_name = source.replace("-", "_").isidentifier() and not Path(source).exists()
    if source.casefold().endswith(".toml") or is_name:
        from backbench.inspection import scenario_file

        found = scenario_file.read(source, selection)
    else:
        found = files.read(source, inputs, selection)
    if spelling:
        from backbench.inspection import shape_flags

        flags = shape_flags.write(found.inputs, spelling)
        print(json.dumps({"flags": flags}) if as_json else printable(flags))
    elif as_json:
        print_json(found.model_dump())
    else:
        print(*map(printable, _lines(found)), sep="\n")


def _lines(found: Inspection) -> list[str]:
    def counts(table: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in table.items())

    facts: list[tuple[str, object]] = [
        ("format", found.format + ", incomplete" * (not found.complete))
    ]
    facts += [("input", _tensor(one)) for one in found.inputs]
    facts += [("output", _tensor(one)) for one in found.outputs]
    if found.format in _MODELS:
        facts += [
            ("parameters", "not known" if found.parameters is None else f"{found.parameters:,}"),
            ("weights" + " so far" * (not found.complete), counts(found.weight_precisions or {})),
            ("GMAC", "not known" if found.gmacs is None else f"{found.gmacs:,.6g}"),
            ("operators", counts(found.ops)),
        ]
    for name, value in found.details.items():
        if isinstance(value, dict):
            value = "; ".join(f"{key}: {item}" for key, item in value.items())
        facts.append(
            (name.replace("_", " "), ", ".join(value) if isinstance(value, list) else value)
        )
    facts = [(name, value) for name, value in facts if value not in (None, "")]
    width = max(len(name) for name, _ in facts)
    return (
        [f"{name:{width}}  {value}" for name, value in facts]
        + [""] * bool(found.notes)
        + found.notes
    )


def _tensor(one: Tensor) -> str:
    def shape(sizes: list[int] | list[int | None] | list[int | str | None]) -> str:
        return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"

    parts = [one.name, one.dtype or "", "" if one.shape is None else shape(one.shape)]
    if one.min != one.max or one.opt != one.min or one.shape != one.min:
        ends = {"min": one.min, "opt": one.opt, "max": one.max}
        parts += [f"{end} {shape(sizes)}" for end, sizes in ends.items() if sizes]
    parts += [f"one of {len(one.choices or ())} shapes"] * bool(one.choices)
    return "  ".join(filter(None, parts))


def init(
    source: str, inputs: list[str], model: str | None, output: Path | None, as_json: bool
) -> None:
    from backbench.inspection import axes, draft
    from backbench.scenario.loading import BLANK

    def spelled(name: str) -> str:
        if name.casefold().startswith(("builtin:", "hf://")):
            return name
        moves = output and not Path(name).is_absolute()
        return Path(os.path.relpath(name, output.parent) if output and moves else name).as_posix()

    if output and output.exists():
        raise BackbenchError(f"{output}: the file exists; name another, or remove it")
    found = described = files.read(source, inputs, Selection())
    tensors = found.inputs
    if found.format in _MODELS and not model:
        model = source
    elif model or (model := _named_model(found)):
        described = files.read(model, [], Selection())
        tensors = described.inputs
        if found.format in ("shape_range", "trtexec"):
            dynamic = [
                t for t in tensors if t.shape is None or not all(type(a) is int for a in t.shape)
            ]
            ranges = files.read(source, inputs or [one.name for one in dynamic], Selection()).inputs
            if len(ranges) < len(dynamic):
                raise BackbenchError(f"--input: the model has {len(dynamic)} dynamic inputs")
            by_name = {one.name: one for one in ranges}
            own = {
                t.name: axes.fitted(t, by_name.get(t.name, r))
                for t, r in zip(dynamic, ranges, strict=False)
            }
            tensors = [own.get(one.name, one) for one in tensors]
    why = _why_not_runnable(described)
    sources = draft.Sources(
        model=None if why or not model else spelled(model),
        why_no_model=why or "",
        quant_config=spelled(source) if found.format == "quant_config" else None,
        rename_inputs=found.format == "shape_range" and not tensors,
    )
    text = draft.write(described, tensors, sources)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        with writing(output):
            output.write_text(text, encoding="utf-8")
        note(f"Wrote {output}")
    if as_json:
        print_json({"scenario": text, "complete": f'= "{BLANK}"' not in text})
    elif not output:
        print(text, end="")


def _named_model(found: Inspection) -> str | None:
    """The one that a trtexec command builds, if it is here."""
    name = found.details.get("model")
    return name if name and Path(name).is_file() else None


def _why_not_runnable(found: Inspection) -> str | None:
    if found.format == "mil":
        return "MIL text has no weights: name the .mlpackage or .mlmodelc, or an ONNX model"
    if found.format not in _MODELS:
        return "the ONNX model that this file is for"
    if found.format == "openvino" and not (found.complete and found.details["has_bin"]):
        return "a whole IR, with its .bin beside it"
    return "the model, with its weights beside it" if found.details.get("missing_weights") else None
