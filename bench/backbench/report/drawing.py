"""What every chart shares: its style, its colours, and its two files."""

import io
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.figure import Figure

from backbench.errors import printable

WIDTH_IN = 10
GREY = "#555555"
_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "svg.hashsalt": "",
}
# On a dark page the neutral colours are swapped. A precision's stays as it is.
_DARK = {
    "000000": "e4e4e4",
    "222222": "dddddd",
    "555555": "aaaaaa",
    "e6e6e6": "383838",
    "ffffff": "17191c",
}


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    svg: bytes
    png: bytes | None
    """For Markdown, where it was asked for."""


def render(name: str, caption: str, plot: Callable[[], Figure], with_png: bool = False) -> Chart:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have the name in full
        figure, png, svg = plot(), io.BytesIO(), io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Creator": None, "Date": None})
        if with_png:
            figure.set_layout_engine("none")  # it is laid out already
            figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
    return Chart(name, caption, _themed(svg.getvalue()).encode(), png.getvalue() or None)


def _themed(svg: str) -> str:
    svg = re.sub(r"<!--.*?-->\s*|(?<=>)\s+", "", svg, flags=re.S)
    svg = re.sub(rf"(fill|stroke): #({'|'.join(_DARK)})", r"\1: var(--\2, #\2)", svg)
    swaps = "".join(f"--{light}: #{dark};" for light, dark in _DARK.items())
    rules = (
        f"svg{{fill: var(--000000, #000)}} @media (prefers-color-scheme: dark){{svg{{{swaps}}}}}"
    )
    return svg.replace("</style>", f"{rules}</style>", 1)


def short(text: str, width: int = 44) -> str:
    text = printable(text)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"


def plain(value: float, _: object = None) -> str:
    return f"{value:,.10g}"


def label_log(axis: Any, low: float, high: float) -> None:
    steps = (1,) if high > 1000 * low else (1, 2, 5) if high > 5 * low else None
    axis.set_major_locator(ticker.LogLocator(subs=steps) if steps else ticker.MaxNLocator(6))
    axis.set_major_formatter(plain)
    axis.set_minor_formatter(ticker.NullFormatter())
