"""Final scores: aggregates, probability of improvement, performance profiles and achievements."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from streamrl.analysis import statistics
from streamrl.analysis.benchmark import METRICS, Benchmark, achievements
from streamrl.analysis.figures.style import (
    INK,
    WIDTH,
    Plot,
    key_above,
    legend_above,
    letters,
    line_style,
    panels,
    wrapped,
)
from streamrl.analysis.labels import counted
from streamrl.analysis.results import Configuration
from streamrl.analysis.statistics import Estimate
from streamrl.analysis.style import Style
from streamrl.envs.craftax import CRAFTAX_ACHIEVEMENTS

_MOST_ROWS = 16
_ROW_INCHES, _LINE_INCHES, _LETTER_INCHES = 0.2, 0.125, 0.06
_NARROWEST_INCHES = 0.9
_MOST_PAIRS = 10


def aggregates(benchmark: Benchmark, style: Style) -> Iterator[Plot]:
    if _has_one_score(benchmark) or not benchmark.has_scale:
        return
    featured = [c for c in benchmark.ranked if c in benchmark.featured]
    others = [c for c in benchmark.ranked if c not in featured][: _MOST_ROWS - len(featured)]
    shown = [c for c in benchmark.ranked if c in featured or c in others]
    marks = _marks(benchmark)
    caption = f"{benchmark.scale.name} on {counted(len(benchmark.games), 'game')}. {marks}"
    if others:
        caption += " The coloured configurations are those of the figures that follow."
    if len(shown) < len(benchmark.ranked):
        caption += f" The table has {len(benchmark.ranked) - len(shown):,} more."
    general = ["iqm", "mean", "median", "optimality_gap"]
    if figure := _metrics(benchmark, style, shown, general, benchmark.scale.name):
        yield Plot("aggregates", figure, caption)
    if figure := _metrics(
        benchmark, style, featured, ["atari5_median", "atari10_median"], benchmark.scale.name
    ):
        caption = "The median over Atari-57, as the regressions of Aitchison et al. (2023) predict it."
        yield Plot("regressed_medians", figure, f"{caption} {marks}")
    if figure := _metrics(benchmark, style, featured, ["crafter_score"], "exp(mean ln(1 + success %)) − 1"):
        caption = "Crafter's score, from each run's rates of success at the achievements."
        yield Plot("crafter_score", figure, f"{caption} {marks}")


def _marks(benchmark: Benchmark) -> str:
    if any(map(benchmark.has_interval, benchmark.ranked)):
        return "Bars are 95% stratified bootstrap intervals over runs."
    return "With one run a game, there are no intervals."


def _has_one_score(benchmark: Benchmark) -> bool:
    return sum(sum(benchmark.runs_per_game(c)) for c in benchmark.ranked) == 1


def _metrics(
    benchmark: Benchmark, style: Style, shown: Sequence[Configuration], names: list[str], unit: str
) -> Figure | None:
    names = [name for name in names if any(name in benchmark.estimates(c) for c in shown)]
    shown = [c for c in style.ordered(shown) if benchmark.estimates(c).keys() & names]
    if not shown:
        return None
    figure, axes = _rows(style, list(map(style.name, shown)), [], len(names), unit)
    colours = [line_style(benchmark, style, c)["color"] for c in shown]
    for ax, name in zip(axes, names, strict=True):
        _intervals(ax, [benchmark.estimates(c).get(name) for c in shown], colours)
        ax.set_title(METRICS[name])
    return figure


def improvement(benchmark: Benchmark, style: Style) -> Iterator[Plot]:
    pairs = list(benchmark.improvements)
    if len(pairs) > _MOST_PAIRS:
        best_own = next((c for c in benchmark.featured if c.settings and c in benchmark.value), pairs[0][0])
        pairs = [pair for pair in pairs if best_own in pair]
    if not pairs:
        return
    left, right = (list(map(style.name, side)) for side in zip(*pairs, strict=True))
    figure, (ax,) = _rows(style, left, right, 1, "P(left beats right)")
    colours = [line_style(benchmark, style, x)["color"] for x, _ in pairs]
    _intervals(ax, [benchmark.improvements[pair] for pair in pairs], colours)
    ax.axvline(0.5, color=INK, linewidth=0.6, linestyle=":")
    ax.set(xlim=(-0.03, 1.03), xticks=[0, 0.5, 1] if (style.width or WIDTH) < 5 else [0, 0.25, 0.5, 0.75, 1])
    caption = "The probability that a run of one configuration beats a run of another on a random game."
    yield Plot("improvement", figure, f"{caption} {_marks(benchmark)}")


def _rows(
    style: Style, left: Sequence[str], right: Sequence[str], count: int, unit: str
) -> tuple[Figure, list[Axes]]:
    """Panels side by side, with a row for each name on the left, and perhaps another name on the right."""
    room = style.width or WIDTH
    left, right = (
        [wrapped(name, int(room * (5.2 if right else 6.6))) for name in side] for side in (left, right)
    )
    left_inches, right_inches = (
        _LETTER_INCHES * max(map(letters, side), default=0) for side in (left, right)
    )
    width = style.width or min(WIDTH, left_inches + right_inches + 0.4 + 2.6 * count)
    rows = math.ceil(count / max(1, int((width - left_inches) / _NARROWEST_INCHES)))
    columns = math.ceil(count / rows)
    lines = max(name.count("\n") + 1 for name in (*left, *right))
    height = len(left) * max(_ROW_INCHES, lines * _LINE_INCHES)
    figure = Figure((width, rows * (height + 0.45) + 0.3), layout="constrained")
    grid = figure.add_gridspec(rows, columns, wspace=0.1)
    axes = [figure.add_subplot(grid[place]) for place in range(count)]
    points = 7.5 if lines == 1 else 6.5
    for place, ax in enumerate(axes):
        ax.set_ylim(len(left) - 0.4, -0.6)
        ax.set_yticks(range(len(left)), [""] * len(left) if place % columns else left, fontsize=points)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        is_narrow = (width - left_inches) / columns < 1.8
        ax.xaxis.set_major_locator(MaxNLocator(3 if is_narrow else 5, steps=[1, 2, 5, 10]))
    for row, name in enumerate(right):
        axes[-1].text(1.02, row, name, transform=axes[-1].get_yaxis_transform(), va="center", fontsize=points)
    figure.supxlabel(unit, x=(1 + (left_inches - right_inches) / width) / 2)
    return figure, axes


def _intervals(ax: Axes, estimates: Sequence[Estimate | None], colours: Sequence[str]) -> None:
    rows = np.array([row for row, estimate in enumerate(estimates) if estimate])
    point, low, high = np.transpose([estimate for estimate in estimates if estimate])
    shades = np.array(colours)[rows]
    ax.barh(rows, high - low, 0.62, low, color=shades, alpha=0.8)
    is_wide = high > low
    ax.vlines(point[is_wide], rows[is_wide] - 0.31, rows[is_wide] + 0.31, color=INK, linewidth=1.1)
    ax.scatter(point[~is_wide], rows[~is_wide], s=18, c=list(shades[~is_wide]), zorder=3)
    ax.use_sticky_edges = False
    ax.margins(x=0.08)


def profiles(benchmark: Benchmark, style: Style) -> Iterator[Plot]:
    shown = [c for c in benchmark.featured if c in benchmark.value]
    if not shown or _has_one_score(benchmark) or not benchmark.has_scale:
        return
    scores = np.concatenate([game for c in shown for game in benchmark.scores(c)])
    # A few games have scores of tens of humans, which would squeeze the rest into a corner.
    low, high = np.quantile(scores, [0, 0.92 if len(scores) > 200 else 1])
    low = max(low, -0.1 * high) if len(scores) > 200 and high > 0 > low else min(0, low)
    thresholds = np.linspace(low, low + 1.04 * ((high - low) if high > low else 1), 201)
    figure, (ax,) = panels(style, 1, 1, (5.2, 2.4))
    for c in shown:
        line = line_style(benchmark, style, c)
        share, below, above = np.transpose(statistics.performance_profile(benchmark.scores(c), thresholds))
        ax.fill_between(thresholds, below, above, step="post", color=line["color"], alpha=0.15, linewidth=0)
        ax.step(thresholds, share, where="post", **line)
    ax.set(xlabel=f"{benchmark.scale.name} τ", ylabel="Share of runs above τ", ylim=(-0.02, 1.02))
    ax.margins(x=0)
    legend_above(figure, benchmark, style, shown)
    shading = ", with pointwise 95% bootstrap intervals" if any(map(benchmark.has_interval, shown)) else ""
    yield Plot("performance_profile", figure, f"Performance profiles{shading}.")


def craftax_achievements(benchmark: Benchmark, style: Style) -> Iterator[Plot]:
    shown = [c for c in style.ordered(benchmark.featured) if len(achievements(c))]
    if not shown:
        return
    figure, (ax,) = panels(style, 1, 1, (WIDTH, 2.7))
    order = np.argsort(-np.mean([achievements(c).mean(axis=0) for c in shown], axis=0), kind="stable")
    width = 0.8 / len(shown)
    for place, c in enumerate(shown):
        mean, error = statistics.mean_and_error(achievements(c)[:, order])
        x = np.arange(len(order)) - 0.4 + width * (place + 0.5)
        ax.bar(x, mean, width, color=line_style(benchmark, style, c)["color"])
        ax.vlines(x, mean - error, mean + error, color=INK, linewidth=0.5)
    names = [CRAFTAX_ACHIEVEMENTS[index].replace("_", " ") for index in order]
    ax.set_xticks(
        range(len(order)),
        names,
        rotation=40 if figure.get_figwidth() > 5 else 90,
        ha="right",
        rotation_mode="anchor",
    )
    ax.set(yscale="log", ylim=(0.01, 115), xlim=(-0.6, len(order) - 0.4), ylabel="Success rate (%)")
    ax.set_yticks([0.01, 0.1, 1, 10, 100], ["0.01", "0.1", "1", "10", "100"])
    ax.minorticks_off()
    ax.grid(axis="x", visible=False)
    key_above(
        figure,
        list(map(style.name, shown)),
        [Patch(color=line_style(benchmark, style, c)["color"]) for c in shown],
    )
    caption = "The share of training episodes in the last tenth that unlock each achievement"
    yield Plot("achievements", figure, f"{caption}: mean and standard error over runs.")
