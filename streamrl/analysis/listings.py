"""What goes into each of the report's tables."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamrl.analysis import statistics
from streamrl.analysis.benchmark import METRICS, Benchmark, achievements
from streamrl.analysis.caveats import counted, listed, scored_by
from streamrl.analysis.labels import grouped, pairs_text, steps_text, value_text
from streamrl.analysis.results import TREATMENTS, Configuration, Run
from streamrl.analysis.tables import Cell, Spread, Table
from streamrl.envs.games import CRAFTAX_ACHIEVEMENTS, title


class Budget(NamedTuple):
    """What was spent on choosing a method's settings."""

    configurations: int
    runs: int
    steps: int

    def __str__(self) -> str:
        tried = counted(self.configurations, "configuration")
        return f"{tried}, {counted(self.runs, 'run')}, {steps_text(self.steps)} steps"


def aggregates(benchmark: Benchmark) -> Table:
    names = [name for name in METRICS if any(name in benchmark.estimates(c) for c in benchmark.ranked)]

    def cell(c: Configuration, name: str) -> Cell:
        estimate = benchmark.estimates(c).get(name)
        return estimate.point if estimate and not benchmark.has_interval(c) else estimate

    rows = [[c.label, *(cell(c, name) for name in names)] for c in benchmark.ranked]
    intervals = any(map(benchmark.has_interval, benchmark.ranked))
    caption = f"{benchmark.scale.name}, best IQM first"
    caption += ", with 95% stratified bootstrap intervals." if intervals else "."
    return Table("aggregates", caption, ["Configuration", *(METRICS[name] for name in names)], rows)


def improvement(benchmark: Benchmark) -> Table:
    rows: list[list[Cell]] = [
        [x.label, y.label, estimate] for (x, y), estimate in benchmark.improvements.items()
    ]
    return Table("improvement", "Probability of improvement.", ["X", "Y", "P(X > Y)"], rows)


def by_game(benchmark: Benchmark, configurations: Sequence[Configuration]) -> Table:
    shown = [c for c in configurations if c.scores]
    rows = [
        [title(env), *(_spread(c.scores[env]) if env in c.scores else None for c in shown)]
        for env in benchmark.all_games
    ]
    caption = "Raw final score on each game: mean ± standard error over runs."
    return Table("games", caption, ["Game", *(c.label for c in shown)], rows if shown else [])


def by_achievement(configurations: Sequence[Configuration]) -> Table:
    rates = {c.label: achievements(c) for c in configurations if len(achievements(c))}
    rows: list[list[Cell]] = [
        [name, *(_spread(runs[:, index]) for runs in rates.values())]
        for index, name in enumerate(CRAFTAX_ACHIEVEMENTS)
    ]
    caption = "Success rate in percent: mean ± standard error over runs."
    return Table("achievements", caption, ["Achievement", *rates], rows if rates else [])


def methods(benchmark: Benchmark, budgets: Mapping[str, Budget]) -> Table:
    outcomes = ["done", *TREATMENTS]
    rows: list[list[Cell]] = []
    for method, group in benchmark.methods.items():
        ended = [run.outcome for c in group for run in c.runs]
        spent = str(budgets.get(method, "not recorded"))
        rows.append([method, len(ended), *map(ended.count, outcomes), spent])
    columns = ["Method", "Runs", *(outcome.capitalize() for outcome in outcomes), "Tuning budget"]
    return Table("methods", "Each method's runs, and what was spent on tuning it.", columns, rows)


def exceptions(benchmark: Benchmark) -> Table:
    rows = [
        [
            c.label,
            outcome,
            "; ".join(_named(env, found) for env, found in grouped(runs, lambda run: run.env).items()),
        ]
        for c in benchmark.configurations
        for outcome in TREATMENTS
        if (runs := [run for run in c.runs if run.outcome == outcome])
    ]
    caption = "Runs that diverged, failed, stopped short or are missing."
    return Table("exceptions", caption, ["Configuration", "Outcome", "Runs"], rows)


def _named(env: str, runs: Sequence[Run]) -> str:
    def details(run: Run) -> str:
        parts = [run.name, f"step {run.step:,}" if run.step else "", run.error[:120]]
        return f"{run.seed}" + (f" ({', '.join(filter(None, parts))})" if run.outcome != "missing" else "")

    return f"{title(env)} {'seed' if len(runs) == 1 else 'seeds'} {', '.join(map(details, runs))}"


def protocols(benchmark: Benchmark) -> Table:
    def described(c: Configuration) -> tuple[str, ...]:
        protocol = _protocol(c) or "not stated"
        return ", ".join(c.sources), steps_text(c.steps) if c.steps else "–", scored_by(c), protocol

    rows = []
    for description, group in grouped(benchmark.configurations, described).items():
        whole = [method for method, all_of in benchmark.methods.items() if set(all_of) <= set(group)]
        rows.append([listed([*whole, *(c.label for c in group if c.method not in whole)], 20), *description])
    columns = ["Configurations", "Source", "Steps", "Scored by", "Protocol"]
    return Table("protocols", "Where each score comes from, and under which protocol.", columns, rows)


def settings(configurations: Sequence[Configuration], brief: bool = False) -> Table:
    """With `brief`, the settings that all have in common go into the caption."""
    shown = [c for c in configurations if c.settings]
    keys = list(dict.fromkeys(key for c in shown for key in c.settings))
    caption = "Resolved settings."
    if brief and len(shown) == 1:
        row = [shown[0].label, pairs_text(shown[0].settings, keys, ", ")]
        return Table("settings", caption, ["Configuration", "Settings"], [row])
    if brief:
        common = [key for key in keys if len({c.settings.get(key) for c in shown}) == 1]
        if 0 < len(common) < len(keys):
            caption = f"Settings that differ. All have {pairs_text(shown[0].settings, common, ', ')}."
            keys = [key for key in keys if key not in common]
    rows = [
        [key, *(value_text(c.settings[key]) if key in c.settings else None for c in shown)] for key in keys
    ]
    return Table("settings", caption, ["Setting", *(c.label for c in shown)], rows)


def scores(benchmark: Benchmark) -> Table:
    """In the form that `report` reads, so that scores can be shared without their run folder."""
    rows: list[list[Cell]] = [
        [c.label, run.env, str(run.seed), run.score, _protocol(c), run.outcome]
        for c in benchmark.configurations
        for run in c.runs
    ]
    return Table(
        "scores", "Every run's raw score.", ["agent", "game", "run", "score", "protocol", "outcome"], rows
    )


def _protocol(c: Configuration) -> str:
    return c.protocol.get("stated") or pairs_text(c.protocol, c.protocol, ", ")


def _spread(values: np.ndarray) -> Spread:
    return Spread(*map(float, statistics.mean_and_error(values)))
