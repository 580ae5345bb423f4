"""Writes line charts in Mermaid's `xychart-beta`, which GitHub draws in summaries and issues."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backbench.wording import printable

_UNSAFE = re.compile(r"[^\w ,./()=+-]")
_MOST_NAMED_TICKS = 20  # a numeric axis over fewer whole numbers gets ticks between them


class Line(NamedTuple):
    values: Sequence[float]
    colour: str


def line_chart(
    title: str,
    lines: Sequence[Line],
    x_title: str,
    x_values: range,
    y_range: tuple[float, float],
) -> str:
    """Return a chart's source. Each line has a value for each of `x_values`.

    No theme is named, so the text follows the reader's light or dark one. Users' text belongs in
    `x_title`: Mermaid places `title` by its length when escaped, which can push it off the chart.
    """
    colours = ", ".join(line.colour for line in lines)
    axis = {"labelFontSize": 11, "titleFontSize": 13}
    settings = {  # Mermaid puts up to 16 ticks on the y axis, however low the chart is
        "xyChart": {"width": 900, "height": 330, "titleFontSize": 14, "xAxis": axis, "yAxis": axis},
        "themeVariables": {
            "xyChart": {"backgroundColor": "transparent", "plotColorPalette": colours}
        },
    }
    ticks = f"{x_values[0]} --> {x_values[-1]}"
    if len(x_values) <= _MOST_NAMED_TICKS:
        ticks = json.dumps([str(value) for value in x_values])
    return "\n".join(
        [
            "%%{init: " + json.dumps(settings) + "}%%",
            "xychart-beta",
            f"  title {_quoted(title)}",
            f"  x-axis {_quoted(x_title)} {ticks}",
            f"  y-axis {_number(y_range[0])} --> {_number(y_range[1])}",
            *(f"  line [{', '.join(map(_number, line.values))}]" for line in lines),
        ]
    )


def _quoted(text: str) -> str:
    """Write all but the plainest characters as Mermaid's entities, which it shows as text."""
    return '"' + _UNSAFE.sub(lambda found: f"#{ord(found[0])};", printable(text)) + '"'


def _number(value: float) -> str:
    """Write five significant digits without an exponent, which Mermaid can't read."""
    return np.format_float_positional(value, precision=5, fractional=False, trim="-")
