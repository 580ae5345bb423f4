"""What surrounds the picture of speed against quality: the answer above, and the key below."""

from functools import partial

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from backbench.report.choices import Choice
from backbench.report.drawing import GOOD, GREY, INK, legend_keys
from backbench.report.line_breaks import folded
from backbench.report.task_answers import of_synthetic
from backbench.targets import device_of
from backbench.wording import count, listing, printable, short

_MARGIN_IN, _LEFT_IN, _RIGHT_IN = 0.15, 1.3, 1.05
_PLOT_IN, _ABOVE_PLOT_IN, _BELOW_PLOT_IN = 3.8, 0.45, 0.55
_TITLE_IN, _LINE_IN, _FOOTNOTE_IN = 0.29, 0.21, 0.15  # the height of one line of each
_TITLE_COLUMNS, _LINE_COLUMNS, _FOOTNOTE_COLUMNS = 76, 118, 155
_KEYS_PER_LINE = 5


def draw(figure: Figure, choice: Choice, markers: dict[str, str]) -> dict[str, float]:
    """Size the figure, write the answer and the key, and return the place left for the panels.

    With `markers`, the key explains them and the colours, since not every point gets a label.
    """
    title = folded(short(choice.title, 3 * _TITLE_COLUMNS), _TITLE_COLUMNS)
    lines = [line for text in choice.lines for line in folded(short(text, 300), _LINE_COLUMNS)]
    keys = _keys(choice, markers)
    above_in = _MARGIN_IN + _TITLE_IN * len(title) + _LINE_IN * len(lines) + _ABOVE_PLOT_IN
    footnote_in = _MARGIN_IN + _FOOTNOTE_IN * len(_footnote(choice, len(choice.points)))
    below_in = footnote_in + _LINE_IN * -(-len(keys) // _KEYS_PER_LINE) + 0.05 + _BELOW_PLOT_IN
    width_in, height_in = figure.get_figwidth(), above_in + _PLOT_IN + below_in
    figure.set_layout_engine("none")  # the labels are placed for a layout that must not change
    figure.set_figheight(height_in)

    write = partial(figure.text, _MARGIN_IN, transform=figure.dpi_scale_trans, va="top")
    top_in = height_in - _MARGIN_IN
    for line in title:
        write(top_in, line, size=14, weight="bold", color=INK)
        top_in -= _TITLE_IN
    for line in lines:
        write(top_in, line, size=10.5, color=GREY)
        top_in -= _LINE_IN
    corner = _MARGIN_IN / width_in, footnote_in / height_in
    figure.legend(handles=keys, loc=corner, ncols=_KEYS_PER_LINE, borderpad=0, labelcolor=GREY)
    return {
        "left": _LEFT_IN / width_in,
        "right": 1 - _RIGHT_IN / width_in,
        "bottom": below_in / height_in,
        "top": 1 - above_in / height_in,
        "wspace": 0.07,
    }


def add_footnote(figure: Figure, choice: Choice, unlabelled: int) -> None:
    text, inches = "\n".join(_footnote(choice, unlabelled)), figure.dpi_scale_trans
    figure.text(_MARGIN_IN, 0.08, text, transform=inches, va="bottom", size=8, color=GREY)


def _keys(choice: Choice, markers: dict[str, str]) -> list[Line2D]:
    key = partial(Line2D, [], [], color=GREY, ls="none", marker="o", ms=7)
    points, keys = choice.points, []
    if choice.use:
        keys.append(key(label="the one to use", mfc="none", mec=GOOD, mew=2, ms=12))
    if any(point.row.status != "ok" for point in points):
        keys.append(key(label="hollow: misses the gate", mfc="white", mew=1.5))
    if any(point.interval or point.row.task_drop_lo is not None for point in points):
        keys.append(key(label="95% interval", ls="-", lw=1.6, marker=""))
    if choice.limit:
        keys.append(key(label=f"limit: {choice.limit:,g} ms", ls=":", lw=1.2, marker=""))
    if markers:
        rows = [point.row for point in points]
        targets = {row.target for row in rows if not row.is_estimated}
        named = {short(target, 22): markers[target] for target in sorted(targets)}
        keys += legend_keys(dict.fromkeys(row.precision for row in rows), named, missed=False)
    return keys


def _footnote(choice: Choice, unlabelled: int) -> list[str]:
    """Say what the picture rests on, and what it leaves out."""
    rows = [point.row for point in choice.points]
    timed, notes = [point for point in choice.points if not point.row.is_estimated], []
    if timed:
        threads = {point.row.threads for point in timed}
        used = f", with {count(one, 'thread')}" if (one := threads.pop()) and not threads else ""
        names = (point.row.device_name for point in timed if device_of(point.row.target) != "cpu")
        devices = listing((short(name, 60) for name in names if name), 3)
        others = f", and on {devices}" if devices else ""
        notes.append(f"Measured on {short(choice.machine, 100)}{used}{others}.")
    if any(point.interval is None and not point.row.has_arrivals for point in timed):
        notes.append("A speed without a line has too few samples for an interval.")
    if len(timed) < len(rows):
        notes.append("An estimate is a lower bound from a device profile.")
    if synthetic := max(map(of_synthetic, rows), key=len):
        notes.append(f"The quality is {synthetic.strip(' ()')}.")
    if choice.left_out:
        notes.append(f"Did not keep up: {listing(map(short, choice.left_out), 3)}.")
    if unlabelled:
        notes.append(f"The tables name the {count(unlabelled, 'case')} without a label.")
    return folded(printable(" ".join(notes)), _FOOTNOTE_COLUMNS)
