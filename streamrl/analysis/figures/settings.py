"""Score against the swept settings, after Figures 3, 4 and 7 of "Revisiting Adam"."""

import re
from collections.abc import Iterator, Mapping
from itertools import batched

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from streamrl.analysis import sensitivity
from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.figures.style import (
    COLOURS,
    GREY,
    INK,
    WIDTH,
    Plot,
    fitting,
    key_above,
    letters,
    numbered,
    panel_letters,
    panels,
    wrapped,
)
from streamrl.analysis.identity import grouped
from streamrl.analysis.labels import value_text
from streamrl.analysis.markup import Name, markup_of
from streamrl.analysis.sensitivity import Sweep
from streamrl.analysis.style import Style

_ROWS_ON_A_PAGE = 4
_MOST_TICKS = 8


def _laid_out(style: Style, sweeps: list[Sweep]) -> Iterator[tuple[int, list[Sweep | None]]]:
    """Each page's number of columns, and its cells. A method with several settings has rows of its own."""
    methods = list(grouped(sweeps, lambda sweep: sweep.name).values())
    if len(methods) == len(sweeps):
        methods = [sweeps]
    rows = [
        row
        for method in methods
        for row in batched(method, fitting(style, 4 if len(method) in (4, 7, 8) else 3), strict=False)
    ]
    for page in batched(rows, _ROWS_ON_A_PAGE, strict=False):
        columns = max(map(len, page))
        yield columns, [cell for row in page for cell in (*row, *[None] * (columns - len(row)))]


def each_setting(benchmark: Benchmark, style: Style) -> Iterator[Plot]:
    for number, (columns, cells) in enumerate(_laid_out(style, sensitivity.by_setting(benchmark)), 1):
        page = [sweep for sweep in cells if sweep]
        figure, axes = panels(
            style, len(cells), columns, (4.6 if len(cells) == 1 else 3.2, 1.8), 0.5, sharey=True
        )
        for ax, sweep in zip(axes, cells, strict=True):
            if sweep:
                _one_setting(ax, benchmark, style, sweep)
            else:
                ax.remove()
        figure.supylabel(f"{benchmark.scale.name} (IQM)")
        caption = "Sensitivity to each swept setting. Whiskers are 95% stratified bootstrap intervals."
        if any(len(level.configurations) > 1 for sweep in page for level in sweep.levels):
            marks = {
                "Best of the other settings": Line2D([], [], color=COLOURS[0], marker="o", markersize=3.5),
                "IQM over the other settings": Line2D(
                    [], [], color=INK, marker="D", markersize=3, linewidth=0
                ),
                "One configuration": Line2D([], [], color=GREY, marker=".", linewidth=0),
            }
            key_above(figure, list(marks), list(marks.values()))
        yield Plot(numbered("sensitivity", number), figure, caption)


def _one_setting(ax: Axes, benchmark: Benchmark, style: Style, sweep: Sweep) -> None:
    values = [level.value for level in sweep.levels]
    are_numbers = not any(isinstance(value, str | bool) for value in values)
    x = np.arange(len(values), dtype=float)
    is_grid = len(values) <= _MOST_TICKS or not are_numbers
    if is_grid:
        _ticks(ax, style, sweep)
    else:
        x = np.array(values, dtype=float)
        ax.set_xscale("log" if x.min() > 0 and x.max() > 20 * x.min() else "linear")
        ax.xaxis.set_major_formatter(lambda value, _: value_text(float(value)))
        ax.minorticks_off()
    for at, level in zip(x, sweep.levels, strict=True):
        others = [benchmark.value[c] for c in level.configurations[1:]]
        ax.plot([at] * len(others), others, ".", color=GREY, markersize=3.5)
        if others:
            beside = at + 0.17 if is_grid else at
            ax.plot([beside] * 2, level.pooled[1:], color=INK, linewidth=0.7)
            ax.plot(beside, level.pooled.point, "D", color=INK, markersize=3)
    best, low, high = np.transpose(
        [benchmark.estimates(level.configurations[0])["iqm"] for level in sweep.levels]
    )
    ax.vlines(x, low, high, color=COLOURS[0], linewidth=0.7)
    ax.plot(x, best, "o-" if are_numbers and is_grid else "o", color=COLOURS[0], markersize=3.5)
    ax.set(
        title=wrapped(style.label(sweep.name), panel_letters(ax)),
        xlabel=wrapped(style.setting(sweep.key), 40),
    )


