"""Configurations on one family of environments, compared on the games that they share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from streamrl.analysis import statistics
from streamrl.analysis.labels import FAMILY_TITLES, grouped
from streamrl.analysis.results import Configuration
from streamrl.analysis.statistics import Estimate
from streamrl.envs.games import REFERENCE_SCORES, REGRESSIONS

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


@dataclass(frozen=True)
class Scale:
    name: str
    meaning: str
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # the raw scores of 0 and 1

    def __call__(self, env: str, raw: np.ndarray) -> np.ndarray:
        zero, one = self.bounds.get(env, (0, 1))
        return (raw - zero) / ((one - zero) or 1)


def _scale(configurations: Sequence[Configuration]) -> Scale:
    kind = configurations[0].family
    if kind == "atari":
        return Scale("Human-normalised score", "0 is a random policy and 1 a human", REFERENCE_SCORES)
    if kind == "minatar":
        return Scale(
            "Normalised score", "0 is a random policy and 1 replay DQN at 5M steps", REFERENCE_SCORES
        )
    envs = {run.env for c in configurations for run in c.runs}
    if len(envs) == 1:
        return Scale("Return", "the raw sum of an episode's rewards")
    bounds = {}
    for env in envs:
        seen = [c.scores[env] for c in configurations if env in c.scores] or [
            run.curves[0].returns for c in configurations for run in c.runs if run.env == env and run.curves
        ]
        values = np.concatenate([[np.nan], *seen])
        bounds[env] = (np.fmin.reduce(values), np.fmax.reduce(values))
    return Scale("Relative score", "0 is the worst run here on each environment and 1 the best", bounds)


def sharing(games_of: Mapping[Configuration, Collection[str]]) -> tuple[list[Configuration], list[str]]:
    """The configurations that can be compared, and their common games.

    Those with the most games come first; one that has none in common with them is left out.
    """
    compared: list[Configuration] = []
    shared: set[str] = set()
    for c in sorted(games_of, key=lambda c: (-len(games_of[c]), c.label)):
        if common := set(games_of[c]) & shared if compared else set(games_of[c]):
            compared.append(c)
            shared = common
    return compared, sorted(shared)


class Benchmark:
    def __init__(self, configurations: Sequence[Configuration], scale: Scale) -> None:
        self.scale = scale
        self.family = configurations[0].family
        self.title = FAMILY_TITLES[self.family]
        compared, self.games = sharing({c: c.scores for c in configurations})
        self.iqm = {c: statistics.iqm(self.scores(c)) for c in compared}
        self.ranked = sorted(compared, key=lambda c: (-self.iqm[c], -np.concatenate(self.scores(c)).mean()))
        self.unranked = sorted((c for c in configurations if c not in self.iqm), key=lambda c: c.label)
        self.configurations = self.ranked + self.unranked
        self.all_games = sorted({run.env for c in configurations for run in c.runs})
        self._estimates: dict[Configuration, dict[str, Estimate]] = {}

    @classmethod
    def of(cls, configurations: Sequence[Configuration]) -> Benchmark:
        return cls(configurations, _scale(configurations))

    def scores(self, c: Configuration, games: Collection[str] = ()) -> list[np.ndarray]:
        """Normalised final scores on the shared games, or on `games`."""
        return [self.scale(env, c.scores[env]) for env in games or self.games]

    def runs_per_game(self, c: Configuration) -> list[int]:
        return [len(c.scores[env]) for env in self.games]

    def has_interval(self, c: Configuration) -> bool:
        """With one run a game there is nothing to resample, and an interval would claim certainty."""
        return max(self.runs_per_game(c)) > 1

    def estimates(self, c: Configuration) -> dict[str, Estimate]:
        """Each of METRICS that the configuration's runs support."""
        if c not in self._estimates:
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
        return self._estimates[c]

    @cached_property
    def methods(self) -> dict[str, list[Configuration]]:
        """Each method's configurations, the best first."""
        return grouped(self.configurations, lambda c: c.method)

    @cached_property
    def featured(self) -> list[Configuration]:
        """As many configurations as one plot can tell apart: all, or else the best of each method."""
        started = [c for c in self.configurations if c.scores or any(run.curves for run in c.runs)]
        if len(started) <= _MOST_FEATURED:
            return started
        best = [group[0] for group in grouped(started, lambda c: c.method).values()][:_MOST_FEATURED]
        chosen = best if len(best) > 1 else started[:_FEWEST_FEATURED]
        return [c for c in started if c in chosen]

    @cached_property
    def improvements(self) -> dict[tuple[Configuration, Configuration], Estimate]:
        """P(X beats Y) for each pair of featured configurations, with the better ranked as X."""
        ranked = [c for c in self.featured if c in self.iqm]
        return {
            (x, y): statistics.probability_of_improvement(self.scores(x), self.scores(y))
            for place, x in enumerate(ranked)
            for y in ranked[place + 1 :]
        }


def achievements(c: Configuration) -> np.ndarray:
    """Success rates in percent: a row for each run that has them."""
    return np.array([run.achievements for run in c.runs if run.achievements is not None])
