"""Gradient and update norms across a stationary period, after Figure 5 of "Adam on Local Time"."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from streamrl.analysis import statistics
from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.figures.style import GREY, INK, WIDTH, Plot, line_style, numbered, panels, wrapped
from streamrl.analysis.results import Configuration
from streamrl.analysis.scoring import NORMS
from streamrl.analysis.theory import update_size

_TITLES = ("Gradient norm", "Update norm", "Largest update")
_ROWS_ON_A_PAGE = 4
_MODEL: dict[str, Any] = {"color": INK, "linestyle": (0, (3, 1.5)), "linewidth": 0.9}


def stationary_period(benchmark: Benchmark) -> Iterator[Plot]:
    shown = [c for c in benchmark.featured if any(run.profile is not None for run in c.runs)]
    shown.sort(key=lambda c: c.label)
    for number, start in enumerate(range(0, len(shown), _ROWS_ON_A_PAGE), 1):
        page = shown[start : start + _ROWS_ON_A_PAGE]
        figure, axes = panels(3 * len(page), 3, (WIDTH / 3, 1.65), margin=0.5)
        for row, c in enumerate(page):
            _row(axes[3 * row : 3 * row + 3], c, line_style(benchmark, c)["color"])
        figure.supxlabel("Updates since the objective changed")
        lines = [Line2D([], [], color=GREY), Line2D([], [], **_MODEL)]
        figure.legend(lines, ["Measured", "Model"], loc="outside upper center", ncols=2)
        caption = (
            "Norms by position in the stationary period: mean over periods, then mean and standard error"
            " over runs. The model's gradient jumps k times, from the period's last norm to its peak. Its"
            " update is Equation 3 (Adam) or 4 (Adam-Rel) of Ellis et al., or constant (Adam-MR),"
            " scaled to the measured mean: compare shapes, not sizes."
        )
        caption += " Upright lines divide epochs." if any("epochs" in c.settings for c in page) else ""
        yield Plot(numbered("stationary_period", number), figure, caption)


def _row(axes: Sequence[Axes], c: Configuration, colour: str) -> None:
    profiles = [run.profile for run in c.runs if run.profile is not None]
    means = {}
    for ax, norm, name in zip(axes, NORMS, _TITLES, strict=True):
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
    axes[1].set_title(wrapped(c.label, 70), fontweight="bold")
    before, peak = means["grad_norm"][-1], means["grad_norm"].max()
    if "adam_reset" not in c.settings or not before > 0:
        return
    k = peak / before
    axes[0].plot([-1, -0.5, -0.5, t[-1]], [before, before, peak, peak], **_MODEL)
    axes[0].text(t[-1], peak, f"k = {k:.2f}", ha="right", va="bottom", fontsize=7)
    axes[0].margins(y=0.14)
    model = update_size(
        t, k, float(c.settings["beta0"]), float(c.settings["beta2"]), str(c.settings["adam_reset"])
    )
    for ax, norm in zip(axes[1:], NORMS[1:], strict=True):
        ax.plot(t, model * means[norm].mean() / model.mean(), **_MODEL)
