"""The optimiser's telemetry over training: overall, and by layer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.curves import Band
from streamrl.analysis.diagnostics import TITLES, by_layer, in_order, measures
from streamrl.analysis.figures.style import (
    DASHES,
    WIDTH,
    Line,
    Plot,
    draw_band,
    key_above,
    legend_above,
    line_style,
    numbered,
    panel_letters,
    panels,
    step_axis,
    wrapped,
)
from streamrl.analysis.identity import grouped
from streamrl.analysis.results import Configuration
from streamrl.analysis.style import Style

type Measures = Mapping[Configuration, Mapping[str, Band]]

_PANELS_ON_A_PAGE = 15


def diagnostics(benchmark: Benchmark, style: Style) -> Iterator[Plot]:
    every = {c: measures(c, benchmark.all_games, style.smoothing) for c in style.ordered(benchmark.featured)}
    every = {c: bands for c, bands in every.items() if bands}
    over = "runs and games" if len(benchmark.all_games) > 1 else "runs"
    method = f"the median over {over}, between its quartiles.{style.smoothing_note}"
    yield from _overall(benchmark, style, every, method)
    for norm in ("grad_norm", "update_norm"):
        yield from _layers(style, every, norm, method)


def _overall(benchmark: Benchmark, style: Style, every: Measures, method: str) -> Iterator[Plot]:
    columns = in_order(column for bands in every.values() for column in bands if not by_layer(column))
    for number, page in enumerate(batched(columns, _PANELS_ON_A_PAGE, strict=False), 1):
        figure, axes = panels(style, len(page), 3, (WIDTH / 2, 1.5))
        for ax, column in zip(axes, page, strict=True):
            lines = [
                (own[column], line_style(benchmark, style, c)) for c, own in every.items() if column in own
            ]
            is_logarithmic = not column.endswith("_share") and _spans_decades(band for band, _ in lines)
            _panel(ax, style.label(column, TITLES.get(column)), lines, is_logarithmic)
        figure.supxlabel("Agent steps")
        legend_above(figure, benchmark, style, list(every))
        yield Plot(numbered("diagnostics", number), figure, f"Telemetry over training: {method}")


def _layers(style: Style, every: Measures, norm: str, method: str) -> Iterator[Plot]:
    """A panel for each configuration. A network's layers share a dash, and darken from input to output."""
    shown = {
        c: {column.partition("/")[2]: band for column, band in bands.items() if column.startswith(f"{norm}/")}
        for c, bands in every.items()
    }
    shown = {c: layers for c, layers in shown.items() if layers}
    if not shown:
        return
    names = sorted({name for layers in shown.values() for name in layers}, key=_depth)
    networks = grouped(names, lambda name: name.rpartition(".")[0])
    # Lone layers, as a whole agent's may be, would differ only in their dash, which dots don't show.
    shade = {
        name: name.rpartition(".")[2] if len(layers) > 1 else name
        for layers in networks.values()
        for name in layers
    }
    depths = list(dict.fromkeys(shade[name] for name in sorted(names, key=lambda n: _depth(n)[1:])))
    colours = dict(
        zip(depths, map(to_hex, colormaps["viridis"](np.linspace(0.85, 0, len(depths)))), strict=True)
    )
    looks = {
        name: Line(color=colours[shade[name]], linestyle=DASHES[place % len(DASHES)])
        for place, layers in enumerate(networks.values())
        for name in layers
    }
    figure, axes = panels(style, len(shown), 2 if len(shown) == 4 else 3, (WIDTH / 2, 1.8))
    is_logarithmic = any(_spans_decades(layers.values()) for layers in shown.values())
    for ax, (c, layers) in zip(axes, shown.items(), strict=True):
        _panel(ax, style.name(c), [(band, looks[name]) for name, band in layers.items()], is_logarithmic)
    figure.supxlabel("Agent steps")
    figure.supylabel(wrapped(style.label(norm, TITLES[norm]), 40))
    key_above(figure, list(map(style.label, looks)), [Line2D([], [], **look) for look in looks.values()])
    yield Plot(f"{norm}_by_layer", figure, f"{TITLES[norm]} of each layer: {method}")


def _depth(layer: str) -> tuple[str, str, int, str]:
    network, _, name = layer.rpartition(".")
    return network, name.rstrip("0123456789"), len(name), name


def _panel(ax: Axes, title: str, lines: Sequence[tuple[Band, Line]], is_logarithmic: bool) -> None:
    for band, line in lines:
        draw_band(ax, band, line, width=1)
    step_axis(ax, max(band.steps[-1] for band, _ in lines), ticks=3)
    ax.set_title(wrapped(title, panel_letters(ax)), y=1)
    if is_logarithmic and any((band.centre > 0).any() for band, _ in lines):
        ax.set_yscale("log", nonpositive="mask")
        low, high = ax.get_ylim()
        ax.set_ylim(min(low, high / 20), high)  # so that it has a tick
        ax.yaxis.set_major_locator(LogLocator(numticks=5))
        ax.minorticks_off()


def _spans_decades(bands: Iterable[Band]) -> bool:
    """A few zeros, as before learning starts, can be left out of a logarithmic axis."""
    values = np.concatenate([band.centre for band in bands])
    sizes = values[values > 0]
    return bool(not (values < 0).any() and len(sizes) > 0.8 * len(values) and sizes.max() > 30 * sizes.min())