def _ticks(ax: Axes, style: Style, sweep: Sweep) -> None:
    labels = [wrapped(style.value(sweep.key, value_text(level.value)), 24) for level in sweep.levels]
    labels = [label if "$" in label else label.replace("_", "_\n", 2) for label in labels]
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    if 0.075 * len(labels) * max(map(letters, labels)) > inches:
        ax.set_xticks(range(len(labels)), labels, rotation=35, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(range(len(labels)), labels)
    ax.set_xlim(-0.55, len(labels) - 0.45)
    ax.grid(axis="x", visible=False)


def eps_by_lr(benchmark: Benchmark, style: Style) -> Iterator[Plot]:
    for agent, sweeps in sensitivity.eps_by_lr(benchmark).items():
        levels = [level for sweep in sweeps for level in sweep.levels]
        rates = sorted({float(c.settings["lr"]) for level in levels for c in level.configurations})
        colours = dict(zip(rates, colormaps["viridis"](np.linspace(0.08, 0.92, len(rates))), strict=True))
        width = 0.84 / max(len(level.configurations) for level in levels)
        for number, page in enumerate(batched(sweeps, 3 * _ROWS_ON_A_PAGE, strict=False), 1):
            columns = 3 if len(page) > 6 else 2
            figure, axes = panels(
                style,
                len(page),
                columns,
                (5.6 if len(page) == 1 else WIDTH / 2, 2.4 if len(page) == 1 else 1.9),
                sharey=True,
            )
            for ax, sweep in zip(axes, page, strict=True):
                _bars(ax, benchmark, style, sweep, colours, width)
                ax.set_title(
                    wrapped(Name(f"{style.label(agent).markup} {markup_of(sweep.name)}"), panel_letters(ax))
                )
            figure.supxlabel(wrapped(style.setting("eps"), 40))
            figure.supylabel(f"{benchmark.scale.name} (IQM)")
            handles = [Patch(color=colour, label=value_text(rate)) for rate, colour in colours.items()]
            figure.legend(
                handles=handles,
                title=wrapped(style.setting("lr"), 20),
                loc="outside right center",
                handlelength=1,
                labelspacing=0.2,
                fontsize=7,
            )
            caption = (
                f"ε against η for {agent}. Each bar is one configuration's IQM, and a whisker is its 95%"
                " interval. A dot is the IQM of the bars at that ε."
            )
            name = "eps_by_lr_" + re.sub(r"[^A-Za-z0-9]", "_", agent)[-60:]
            yield Plot(numbered(name, number), figure, caption)


def _bars(
    ax: Axes,
    benchmark: Benchmark,
    style: Style,
    sweep: Sweep,
    colours: Mapping[float, np.ndarray],
    width: float,
) -> None:
    for at, level in enumerate(sweep.levels):
        bars = sorted(level.configurations, key=lambda c: float(c.settings["lr"]))
        x = at + width * (np.arange(len(bars)) - (len(bars) - 1) / 2)
        iqm, low, high = np.transpose([benchmark.estimates(c)["iqm"] for c in bars])
        ax.bar(x, iqm, width * 0.92, color=[colours[float(c.settings["lr"])] for c in bars])
        ax.vlines(x, low, high, color=INK, linewidth=0.5)
    pooled = [level.pooled.point for level in sweep.levels]
    ax.plot(pooled, "o", color=INK, markersize=5.5, markeredgecolor="white", markeredgewidth=0.7)
    _ticks(ax, style, sweep)
