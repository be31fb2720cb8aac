"""Each method's best configuration, where the runs support one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.caveats import horizons, scored_by
from streamrl.analysis.identity import ENV_ARGS, grouped
from streamrl.analysis.labels import counted, listed, pairs_text, swept, value_text
from streamrl.analysis.results import Configuration
from streamrl.analysis.returns import is_evaluated
from streamrl.analysis.scales import task_title
from streamrl.analysis.tables import cell_text
from streamrl.errors import BadInput, unknown
from streamrl.settings import Config
from streamrl.spaces import resolve

# With more of these, a run would score more whatever its other settings.
_ADVANTAGES = ("steps", "max_episode_steps", "start_from")


@dataclass(frozen=True)
class Selection:
    """The configurations of one method, and the choice among them."""

    name: str
    ranking: Benchmark

    @cached_property
    def candidates(self) -> list[Configuration]:
        """Those ranked, less any that have lost half their runs: one lucky seed would win."""
        counts = {c: self.ranking.runs_per_game(c) for c in self.ranking.ranked}
        most = [max(on_game) for on_game in zip(*counts.values(), strict=True)]
        return [
            c
            for c, own in counts.items()
            if len(c.runs) == sum(own) or all(2 * has > best for has, best in zip(own, most, strict=True))
        ]

    @property
    def winner(self) -> Configuration:
        return self.candidates[0]

    @cached_property
    def objection(self) -> str | None:
        """Why there is no winner."""
        if not self.ranking.ranked:
            return "no run has a final score"
        if not self.candidates:
            return "each configuration lacks half its runs on some game"
        if lacking := sorted(self.winner.planned - self.winner.scored):
            return (
                f"no configuration has finished every game ({listed(map(task_title, lacking), 3)});"
                " finish the sweep, or leave games out with env!=GAME"
            )
        runs = [run for c in self.ranking.configurations for run in c.runs]
        if blind := sum(run.basis == "unseen" or run.outcome == "unscored" for run in runs):
            return (
                f"the records of {counted(blind, 'run')} don't show what was earned; sweep into a new folder"
            )
        if len(horizons(self.candidates)) > 1:
            return "num_envs decides how long the unfinished episodes are; set a lower max_episode_steps"
        if not self.winner.outcomes["done"]:
            return "every run of the best configuration diverged"
        if 1 < len(self.candidates) == len(self.equals) + 1:
            return f"all {len(self.candidates):,} configurations score the same; choose one with KEY=VALUE"
        return None

    @cached_property
    def equals(self) -> list[Configuration]:
        return [c for c in self.candidates[1:] if self.ranking.merit(c) == self.ranking.merit(self.winner)]


def selections(configurations: Sequence[Configuration], per: Sequence[str] = ()) -> list[Selection]:
    """One for each method, and within it for each value of the settings `per`."""
    for key in (key for key in per if key in ("env", "seed") or key.startswith(ENV_ARGS)):
        raise BadInput(
            "--per takes a setting such as lr; winners are ranked across games and seeds."
            f" To choose on some of them, add the filter {key}=VALUE"
        )
    known = {key for c in configurations for key in c.settings}
    for key in (key for key in per if key not in known):
        raise unknown("setting", key, sorted(known))
    has_families = len({c.family for c in configurations}) > 1
    found = []
    for (family, method), group in sorted(grouped(configurations, lambda c: (c.family, c.method)).items()):
        parts = grouped(
            group, lambda c: (pairs_text(c.settings, (*_ADVANTAGES, *per)), scored_by(c))
        ).values()
        is_mixed = len(set(map(scored_by, group))) > 1
        keys = [
            key
            for key in dict.fromkeys((*_ADVANTAGES, *per))
            if len({c.settings.get(key) for c in group}) > 1
        ]
        for rivals in parts:
            settings = rivals[0].settings
            words = [method, *(f"{key}_{value_text(settings[key])}" for key in keys if key in settings)]
            words += ["evaluated"] * (is_mixed and is_evaluated(settings))
            found.append(Selection("_".join(words + [family] * has_families), Benchmark.of(rivals)))
    return found


def warnings(selection: Selection) -> Iterator[str]:
    if selection.objection:
        yield f"{selection.objection}. It has no winner."
        return
    ranking, winner = selection.ranking, selection.winner
    for key in swept(ranking.configurations):
        if side := _edge(winner, ranking.configurations, key):
            yield (
                f"{pairs_text(winner.settings, [key])} is the {side} value tried, on the edge of the grid."
                " The best may lie beyond it."
            )
    if selection.equals:
        yield f"{winner.label} is chosen, but ties with {listed((c.label for c in selection.equals), 3)}."
    if passed_over := ranking.ranked[: ranking.ranked.index(winner)]:
        yield f"passed over, for lack of half its runs or more: {listed((c.label for c in passed_over), 3)}."
    own = ranking.runs_per_game(winner)
    if any(2 * sum(own) <= sum(ranking.runs_per_game(c)) for c in selection.candidates):
        yield f"the winner has only {counted(sum(own), 'run')}, which is half of a rival's or fewer."
    if unranked := [c for c in ranking.unranked if not c.outcomes["pruned"]]:
        yield f"{counted(len(unranked), 'configuration')} not ranked, for want of a score on every game."
    if not ranking.has_scale and ranking.value[winner] < 1 and len(ranking.ranked) > 1:
        yield f"the games disagree, and the winner's win rate is only {cell_text(ranking.value[winner])}."
    if winner.exceptions:
        yield f"among the winner's runs, {winner.exceptions}."


def _edge(winner: Configuration, rivals: Sequence[Configuration], key: str) -> str | None:
    best = winner.settings.get(key)
    if isinstance(best, bool | str | None):
        return None
    # Where one range depends on another setting, the edge is that of the winner's own row.
    row = [c for c in rivals if c.settings | {key: best} == winner.settings]
    values = [
        c.settings.get(key) for c in (row if len(row) > 1 else rivals) if c.scores or c.outcomes["pruned"]
    ]
    tried = {value for value in values if isinstance(value, int | float)}
    for side, edge, direction in (("lowest", min(tried), -1), ("highest", max(tried), 1)):
        beyond = best + direction if isinstance(best, int) else math.nextafter(best, direction * math.inf)
        if len(tried) > 1 and best == edge and trial_id(winner, winner.settings | {key: beyond}):
            return side
    return None


def trial_id(c: Configuration, settings: Config) -> str | None:
    """That of `settings` on the configuration's first task, or None if they are refused."""
    task = {
        key: value for key, value in c.records[0].config.items() if key == "env" or key.startswith(ENV_ARGS)
    }
    try:
        return resolve(settings | task).id
    except BadInput:
        return None
