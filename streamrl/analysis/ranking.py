"""Ranked tables for the terminal."""

from collections.abc import Iterator
from pathlib import Path

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.caveats import caveats
from streamrl.analysis.labels import counted, listed
from streamrl.analysis.results import Configuration
from streamrl.analysis.rungs import rungs_of
from streamrl.analysis.scales import task_title
from streamrl.analysis.sources import load
from streamrl.analysis.tables import Cell, cell_text

_MOST_ROWS = 20
_MOST_GAMES = 4  # that get a column each


def ranking_tables(folder: Path) -> list[RenderableType]:
    """A run folder's configurations from best to worst, with the caveats, for `Console.print`."""
    return [part for benchmark in load([Path(folder)]) for part in ranking(benchmark, benchmark.title)]


def ranking(benchmark: Benchmark, heading: str, most_rows: int = _MOST_ROWS) -> Iterator[RenderableType]:
    shown = benchmark.ranked[:most_rows]
    yield Text(f"\n{heading}", style="bold")
    if shown:
        games = f"{counted(len(benchmark.games), 'game')} ({listed(map(task_title, benchmark.games), 5)})"
        yield Text(f"{benchmark.scale.name} on {games}: {benchmark.scale.meaning}.")
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.add_column("#", justify="right")
        table.add_column("Configuration", overflow="fold")
        for name in _figures(benchmark, shown[0]):
            table.add_column(Text(name), justify="right", no_wrap=benchmark.has_scale, overflow="fold")
        table.add_column("Runs")
        places: dict[tuple[float, float], int] = {}
        for row, c in enumerate(shown, 1):
            place = places.setdefault(benchmark.merit(c), row)  # equals share a place
            runs = f"{sum(benchmark.runs_per_game(c))}" + (f" ({c.exceptions})" if c.exceptions else "")
            label = Text(c.label.removeprefix(f"{heading} "))
            table.add_row(str(place), label, *map(cell_text, _figures(benchmark, c).values()), runs)
        yield table
    if len(benchmark.ranked) > len(shown):
        yield Text(f"… and {len(benchmark.ranked) - len(shown):,} more; `streamrl report` has them all.")
    for rung in rungs_of(benchmark):
        yield Text(f"{rung.method}: {rung}" if len(benchmark.methods) > 1 else str(rung))
    for caveat in caveats(benchmark):
        yield Text(caveat, style="yellow")


def _figures(benchmark: Benchmark, c: Configuration) -> dict[str, Cell]:
    if not benchmark.has_scale:
        games = benchmark.games if len(benchmark.games) <= _MOST_GAMES else []
        means = {task_title(task): float(c.scores[task].mean()) for task in games}
        return {benchmark.scale.name: benchmark.value[c] if len(benchmark.ranked) > 1 else None, **means}
    iqm, mean = benchmark.estimates(c)["iqm"], benchmark.estimates(c)["mean"]
    return {"IQM [95% interval]": iqm if benchmark.has_interval(c) else iqm.point, "Mean": mean.point}
