"""A surface for the pictures of a comment, in the colours of GitHub's two themes.

Positions are CSS pixels from the top left. No figure or text from an outcome reaches Matplotlib's
scales or its layout, so none can change the size of a picture or the time that it takes.
"""

import functools
import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, get_font
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from backbench.report.comparison_pictures import WIDTH
from backbench.report.comparison_rows import clip
from backbench.wording import short

MARGIN = 14
TEXT, SMALL = 12.5, 11.0
"""The two sizes of text."""
_SCALE = 2  # the image's pixels to a CSS pixel, so that it is sharp on a dense screen
_POINTS_PER_INCH = 72
_SHORTEST = 6  # characters, below which nothing is cut


@dataclass(frozen=True)
class Theme:
    name: str
    background: str
    """It is opaque, so a picture stays legible in the other theme and in an e-mail."""
    ink: str
    muted: str
    grid: str
    band: str
    regressed: str
    inconclusive: str
    improved: str

    def colour_of(self, verdict: str) -> str:
        return self.muted if verdict == "unchanged" else str(getattr(self, verdict))


THEMES = (
    Theme(
        "light",
        "#ffffff",
        "#1f2328",
        "#59636e",
        "#e4e8ec",
        "#cfd9e4",
        "#cf222e",
        "#8a5c00",
        "#1a7f37",
    ),
    Theme(
        "dark",
        "#0d1117",
        "#f0f6fc",
        "#a4adb8",
        "#242a33",
        "#364252",
        "#ff7b72",
        "#e3b341",
        "#56d364",
    ),
)


class Canvas:
    def __init__(self, height: int, theme: Theme) -> None:
        self.theme = theme
        # With this size, one of Matplotlib's points is one CSS pixel.
        inches = (WIDTH + 0.01) / _POINTS_PER_INCH, (height + 0.01) / _POINTS_PER_INCH
        self.figure = Figure(inches, _POINTS_PER_INCH * _SCALE, facecolor=theme.background)
        self._pixels = Affine2D().scale(_SCALE, -_SCALE).translate(0, height * _SCALE)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        colour: str | None = None,
        *,
        size: float = TEXT,
        bold: bool = False,
        align: Any = "left",
        room: float = WIDTH - 2 * MARGIN,
    ) -> None:
        """Write one line, centred on `y`. If it is wider than `room`, it is shortened."""
        line = Text(x, y + 0.35 * size, fitted(text, room, size, bold), parse_math=False)
        line.set(color=colour or self.theme.ink, fontproperties=_font(size, bold), ha=align)
        self._add(line)

    def line(self, xs: Sequence[float], ys: Sequence[float], colour: str, **style: Any) -> None:
        style.setdefault("lw", 1)
        self._add(Line2D(xs, ys, color=colour, solid_capstyle="butt", **style))

    def marker(
        self, x: float, y: float, shape: str, colour: str, size: float = 8, hollow: bool = False
    ) -> None:
        face = self.theme.background if hollow else colour
        self.line([x], [y], colour, marker=shape, ms=size, mfc=face, mew=1.5)

    def box(self, left: float, right: float, y: float, height: float, colour: str) -> None:
        """Fill a rectangle that is centred on `y`."""
        self._add(Rectangle((left, y - height / 2), right - left, height, color=colour, lw=0))

    def _add(self, artist: Line2D | Rectangle | Text) -> None:
        artist.set(transform=self._pixels, zorder=1)  # what is added later lies on top
        self.figure.add_artist(artist)


def png(height: int, theme: Theme, paint: Callable[[Canvas], None]) -> bytes:
    """Paint a picture. Its bytes depend neither on the time nor on the user's matplotlibrc."""
    with matplotlib.style.context("default"):
        canvas, file = Canvas(height, theme), io.BytesIO()
        paint(canvas)
        canvas.figure.savefig(file, format="png", metadata={"Software": None})
    return file.getvalue()


def width_of(text: str, size: float = TEXT, bold: bool = False) -> float:
    return _width(_drawable(text), size, bold)


@functools.lru_cache(maxsize=1024)  # each text is drawn once for each theme
def fitted(text: str, room: float, size: float = TEXT, bold: bool = False) -> str:
    """Shorten a text until it fits."""
    shown = whole = _drawable(text)
    while (width := _width(shown, size, bold)) > room and len(shown) > _SHORTEST:
        length = min(int(len(shown) * room / width), len(shown) - 1)
        shown = _shortened(whole, max(length, _SHORTEST))
    return shown


def _shortened(text: str, length: int) -> str:
    """Cut the longest parts of a name, since a short one such as `int8` often tells most."""
    parts = re.split(r"([/,:])", text)
    for most in range(length, _SHORTEST, -1):
        if sum(min(len(part), most) for part in parts) <= length:
            return "".join(short(part, most) for part in parts)
    return short(text, length)


def _drawable(text: str) -> str:
    """Spell out what the font lacks, and the marks that could pile up over other lines."""
    composed = unicodedata.normalize("NFC", clip(text))
    return clip("".join(char if _has_glyph(char) else ascii(char)[1:-1] for char in composed))


@functools.lru_cache(maxsize=1024)
def _has_glyph(char: str) -> bool:
    if not char.isprintable() or unicodedata.category(char).startswith("M"):
        return False
    return all(get_font(_font_file(bold)).get_char_index(ord(char)) for bold in (False, True))


def _width(text: str, size: float, bold: bool) -> float:
    return text_to_path.get_text_width_height_descent(text, _font(size, bold), ismath=False)[0]


def _font(size: float, bold: bool) -> FontProperties:
    return FontProperties(fname=_font_file(bold), size=size)


def _font_file(bold: bool) -> str:
    """Name the font that comes with Matplotlib, so that the machine's own fonts play no part."""
    return str(
        Path(mpl.get_data_path(), "fonts", "ttf", f"DejaVuSans{'-Bold' if bold else ''}.ttf")
    )
