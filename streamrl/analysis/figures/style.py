"""One look for every figure, sized for the width of a printed page."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.results import Configuration

WIDTH = 7.0  # inches
DPI = 300
# The first six are Okabe and Ito's, which colour-blind readers can tell apart. Dashes do so on grey paper.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#785EF0", "#8C6D31")
DASHES = ("-", (0, (5, 1.2)), (0, (1.2, 1)), (0, (5, 1, 1, 1)))
GREY, INK = "#A6ACB3", "#22262A"
STYLE: dict[Any, Any] = {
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
    "text.parse_math": False,  # labels are users' text
}
_SYMBOLS = {"lr": "η", "eps": "ε", "lam": "λ", "beta0": "β₀", "beta2": "β₂", "gamma": "γ", "kappa": "κ"}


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


def panels(
    count: int, columns: int, size: tuple[float, float], margin: float = 0.4, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """`count` panels in rows of up to `columns`, each at most `size` inches. `margin` adds height."""
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = Figure((min(WIDTH, columns * size[0]), rows * size[1] + margin), layout="constrained")
    axes = list(np.ravel(figure.subplots(rows, columns, **shared)))
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def line_style(benchmark: Benchmark, c: Configuration) -> dict[str, Any]:
    """Given out by label, not by rank, so that a method keeps its colour as a sweep goes on."""
    if c not in benchmark.featured:
        return {"color": GREY, "linestyle": "-"}
    place = sorted(benchmark.featured, key=lambda other: (not other.settings, other.label)).index(c)
    return {"color": COLOURS[place], "linestyle": DASHES[place % len(DASHES)]}


def legend_above(
    figure: Figure, benchmark: Benchmark, shown: Sequence[Configuration], handles: Sequence[Artist] = ()
) -> None:
    """Names the lines in as many columns as fit, and makes the figure taller to hold them."""
    labels = [wrapped(c.label, int(figure.get_figwidth() * 14)) for c in shown]
    column_inches = 0.4 + 0.059 * max(map(len, labels))
    rows = math.ceil(len(labels) / max(1, int(figure.get_figwidth() / column_inches)))
    handles = handles or [Line2D([], [], **line_style(benchmark, c)) for c in shown]
    figure.legend(handles, labels, loc="outside upper center", ncols=math.ceil(len(labels) / rows))
    figure.set_figheight(figure.get_figheight() + 0.16 * (rows + "".join(labels).count("\n")))


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…", break_on_hyphens=False)


def setting_title(key: str) -> str:
    return f"{_SYMBOLS[key]} ({key})" if key in _SYMBOLS else key
