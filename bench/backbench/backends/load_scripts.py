"""Fills a backend's template of load.py, which runs a model as it was measured."""

import json
import textwrap
from collections.abc import Sequence
from pathlib import Path

import jinja2

from backbench.scenario.cases import Case
from backbench_runners.protocol import LoadSpec, Settings, Shapes

_LINE_WIDTH = 100
_INDENT = "    "
_LONGEST_NAME = 20
"""The room that is left on a value's first line for the name that it is assigned to."""


def render(
    template: Path,
    model: str,
    case: Case,
    spec: LoadSpec,
    settings: Settings,
    other_shapes: Sequence[Shapes] = (),
) -> str:
    """Write the script for the model whose file, beside it, has the name `model`.

    The model was timed at the case's shape, and also judged at `other_shapes`.

    Every `{{ value }}` becomes a Python literal, so a user's text stays data. A template must
    therefore not put one within a string or a comment.
    """
    inputs = (case.source if case.model.is_native else case.model).inputs
    fixed_axes = {
        axis: (one.name, at)
        for one in inputs
        for at, axis in enumerate(one.shape or ())
        if axis in spec.fixed_dims
    }
    checked = [case.point.shapes, *other_shapes]
    return filled(
        template,
        model=model,
        settings=settings,
        spec=spec,
        dynamic=case.dynamic,
        dtypes={one.name: one.dtype.name for one in inputs},
        axes={one.name: one.shape or () for one in inputs},
        fixed_axes=fixed_axes,
        fixed_sizes=[[shapes[name][at] for name, at in fixed_axes.values()] for shapes in checked],
        fixed_shapes=[[shapes[one.name] for one in inputs] for shapes in checked],
        outputs=spec.output_names,
    )


def filled(template: Path, **values: object) -> str:
    """Fill a template, in which every `{{ value }}` becomes a Python literal."""
    environment = jinja2.Environment(
        finalize=literal,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.from_string(template.read_text(encoding="utf-8")).render(values)


def as_function(name: str, script: str) -> str:
    """Wrap a rendered script in a function that gives what its `load()` does.

    Several scripts then share one file, and each keeps its names to itself.
    """
    code = script.split('"""', 2)[2].strip() if script.startswith('"""') else script.strip()
    body = textwrap.indent(code.replace("\n\n\n", "\n\n") + "\n\nreturn load()", _INDENT)
    return f"def {name}():\n{body}\n"


def literal(value: object, depth: int = 0) -> str:
    """Write a JSON value as Python, with an item on each line where one line is too short."""
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() else ascii(value)
    if value is None or isinstance(value, int | float):
        return repr(value)
    if isinstance(value, dict):
        items = [f"{literal(key)}: {literal(one, depth + 1)}" for key, one in value.items()]
        opening, closing = "{}"
    elif isinstance(value, list | tuple):
        items, (opening, closing) = [literal(one, depth + 1) for one in value], "[]"
    else:
        raise TypeError(f"load.py can't hold a {type(value).__name__}")
    line, margin = opening + ", ".join(items) + closing, _INDENT * depth
    if "\n" not in line and len(margin + line) + _LONGEST_NAME <= _LINE_WIDTH:
        return line
    return "\n".join([opening, *(f"{margin}{_INDENT}{item}," for item in items), margin + closing])
