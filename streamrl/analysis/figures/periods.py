"""Gradient and update norms across a stationary period, after Figure 5 of "Adam on Local Time"."""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from streamrl.analysis import statistics
from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.figures.style import (
    GREY,
    INK,
    WIDTH,
    Line,
    Plot,
    fitting,
    line_style,
    numbered,
    panels,
    wrapped,
)
from streamrl.analysis.results import Configuration
from streamrl.analysis.scoring import reading
from streamrl.analysis.style import Style
from streamrl.analysis.theory import update_size
from streamrl.records import TrialRecord

NORMS = ("grad_norm", "update_norm", "max_update")
_TITLES = ("Gradient norm", "Update norm", "Largest update")
_ROWS_ON_A_PAGE = 4
_MODEL: Line = {"color": INK, "linestyle": (0, (3, 1.5))}


def stationary_period(benchmark: Benchmark, style: Style) -> Iterator[Plot]:
    every = {
        c: [found for r in c.records if (found := mean_profile(r)) is not None] for c in benchmark.featured
    }
    shown = style.ordered(sorted((c for c in every if every[c]), key=lambda c: c.label))
    columns = fitting(style, 3)
    for number, page in enumerate(batched(shown, _ROWS_ON_A_PAGE, strict=False), 1):
        figure, axes = panels(style, columns * len(page), columns, (WIDTH / 3, 1.65), margin=0.5)
        for c, row in zip(page, batched(axes, columns, strict=True), strict=True):
            _row(row, c, every[c], line_style(benchmark, style, c)["color"])
            row[1 if columns == 3 else 0].set_title(
                wrapped(style.name(c), 70 if columns == 3 else 24), fontweight="bold"
            )
        figure.supxlabel("Updates since the objective changed")
        lines = [Line2D([], [], color=GREY), Line2D([], [], **_MODEL, linewidth=0.9)]
        figure.legend(lines, ["Measured", "Model"], loc="outside upper center", ncols=2)
        caption = (
            "Norms by position in the stationary period: mean over periods, then mean and standard error"
            " over runs. The model's gradient jumps k times, from the period's last norm to its peak. Its"
            " update is Equation 3 (Adam) or 4 (Adam-Rel) of Ellis et al., or constant (Adam-MR),"
            " scaled to the measured mean: compare shapes, not sizes."
        )
        caption += " Upright lines divide epochs." if any("epochs" in c.settings for c in page) else ""
        yield Plot(numbered("stationary_period", number), figure, caption)


def mean_profile(record: TrialRecord) -> pd.DataFrame | None:
    """The mean over all of a run's stationary periods, from rows that each cover a number of them."""
    if not record.csv("profile"):
        return None
    with reading(record):
        finite = record.table("profile").replace([np.inf, -np.inf], np.nan).dropna()
    totals = finite[list(NORMS)].mul(finite["periods"], axis=0).groupby(finite["position"]).sum()
    return totals.div(finite["periods"].groupby(finite["position"]).sum(), axis=0) if len(finite) else None


def _row(axes: Sequence[Axes], c: Configuration, profiles: Sequence[pd.DataFrame], colour: str) -> None:
    """A narrow figure has room for only the first norms."""
    means = {}
    for ax, norm, name in zip(axes, NORMS, _TITLES, strict=False):
        by_run = pd.concat([profile[norm] for profile in profiles], axis=1).sort_index()
        t = by_run.index.to_numpy()
        means[norm], error = statistics.mean_and_error(by_run.to_numpy().T)
        ax.fill_between(t, means[norm] - error, means[norm] + error, color=colour, alpha=0.2, linewidth=0)
        ax.plot(t, means[norm], color=colour, marker="." if len(t) <= 32 else "", markersize=3.5)
        ax.set_ylabel(name)
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 4, 5, 10]))
        ax.grid(axis="x", visible=False)
        for epoch in range(1, min(int(c.settings.get("epochs", 1)), 16)):
            ax.axvline(epoch * int(c.settings["minibatches"]) - 0.5, color=GREY, linewidth=0.5, zorder=1)
    before, peak = means["grad_norm"][-1], means["grad_norm"].max()
    if not {"adam_reset", "beta0", "beta2"} <= c.settings.keys() or not before > 0:
        return
    k = peak / before
    axes[0].plot([-1, -0.5, -0.5, t[-1]], [before, before, peak, peak], **_MODEL, linewidth=0.9)
    axes[0].text(t[-1], peak, f"k = {k:.2f}", ha="right", va="bottom", fontsize=7)
    axes[0].margins(y=0.14)
    model = update_size(
        t, k, float(c.settings["beta0"]), float(c.settings["beta2"]), str(c.settings["adam_reset"])
    )
    for ax, norm in zip(axes[1:], NORMS[1:], strict=False):
        ax.plot(t, model * means[norm].mean() / model.mean(), **_MODEL, linewidth=0.9)
