"""One look for every figure, sized for the width of a printed page."""

import math
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import LineStyleType, RcKeyType

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.curves import Band
from streamrl.analysis.labels import steps_text
from streamrl.analysis.markup import Name, markup_of, words
from streamrl.analysis.results import Configuration
from streamrl.analysis.style import Style

WIDTH = 7.0  # inches
DPI = 300
# The first six are Okabe and Ito's, which colour-blind readers can tell apart. Dashes do so on grey paper.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#785EF0", "#8C6D31")
DASHES: tuple[LineStyleType, ...] = ("-", (0, (5, 1.2)), (0, (1.2, 1)), (0, (5, 1, 1, 1)))
GREY, INK = "#A6ACB3", "#22262A"
STYLE: dict[RcKeyType, object] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titlepad": 4,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "legend.handlelength": 2.4,
    "legend.columnspacing": 1.6,
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E6E8EB",
    "grid.linewidth": 0.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}
_NARROWEST_PANEL = 1.35  # inches
_MOST_LINES = 3


class Line(TypedDict):
    color: str
    linestyle: LineStyleType


class Plot(NamedTuple):
    name: str
    figure: Figure
    caption: str

    def save(self, folder: Path) -> None:
        self.figure.savefig(folder / f"{self.name}.png", dpi=DPI)
        self.figure.set_layout_engine("none")  # the layout is most of the cost, and is done
        self.figure.savefig(folder / f"{self.name}.pdf", metadata={"CreationDate": None})


def numbered(name: str, page: int) -> str:
    """The name of one page of a figure that may need several."""
    return name if page == 1 else f"{name}_{page}"


def fitting(style: Style, columns: int) -> int:
    """As many of `columns` as the figure's width leaves legible."""
    return max(1, min(columns, int((style.width or WIDTH) / _NARROWEST_PANEL)))


def panels(
    style: Style,
    count: int,
    columns: int,
    size: tuple[float, float],
    margin: float = 0.4,
    sharey: bool = False,
) -> tuple[Figure, list[Axes]]:
    """`count` panels in rows of up to `columns`, each about `size` inches. `margin` adds height."""
    rows = math.ceil(count / fitting(style, columns))
    columns = math.ceil(count / rows)
    width = style.width or min(WIDTH, columns * size[0])
    height = min(size[1], (0.85 if columns > 1 else 0.62) * width / columns) if style.width else size[1]
    figure = Figure((width, rows * height + margin), layout="constrained")
    axes = list(np.ravel(figure.subplots(rows, columns, sharey=sharey)))
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def line_style(benchmark: Benchmark, style: Style, c: Configuration) -> Line:
    """Given out by label, not by rank, so that a method keeps its colour as a sweep goes on."""
    if c not in benchmark.featured:
        return {"color": style.colour(c) or GREY, "linestyle": "-"}
    lines = style.ordered(sorted(benchmark.featured, key=lambda other: (not other.settings, other.label)))
    taken = {colour.upper() for other in lines if (colour := style.colour(other))}
    free = cycle([colour for colour in COLOURS if colour not in taken] or COLOURS)
    colours = {other: style.colour(other) or next(free) for other in lines}
    return {"color": colours[c], "linestyle": DASHES[lines.index(c) % len(DASHES)]}


def legend_above(figure: Figure, benchmark: Benchmark, style: Style, shown: Sequence[Configuration]) -> None:
    lines = {c: Line2D([], [], **line_style(benchmark, style, c)) for c in style.ordered(shown)}
    key_above(figure, [style.name(c) for c in lines], list(lines.values()))


def key_above(figure: Figure, names: Sequence[str], handles: Sequence[Artist]) -> None:
    """Names the marks in as many columns as fit, and makes the figure taller to hold them."""
    labels = [wrapped(name, int((figure.get_figwidth() - 0.5) * 15)) for name in names]
    column_inches = 0.45 + 0.059 * max(map(letters, labels))
    rows = math.ceil(len(labels) / max(1, int(figure.get_figwidth() / column_inches)))
    columns = math.ceil(len(labels) / rows)
    figure.legend(handles, labels, loc="outside upper center", ncols=columns)
    figure.set_figheight(figure.get_figheight() + 0.16 * (rows + "".join(labels).count("\n")))


def draw_band(ax: Axes, band: Band, line: Line, width: float | None = None) -> None:
    ax.fill_between(band.steps, band.low, band.high, color=line["color"], alpha=0.16, linewidth=0)
    # A point between two gaps has no line to show it.
    present = np.pad(~np.isnan(band.centre), 1)
    alone = present[1:-1] & ~present[:-2] & ~present[2:]
    marker = "o" if alone.any() else ""
    ax.plot(band.steps, band.centre, **line, linewidth=width, marker=marker, markersize=2.5, markevery=alone)


def step_axis(ax: Axes, steps: float, ticks: int) -> None:
    ax.set_xlim(0, steps * 1.01)
    ax.xaxis.set_major_locator(MaxNLocator(ticks + 1, steps=[1, 2, 2.5, 5, 10]))
    ax.xaxis.set_major_formatter(lambda value, _: steps_text(value))


def wrapped(text: str, width: int) -> str:
    """Ready for matplotlib, in which only a Name's dollars begin mathematics. Users' text must pass here."""
    lines: list[str] = []
    for word in words(markup_of(text)):
        if lines and len(Name(f"{lines[-1]} {word}")) <= width:
            lines[-1] += f" {word}"
        else:
            lines += [word] if "$" in word else [word[at : at + width] for at in range(0, len(word), width)]
    return "\n".join(lines[:_MOST_LINES]) + "…" * (len(lines) > _MOST_LINES)


def letters(markup: str) -> int:
    """The length of the longest line, as drawn."""
    return max(len(Name(line)) for line in markup.split("\n"))


def panel_letters(ax: Axes) -> int:
    """How long a line of a panel's title can be."""
    grid = ax.get_gridspec()
    assert grid is not None
    return int(13 * ax.figure.bbox.width / ax.figure.dpi / grid.ncols)
