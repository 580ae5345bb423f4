"""What every chart shares: its style, its colours, and its two files."""

import io
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from backbench.backends.catalog import installed
from backbench.wording import short

_WIDTH_IN = 10
INK, GREY, GOOD, RED = "#222222", "#555555", "#0b6b3a", "#b3261e"
MARKERS = "osD^vP*Xhp"
LINES = ("-", "--", "-.")
_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "svg.hashsalt": "",
}
# On a dark page the neutral colours, green and red are swapped. A precision's stays as it is.
_DARK = {
    "000000": "e4e4e4",
    "222222": "dddddd",
    "555555": "aaaaaa",
    "0b6b3a": "6fd39b",
    "b3261e": "ff8a80",
    "e6e6e6": "383838",
    "ffffff": "17191c",
}


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    svg: bytes
    png: bytes


def render_chart(caption: str, plot: Callable[..., None], *data: Any, png_name: str = "") -> Chart:
    """Call `plot` with an empty figure and the data. Only a named chart gets a PNG for Markdown."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have the name in full
        figure, png, svg = Figure((_WIDTH_IN, 4), layout="constrained"), io.BytesIO(), io.StringIO()
        plot(figure, *data)
        figure.savefig(svg, format="svg", metadata={"Creator": None, "Date": None})
        if png_name:
            figure.set_layout_engine("none")  # it is laid out already
            figure.savefig(png, format="png", dpi=130, metadata={"Software": None})
    return Chart(png_name, caption, _themed(svg.getvalue()).encode(), png.getvalue())


def _themed(svg: str) -> str:
    svg = re.sub(r"<!--.*?-->\s*|(?<=>)\s+", "", svg, flags=re.S)
    svg = re.sub(rf"(fill|stroke): #({'|'.join(_DARK)})", r"\1: var(--\2, #\2)", svg)
    swaps = "".join(f"--{old}: #{new};" for old, new in _DARK.items())
    dark = f"@media (prefers-color-scheme: dark){{svg{{{swaps}}}}}"
    return svg.replace("</style>", f"svg{{fill: var(--000000, #000)}} {dark}</style>", 1)


def colour_of(precision: str | None) -> str:
    return installed().colour_of(precision)


def plain(value: float, _: object = None) -> str:
    return f"{value:,.10g}"


def label_log(axis: Axis) -> None:
    """Label a logarithmic axis in plain figures. The wider its range, the fewer in each decade."""
    low, high = axis.get_view_interval()
    steps = (1,) if high > 1000 * low else (1, 2, 5)
    is_wide = high > 5 * low
    axis.set_major_locator(ticker.LogLocator(subs=steps) if is_wide else ticker.MaxNLocator(6))
    axis.set_major_formatter(plain)
    axis.set_minor_formatter(ticker.NullFormatter())


def legend_keys(precisions: Iterable[str], markers: dict[str, str], missed: bool) -> list[Line2D]:
    """Explain the precisions' colours, the targets' markers and, if a case missed, a hollow one."""
    key = partial(Line2D, [], [], color=GREY, ls="none")
    keys = [key(color=colour_of(name), ls="-", lw=6, label=name) for name in precisions]
    keys += [key(marker=marker, label=short(target)) for target, marker in markers.items()]
    if missed:
        keys.append(key(marker="o", mfc="white", label="hollow: misses the gate"))
    return keys
