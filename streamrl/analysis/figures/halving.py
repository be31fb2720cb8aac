"""Each configuration's score at halving's rungs."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.figures.style import (
    COLOURS,
    GREY,
    INK,
    Plot,
    key_above,
    panel_letters,
    panels,
    wrapped,
)
from streamrl.analysis.identity import grouped
from streamrl.analysis.labels import steps_text
from streamrl.analysis.results import Configuration
from streamrl.analysis.rungs import Rung, rungs_of
from streamrl.analysis.style import Style

_SPREAD = 1.25


def halving(benchmark: Benchmark, style: Style) -> Iterator[Plot]:
    methods = grouped(rungs_of(benchmark), lambda rung: rung.method)
    if not methods:
        return
    figure, axes = panels(style, len(methods), 3, (4.6 if len(methods) == 1 else 3.4, 2.3))
    for ax, (method, rungs) in zip(axes, methods.items(), strict=True):
        _one_method(ax, benchmark, rungs)
        ax.set_title(wrapped(style.label(method), panel_letters(ax)))
    figure.supxlabel("Agent steps")
    figure.supylabel(benchmark.scale.name + (" (IQM)" if benchmark.has_scale else ""))
    marks = {
        "Kept": Line2D([], [], color=COLOURS[0], marker="o", markersize=3, linewidth=0.9),
        "Pruned": Line2D([], [], color=GREY, marker="x", markersize=4, linewidth=0),
        "The cut": Line2D([], [], color=INK, marker="_", markersize=14, linewidth=0),
    }
    key_above(figure, list(marks), list(marks.values()))
    yield Plot(
        "halving", figure, "Each configuration's score at the rungs that it reached, spread sideways by rank."
    )


def _one_method(ax: Axes, benchmark: Benchmark, rungs: Sequence[Rung]) -> None:
    """A rung's marks are spread sideways by rank, so that close scores stay apart."""
    paths: dict[Configuration, list[tuple[float, float]]] = {}
    ticks = {rung.step for rung in rungs}
    for rung in rungs:
        entries = [(c, score) for c, score in (*rung.pruned[::-1], *rung.kept[::-1]) if score is not None]
        for (c, score), shift in zip(entries, np.geomspace(1 / _SPREAD, _SPREAD, len(entries)), strict=True):
            paths.setdefault(c, []).append((rung.step * shift, score))
        if rung.margin is not None and (last := rung.kept[-1][1]) is not None:
            ends = rung.step * np.array([0.9 / _SPREAD, _SPREAD / 0.9])
            ax.plot(ends, [last - rung.margin / 2] * 2, color=INK, linewidth=0.7)
    for c, path in paths.items():
        if benchmark.has_scale and c in benchmark.value:
            path.append((c.steps, benchmark.value[c]))
            ticks.add(c.steps)
        steps, scores = np.transpose(path)
        kept = len(path) - bool(c.outcomes["pruned"])
        ax.plot(steps, scores, color=GREY if c.outcomes["pruned"] else COLOURS[0], linewidth=0.7)
        ax.plot(steps[:kept], scores[:kept], "o", color=COLOURS[0], markersize=3, zorder=3)
        ax.plot(steps[kept:], scores[kept:], "x", color=GREY, markersize=3.5)
    ax.set_xscale("log")
    ax.set_xticks(sorted(ticks), map(steps_text, sorted(ticks)))
    ax.minorticks_off()
    ax.margins(x=0.05)
