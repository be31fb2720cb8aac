"""Ranked tables for the terminal."""

from collections.abc import Iterator
from pathlib import Path

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.caveats import caveats, counted, listed
from streamrl.analysis.sources import load
from streamrl.analysis.tables import cell_text
from streamrl.envs.games import title

_MOST_ROWS = 20


def ranking_tables(folder: Path) -> list[RenderableType]:
    """A run folder's configurations from best to worst, with the caveats, for `Console.print`."""
    return [part for benchmark in load([Path(folder)]) for part in ranking(benchmark, benchmark.title)]


def ranking(benchmark: Benchmark, heading: str, most_rows: int = _MOST_ROWS) -> Iterator[RenderableType]:
    shown = benchmark.ranked[:most_rows]
    yield Text(f"\n{heading}", style="bold")
    if shown:
        games = f"{counted(len(benchmark.games), 'game')} ({listed(map(title, benchmark.games), 5)})"
        yield Text(f"{benchmark.scale.name} on {games}: {benchmark.scale.meaning}.")
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.add_column("#", justify="right")
        table.add_column("Configuration", overflow="fold")
        for name in ("IQM [95% interval]", "Mean"):
            table.add_column(name, justify="right", no_wrap=True)
        table.add_column("Runs")
        for place, c in enumerate(shown, 1):
            estimates = benchmark.estimates(c)
            iqm = estimates["iqm"] if benchmark.has_interval(c) else estimates["iqm"].point
            runs = f"{sum(benchmark.runs_per_game(c))}" + (f" ({c.exceptions})" if c.exceptions else "")
            label = Text(c.label.removeprefix(f"{heading} "))
            table.add_row(str(place), label, cell_text(iqm), cell_text(estimates["mean"].point), runs)
        yield table
    if len(benchmark.ranked) > len(shown):
        yield Text(f"… and {len(benchmark.ranked) - len(shown):,} more; `streamrl report` has them all.")
    for caveat in caveats(benchmark):
        yield Text(caveat, style="yellow")
