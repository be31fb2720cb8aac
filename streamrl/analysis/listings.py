"""What goes into each of the report's tables."""

from collections.abc import Sequence

import numpy as np

from streamrl.analysis import statistics
from streamrl.analysis.benchmark import METRICS, Benchmark, achievements
from streamrl.analysis.budgets import Budgets
from streamrl.analysis.caveats import inexact_resumes, scored_by
from streamrl.analysis.identity import grouped
from streamrl.analysis.labels import listed, pairs_text, steps_text, value_text
from streamrl.analysis.results import TREATMENTS, Configuration, Run
from streamrl.analysis.rungs import rungs_of
from streamrl.analysis.scales import task_title
from streamrl.analysis.style import Style
from streamrl.analysis.tables import Cell, Spread, Table
from streamrl.envs.craftax import CRAFTAX_ACHIEVEMENTS


def aggregates(benchmark: Benchmark, style: Style) -> Table:
    shown = style.ordered(benchmark.ranked)
    if not benchmark.has_scale:
        rates: list[list[Cell]] = [[style.name(c), benchmark.value[c]] for c in shown]
        caption = f"{benchmark.scale.name}: {benchmark.scale.meaning}."
        return Table(
            "ranking", caption, ["Configuration", benchmark.scale.name], rates if len(rates) > 1 else []
        )
    names = [name for name in METRICS if any(name in benchmark.estimates(c) for c in shown)]

    def cell(c: Configuration, name: str) -> Cell:
        estimate = benchmark.estimates(c).get(name)
        return estimate.point if estimate and not benchmark.has_interval(c) else estimate

    rows = [[style.name(c), *(cell(c, name) for name in names)] for c in shown]
    caption = benchmark.scale.name + ("" if style.order else ", best IQM first")
    caption += (
        ", with 95% stratified bootstrap intervals." if any(map(benchmark.has_interval, shown)) else "."
    )
    return Table("aggregates", caption, ["Configuration", *(METRICS[name] for name in names)], rows)


def improvement(benchmark: Benchmark, style: Style) -> Table:
    rows: list[list[Cell]] = [
        [style.name(x), style.name(y), estimate] for (x, y), estimate in benchmark.improvements.items()
    ]
    return Table("improvement", "Probability of improvement.", ["X", "Y", "P(X > Y)"], rows)


def by_game(benchmark: Benchmark, configurations: Sequence[Configuration], style: Style) -> Table:
    shown = [c for c in style.ordered(configurations) if c.scores]
    rows = [
        [style.game(task), *(_spread(c.scores[task]) if task in c.scores else None for c in shown)]
        for task in benchmark.all_games
    ]
    caption = "Raw final score on each game: mean ± standard error over runs."
    return Table("games", caption, ["Game", *map(style.name, shown)], rows if shown else [])


def by_achievement(configurations: Sequence[Configuration], style: Style) -> Table:
    rates = {c: achievements(c) for c in style.ordered(configurations) if len(achievements(c))}
    rows: list[list[Cell]] = [
        [name, *(_spread(runs[:, index]) for runs in rates.values())]
        for index, name in enumerate(CRAFTAX_ACHIEVEMENTS)
    ]
    caption = "Success rate in percent: mean ± standard error over runs."
    return Table("achievements", caption, ["Achievement", *map(style.name, rates)], rows if rates else [])


def cuts(benchmark: Benchmark, style: Style) -> Table:
    rows: list[list[Cell]] = [
        [
            *(style.label(rung.method), rung.step, len(rung.kept), len(rung.pruned)),
            *(style.name(rung.kept[-1][0]), style.name(rung.pruned[0][0]), rung.margin, rung.confidence),
        ]
        for rung in rungs_of(benchmark)
    ]
    caption = (
        "How close each of halving's cuts was. Where P(kept > pruned) may be 0.5 or less, other seeds could"
        " have decided otherwise. A slow starter may have been pruned at any margin."
    )
    columns = ["Method", "Step", "Kept", "Pruned", "Last kept", "Best pruned", "Margin", "P(kept > pruned)"]
    return Table("cuts", caption, columns, rows)


