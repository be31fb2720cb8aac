"""Final scores: aggregates, probability of improvement, performance profiles and achievements."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from streamrl.analysis import statistics
from streamrl.analysis.benchmark import METRICS, Benchmark, achievements
from streamrl.analysis.caveats import counted
from streamrl.analysis.figures.style import INK, WIDTH, Plot, legend_above, line_style, panels, wrapped
from streamrl.analysis.results import Configuration
from streamrl.analysis.statistics import Estimate
from streamrl.games import CRAFTAX_ACHIEVEMENTS

_MOST_ROWS = 60  # that fit a printed page
_MOST_PAIRS = 10
_INTERVALS = "Bars are 95% stratified bootstrap intervals over runs."


def aggregates(benchmark: Benchmark) -> Iterator[Plot]:
    shown = benchmark.ranked[:_MOST_ROWS]
    which = f" The best {len(shown)} are shown." if len(shown) < len(benchmark.ranked) else ""
    if len(benchmark.featured) < len(shown):
        which += " The coloured configurations are those of the figures that follow."
    games = counted(len(benchmark.games), "game")
    general = ["iqm", "mean", "median", "optimality_gap"]
    if figure := _metrics(benchmark, shown, general, benchmark.scale.name):
        yield Plot("aggregates", figure, f"{benchmark.scale.name} on {games}. {_INTERVALS}{which}")
    if figure := _metrics(
        benchmark, shown, ["atari5_median", "atari10_median"], "Predicted median on Atari-57"
    ):
        caption = "The median over Atari-57, as the regressions of Aitchison et al. (2023) predict it."
        yield Plot("regressed_medians", figure, f"{caption} {_INTERVALS}")
    if figure := _metrics(benchmark, shown, ["crafter_score"], ""):
        caption = "Crafter's score: exp(mean ln(1 + success %)) − 1 over the achievements, for each run."
        yield Plot("crafter_score", figure, f"{caption} {_INTERVALS}")


def _metrics(
    benchmark: Benchmark, shown: Sequence[Configuration], names: list[str], unit: str
) -> Figure | None:
    names = [name for name in names if any(name in benchmark.estimates(c) for c in shown)]
    shown = [c for c in shown if benchmark.estimates(c).keys() & names]
    if not shown:
        return None
    figure, axes = _rows([c.label for c in shown], len(names))
    for ax, name in zip(axes, names, strict=True):
        colours = [line_style(benchmark, c)["color"] for c in shown]
        _intervals(ax, [benchmark.estimates(c).get(name) for c in shown], colours)
        ax.set_title(METRICS[name])
    if unit:
        figure.supxlabel(unit)
    return figure


def improvement(benchmark: Benchmark) -> Iterator[Plot]:
    pairs = list(benchmark.improvements)
    if len(pairs) > _MOST_PAIRS:
        pairs = [(x, y) for x, y in pairs if x is pairs[0][0]]
    if not pairs:
        return
    figure, (ax,) = _rows([x.label for x, _ in pairs], 1, beside=[y.label for _, y in pairs])
    colours = [line_style(benchmark, x)["color"] for x, _ in pairs]
    _intervals(ax, [benchmark.improvements[pair] for pair in pairs], colours)
    ax.axvline(0.5, color=INK, linewidth=0.6, linestyle=":")
    ax.set(xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel="P(left beats right)")
    caption = "The probability that a run of one configuration beats a run of another on a random game."
    yield Plot("improvement", figure, f"{caption} {_INTERVALS}")


def _rows(labels: Sequence[str], columns: int, beside: Sequence[str] = ()) -> tuple[Figure, list[Axes]]:
    """Panels side by side with a named row for each label, and optionally a second name on the right."""
    many = len(labels) > 20
    left, right = (
        [wrapped(text, 36 if beside else 64 if many else 44) for text in names] for names in (labels, beside)
    )
    lines = 1 + max(text.count("\n") for text in left + right)
    text_inches = sum(
        0.06 * max(len(line) for text in side for line in text.split("\n")) for side in (left, right) if side
    )
    size = (
        min(WIDTH, text_inches + 0.4 + 2.6 * columns) / columns,
        len(labels) * max(0.13 if many else 0.24, 0.125 * lines + 0.03 * (not many)),
    )
    figure, axes = panels(columns, columns, (size[0], min(size[1], 8.2)), margin=0.55 if beside else 0.7)
    for ax in axes:
        ax.set(ylim=(len(labels) - 0.4, -0.6), yticks=[])
        ax.spines["left"].set_visible(False)
        ax.xaxis.set_major_locator(MaxNLocator(3 if columns > 2 else 5, steps=[1, 2, 5, 10]))
    font = min(6.2 if many else 7.5, 72 * 8.2 / len(labels) / lines / 1.2)
    axes[0].set_yticks(range(len(labels)), left, fontsize=font)
    axes[0].tick_params(axis="y", length=0)
    axes[0].grid(axis="y", visible=False)
    for row, text in enumerate(right):
        place = {"xycoords": axes[-1].get_yaxis_transform(), "xytext": (4, 0), "textcoords": "offset points"}
        axes[-1].annotate(text, (1, row), va="center", fontsize=font, **place)
    return figure, axes


def _intervals(ax: Axes, estimates: Sequence[Estimate | None], colours: Sequence[str]) -> None:
    rows = np.array([row for row, estimate in enumerate(estimates) if estimate])
    point, low, high = np.transpose([estimates[row] for row in rows])
    ax.barh(rows, high - low, 0.62, low, color=[colours[row] for row in rows], alpha=0.8)
    ax.vlines(point, rows - 0.31, rows + 0.31, color=INK, linewidth=1.1)
    ax.use_sticky_edges = False
    ax.margins(x=0.08)


def profiles(benchmark: Benchmark) -> Iterator[Plot]:
    shown = [c for c in benchmark.featured if c in benchmark.iqm]
    if not shown:
        return
    scores = np.concatenate([game for c in shown for game in benchmark.scores(c)])
    # A few games have scores of tens of humans, which would squeeze the rest into a corner.
    low, high = np.quantile(scores, [0, 0.92 if len(scores) > 200 else 1])
    low = min(0, low) if benchmark.family != "atari" else 0
    thresholds = np.linspace(low, low + 1.04 * ((high - low) if high > low else 1), 201)
    figure, (ax,) = panels(1, 1, (5.2, 2.4))
    for c in shown:
        style = line_style(benchmark, c)
        share, below, above = np.transpose(statistics.performance_profile(benchmark.scores(c), thresholds))
        ax.fill_between(thresholds, below, above, step="post", color=style["color"], alpha=0.15, linewidth=0)
        ax.step(thresholds, share, where="post", **style)
    ax.set(xlabel=f"{benchmark.scale.name} τ", ylabel="Share of runs above τ", ylim=(-0.02, 1.02))
    ax.margins(x=0)
    legend_above(figure, benchmark, shown)
    yield Plot("performance_profile", figure, "Performance profiles, with pointwise 95% bootstrap intervals.")


def craftax_achievements(benchmark: Benchmark) -> Iterator[Plot]:
    shown = [c for c in benchmark.featured if len(achievements(c))]
    if not shown:
        return
    figure, (ax,) = panels(1, 1, (WIDTH, 2.7))
    order = np.argsort(-np.mean([achievements(c).mean(axis=0) for c in shown], axis=0), kind="stable")
    width = 0.8 / len(shown)
    for place, c in enumerate(shown):
        mean, error = statistics.mean_and_error(achievements(c)[:, order])
        x = np.arange(len(order)) - 0.4 + width * (place + 0.5)
        ax.bar(x, mean, width, color=line_style(benchmark, c)["color"])
        ax.vlines(x, mean - error, mean + error, color=INK, linewidth=0.5)
    names = [CRAFTAX_ACHIEVEMENTS[index].replace("_", " ") for index in order]
    ax.set_xticks(range(len(order)), names, rotation=40, ha="right", rotation_mode="anchor")
    ax.set(yscale="log", ylim=(0.01, 115), xlim=(-0.6, len(order) - 0.4), ylabel="Success rate (%)")
    ax.set_yticks([0.01, 0.1, 1, 10, 100], ["0.01", "0.1", "1", "10", "100"])
    ax.minorticks_off()
    ax.grid(axis="x", visible=False)
    legend_above(figure, benchmark, shown, [Patch(color=line_style(benchmark, c)["color"]) for c in shown])
    caption = "The share of training episodes in the last tenth that unlock each achievement"
    yield Plot("achievements", figure, f"{caption}: mean and standard error over runs.")
