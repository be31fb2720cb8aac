"""Configurations compared on one set of games from one family of environments."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

from streamrl.analysis import statistics
from streamrl.analysis.identity import grouped
from streamrl.analysis.labels import counted, listed
from streamrl.analysis.results import Configuration
from streamrl.analysis.scales import NO_SCALE, family_title, scale_of, task_title
from streamrl.analysis.statistics import Estimate
from streamrl.envs.atari import REGRESSIONS

METRICS = {
    "iqm": "IQM",
    "mean": "Mean",
    "median": "Median",
    "optimality_gap": "Optimality gap",
    "atari5_median": "Atari-5 median",
    "atari10_median": "Atari-10 median",
    "crafter_score": "Crafter score (%)",
}
_MOST_FEATURED, _FEWEST_FEATURED = 8, 4


class Benchmark:
    """Ranks those of `configurations` that have a score on each of `games`.

    A family's main benchmark holds all its configurations. Each `further` one compares some on other games.
    """

    def __init__(
        self, configurations: Sequence[Configuration], games: Collection[str], further: int = 0
    ) -> None:
        self.games = sorted(games)
        self.further = further
        self.named: Collection[str] = ()  # the methods and configurations that figures must show
        self.family = configurations[0].family
        self.scale = scale_of(self.games)
        compared = [c for c in configurations if games and c.scored.issuperset(games)]
        raw = [[c.scores[task] for task in self.games] for c in compared]
        self.value = dict(zip(compared, statistics.ranking_values(raw, self.games, self.scale), strict=True))
        self.ranked = sorted(compared, key=lambda c: (*(-x for x in self.merit(c)), c.label))
        # Those that halving kept for longest come first.
        self.unranked = sorted(
            (c for c in configurations if c not in self.value),
            key=lambda c: (
                -max(run.step for run in c.runs if run.outcome == "pruned") if c.outcomes["pruned"] else 0,
                c.label,
            ),
        )
        self.configurations = self.ranked + self.unranked
        self.all_games = self.games if further else sorted({r.task for c in configurations for r in c.runs})
        self._estimates: dict[Configuration, dict[str, Estimate]] = {}

    @classmethod
    def of(cls, configurations: Sequence[Configuration]) -> Benchmark:
        """On the most games that any has finished, so that one with fewer can't narrow the others' ranking.

        Run folders decide before published scores do, since those usually cover many more games.
        """
        own = [c.scored for c in configurations if c.settings and c.scored]
        sets = grouped(own or [c.scored for c in configurations], lambda games: games)
        return cls(
            configurations, min(sets, key=lambda games: (-len(games), -len(sets[games]), sorted(games)))
        )

    @property
    def key(self) -> str:
        return f"{self.family}_{self.further + 1}" if self.further else self.family

    @property
    def title(self) -> str:
        family = family_title(self.configurations[0].runs[0].task)
        games = (
            listed(map(task_title, self.games)) if len(self.games) <= 3 else counted(len(self.games), "game")
        )
        return f"{family}: {games}" if self.further else family

    @property
    def has_scale(self) -> bool:
        """Without one, games are not aggregated, and `value` is a win rate and not an IQM."""
        return self.scale is not NO_SCALE

    def merit(self, c: Configuration) -> tuple[float, float]:
        """What it is ranked by, and what breaks a tie."""
        mean = float(np.mean([game.mean() for game in self.scores(c)])) if self.has_scale else 0
        return self.value[c], round(mean, 12)

    def scores(self, c: Configuration, games: Collection[str] = ()) -> list[np.ndarray]:
        """Normalised final scores on the benchmark's games, or on `games`."""
        scale = scale_of(games) if games else self.scale
        return [scale(task, c.scores[task]) for task in games or self.games]

    def runs_per_game(self, c: Configuration) -> list[int]:
        return [len(c.scores[task]) for task in self.games]

    def has_interval(self, c: Configuration) -> bool:
        """With one run a game there is nothing to resample, and an interval would claim certainty."""
        return max(self.runs_per_game(c)) > 1

    def estimates(self, c: Configuration) -> dict[str, Estimate]:
        """Each of METRICS that the configuration's runs support."""
        if self.has_scale and c not in self._estimates:
            found = statistics.aggregates(self.scores(c))
            if not self.scale.bounds:
                del found["optimality_gap"]  # a raw return has no level that counts as solved
            for name, coefficients in REGRESSIONS.items():
                if coefficients.keys() <= c.scores.keys():
                    scores = self.scores(c, coefficients)
                    found[f"{name}_median"] = statistics.regressed_median(scores, list(coefficients.values()))
            if len(rates := achievements(c)):
                found["crafter_score"] = statistics.mean_estimate(statistics.crafter_score(rates))
            self._estimates[c] = found
        return self._estimates.get(c, {})

    @cached_property
    def methods(self) -> dict[str, list[Configuration]]:
        """Each method's configurations, the best first."""
        return grouped(self.configurations, lambda c: c.method)

    @cached_property
    def featured(self) -> list[Configuration]:
        """As many configurations as one plot can tell apart: all, or else the best of each method."""
        started = [c for c in self.configurations if c.scores or any(run.step for run in c.runs)]
        if len(started) <= _MOST_FEATURED:
            return started
        best = [group[0] for group in grouped(started, lambda c: c.method).values()]
        named = [c for c in started if c.label in self.named or (c.method in self.named and c in best)]
        usual = best[:_MOST_FEATURED] if len(best) > 1 else started[:_FEWEST_FEATURED]
        chosen = list(dict.fromkeys(named + usual))[: max(len(named), _MOST_FEATURED)]
        return [c for c in started if c in chosen]

    @cached_property
    def improvements(self) -> dict[tuple[Configuration, Configuration], Estimate]:
        """P(X beats Y) for each pair of featured configurations, with the better ranked as X."""
        ranked = [c for c in self.featured if c in self.value]
        return {
            (x, y): statistics.probability_of_improvement(self.scores(x), self.scores(y))
            for place, x in enumerate(ranked)
            for y in ranked[place + 1 :]
        }


def benchmarks(configurations: Sequence[Configuration], named: Collection[str] = ()) -> list[Benchmark]:
    """Each family's main benchmark, followed by its further ones."""
    found = []
    for _, family in sorted(grouped(configurations, lambda c: c.family).items()):
        main = Benchmark.of(family)
        sets = [games for games in dict.fromkeys(_other_games(main)) if games and games != set(main.games)]
        found.append(main)
        for number, games in enumerate(sets, 1):
            found.append(Benchmark([c for c in family if c.scored >= games], games, number))
    for benchmark in found:
        benchmark.named = named
    return found


def _other_games(main: Benchmark) -> Iterator[frozenset[str]]:
    """The games of each finished configuration that `main` can't rank, and those that it shares with it."""
    finished = {c.scored for c in main.unranked if c.scored == c.planned}
    for games in sorted(finished, key=lambda games: (-len(games), sorted(games))):
        yield from (games, games.intersection(main.games))
    if len(main.ranked) == 1:
        yield frozenset.intersection(*(c.scored for c in main.configurations if c.scored))
    if not main.has_scale:
        yield from (frozenset([game]) for game in main.games)


def achievements(c: Configuration) -> np.ndarray:
    """Success rates in percent: a row for each run that has them."""
    return np.array([run.achievements for run in c.runs if run.achievements is not None])