def methods(benchmark: Benchmark, budgets: Budgets, style: Style) -> Table:
    outcomes = ["done", *TREATMENTS]
    rows: list[list[Cell]] = []
    for method, group in benchmark.methods.items():
        ended = [run.outcome for c in group for run in c.runs]
        inexact, spent = sum(map(inexact_resumes, group)), str(budgets.get(method, "not recorded"))
        rows.append([style.label(method), len(ended), *map(ended.count, outcomes), inexact, spent])
    columns = ["Method", "Runs", *map(str.capitalize, outcomes), "Inexact resumes", "Tuning budget"]
    return Table("methods", "Each method's runs, and what was spent on tuning it.", columns, rows)


def exceptions(benchmark: Benchmark, style: Style) -> Table:
    rows = [
        [
            style.name(c),
            outcome,
            "; ".join(_named(task, found) for task, found in grouped(runs, lambda run: run.task).items()),
        ]
        for c in benchmark.configurations
        for outcome in TREATMENTS
        if outcome != "pruned" and (runs := [run for run in c.runs if run.outcome == outcome])
    ]
    caption = "Runs that diverged, failed, stopped short or are missing."
    return Table("exceptions", caption, ["Configuration", "Outcome", "Runs"], rows)


def _named(task: str, runs: Sequence[Run]) -> str:
    def details(run: Run) -> str:
        parts = [run.name, f"step {run.step:,}" if run.step else "", run.error[:120]]
        return f"{run.seed}" + (f" ({', '.join(filter(None, parts))})" if run.outcome != "missing" else "")

    return f"{task_title(task)} {'seed' if len(runs) == 1 else 'seeds'} {', '.join(map(details, runs))}"


def protocols(benchmark: Benchmark) -> Table:
    def described(c: Configuration) -> tuple[str, ...]:
        protocol = _protocol(c) or "not stated"
        return ", ".join(c.sources), steps_text(c.steps) if c.steps else "–", scored_by(c), protocol

    rows = []
    for description, group in grouped(benchmark.configurations, described).items():
        members = set(group)
        whole = [method for method, all_of in benchmark.methods.items() if members.issuperset(all_of)]
        rows.append([listed([*whole, *(c.label for c in group if c.method not in whole)], 20), *description])
    columns = ["Configurations", "Source", "Steps", "Scored by", "Protocol"]
    return Table("protocols", "Where each score comes from, and under which protocol.", columns, rows)


def settings(configurations: Sequence[Configuration], style: Style, brief: bool = False) -> Table:
    """With `brief`, the settings that all have in common go into the caption."""
    shown = [c for c in style.ordered(configurations) if c.settings]
    keys = list(dict.fromkeys(key for c in shown for key in c.settings))
    caption = "Resolved settings."
    if brief and len(shown) == 1:
        row = [style.name(shown[0]), pairs_text(shown[0].settings, keys, ", ")]
        return Table("settings", caption, ["Configuration", "Settings"], [row])
    if brief:
        common = [key for key in keys if len({c.settings.get(key) for c in shown}) == 1]
        if 0 < len(common) < len(keys):
            caption = f"Settings that differ. All have {pairs_text(shown[0].settings, common, ', ')}."
            keys = [key for key in keys if key not in common]
    rows = [
        [style.label(key), *(value_text(c.settings[key]) if key in c.settings else None for c in shown)]
        for key in keys
    ]
    return Table("settings", caption, ["Setting", *map(style.name, shown)], rows)


def scores(benchmark: Benchmark) -> Table:
    """In the form that `report` reads, so that scores can be shared without their run folder."""
    rows: list[list[Cell]] = [
        [c.label, run.task, str(run.seed), run.score, protocol, run.outcome]
        for c, protocol in ((c, _protocol(c)) for c in benchmark.configurations)
        for run in c.runs
    ]
    return Table(
        "scores", "Every run's raw score.", ["agent", "game", "run", "score", "protocol", "outcome"], rows
    )


def _protocol(c: Configuration) -> str:
    return str(c.protocol.get("stated") or pairs_text(c.protocol, c.protocol, ", "))


def _spread(values: np.ndarray) -> Spread:
    return Spread(*map(float, statistics.mean_and_error(values)))
