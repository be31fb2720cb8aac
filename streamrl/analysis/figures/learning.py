"""Learning curves: over all games, and game by game."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from matplotlib.ticker import MaxNLocator

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.caveats import scored_by
from streamrl.analysis.curves import Band, Curves
from streamrl.analysis.figures.style import (
    WIDTH,
    Plot,
    draw_band,
    legend_above,
    line_style,
    numbered,
    panel_letters,
    panels,
    step_axis,
    wrapped,
)
from streamrl.analysis.labels import counted, listed, steps_text
from streamrl.analysis.style import Style

_GAMES_ON_A_PAGE = 30


def learning_curves(benchmark: Benchmark, style: Style) -> Iterator[Plot]:
    curves = Curves(benchmark, style.smoothing)
    if not curves.steps:
        return
    kinds = " and ".join(sorted({scored_by(c) for c in curves.steps}))
    source = f"Returns are from {kinds}.{style.smoothing_note}"
    reached = max(steps[-1] for steps in curves.steps.values())
    if len(curves.all_games) > 1 and curves.compared:
        bands = {c: curves.aggregate(c) for c in curves.compared}
        figure, (ax,) = panels(style, 1, 1, (5.2, 2.5))
        for c, band in bands.items():
            draw_band(ax, band, line_style(benchmark, style, c))
        step_axis(ax, reached, ticks=5)
        ax.set(xlabel="Agent steps", ylabel=f"{curves.scale.name} (IQM)")
        legend_above(figure, benchmark, style, curves.compared)
        games = (
            listed(map(style.game, curves.games))
            if len(curves.games) <= 5
            else counted(len(curves.games), "game")
        )
        shading = ", with pointwise 95% stratified bootstrap intervals" if _is_shaded(bands.values()) else ""
        caption = f"IQM over {games}{shading}. {source}"
        if any(np.isnan(band.centre).any() for band in bands.values()):
            caption += " A gap is a window in which some game has no finished episode."
        yield Plot("curves", figure, caption)

    if benchmark.further and len(curves.all_games) > 1:
        return
    pages = np.array_split(curves.all_games, math.ceil(len(curves.all_games) / _GAMES_ON_A_PAGE))
    for number, page in enumerate(pages, 1):
        is_dense = len(page) > 9
        size = (
            (5.2, 2.5)
            if len(page) == 1
            else (WIDTH / 2, 2.2 if len(page) <= 4 else 1.3 if is_dense else 1.75)
        )
        figure, axes = panels(style, len(page), 5 if is_dense else 3, size)
        drawn = []
        for ax, task in zip(axes, map(str, page), strict=True):
            for c, band in curves.on_game(task).items():
                draw_band(ax, band, line_style(benchmark, style, c), 0.8 if is_dense else None)
                drawn.append(band)
            step_axis(ax, reached, ticks=2 if is_dense else 4)
            ax.set_title(
                wrapped(style.game(task), panel_letters(ax) + 4 * is_dense),
                fontsize=7.5 if is_dense else None,
                y=1,
            )
            ax.yaxis.set_major_locator(MaxNLocator(4 if is_dense else 6, steps=[1, 2, 5, 10]))
            ax.yaxis.set_major_formatter(lambda value, _: _short(value))
            ax.tick_params(labelsize=6 if is_dense else 7)
        figure.supxlabel("Agent steps")
        figure.supylabel("Return")
        legend_above(figure, benchmark, style, list(curves.steps))
        shading = ": mean and standard error over runs" if _is_shaded(drawn) else ""
        caption = f"Raw return on each game{shading}. {source}"
        if any(np.isnan(band.centre).any() for band in drawn):
            caption += " A gap is a window with no finished episode."
        name = "curves" if len(curves.all_games) == 1 else "curves_by_game"
        yield Plot(numbered(name, number), figure, caption)


def _is_shaded(bands: Iterable[Band]) -> bool:
    return any((band.high > band.low).any() for band in bands)


def _short(value: float) -> str:
    return ("−" if value < 0 else "") + (steps_text(abs(value)) if abs(value) >= 1000 else f"{abs(value):g}")
