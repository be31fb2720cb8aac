"""Learning curves over runs and games. A window in which no episode ended stays a gap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrl.analysis import statistics
from streamrl.analysis.benchmark import Benchmark, sharing
from streamrl.analysis.labels import grouped
from streamrl.analysis.results import Configuration, Run
from streamrl.analysis.returns import is_evaluated

_MOST_EMPTY = 0.05  # the share of empty windows above which they are made wider


class Band(NamedTuple):
    steps: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Curves:
    """The histories of a benchmark's featured configurations, all cut into the same number of windows."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._scale = benchmark.scale
        self.steps: dict[Configuration, np.ndarray] = {}
        self._returns: dict[Configuration, dict[str, np.ndarray]] = {}  # runs x windows, for each game
        level = max(map(_finest_level, benchmark.featured), default=0)
        for c in benchmark.featured:
            curve_of = {run.name: run.curves[min(level, len(run.curves) - 1)] for run in c.runs if run.curves}
            runs = [run for run in c.runs if run.curves and not np.isnan(curve_of[run.name].returns).all()]
            if not runs:
                continue
            steps = curve_of[runs[0].name].steps
            by_game = {
                env: _without_stand_ins(np.array([curve_of[run.name].returns for run in found]), found, steps)
                for env, found in grouped(runs, lambda run: run.env).items()
            }
            # An evaluation that fell due within another's rollout never took place, so it is no gap.
            kept = ~(is_evaluated(c.settings) & np.isnan(np.concatenate(list(by_game.values()))).all(axis=0))
            self.steps[c] = steps[kept]
            self._returns[c] = {env: returns[:, kept] for env, returns in by_game.items()}
        self.all_games = sorted({env for by_game in self._returns.values() for env in by_game})
        compared, self.games = sharing(self._returns)
        if all(c in benchmark.iqm for c in compared):
            self.games = [env for env in self.games if env in benchmark.games] or self.games
        self.compared = [c for c in self._returns if c in compared]

    def aggregate(self, c: Configuration) -> Band:
        """The IQM and its interval, in each window where every shared game has a return."""
        games = [self._scale(env, self._returns[c][env]).T for env in self.games]
        points = [_iqm(window) for window in zip(*games, strict=True)]
        return Band(self.steps[c], *np.transpose(points))

    def on_game(self, env: str) -> dict[Configuration, Band]:
        """The mean raw return over runs, with one standard error on either side."""
        bands = {}
        for c in (c for c, by_game in self._returns.items() if env in by_game):
            mean, error = statistics.mean_and_error(self._returns[c][env])
            bands[c] = Band(self.steps[c], mean, mean - error, mean + error)
        return bands


def _without_stand_ins(returns: np.ndarray, runs: Sequence[Run], steps: np.ndarray) -> np.ndarray:
    """Empties the windows where only diverged runs have a value, which would look like a collapse of all."""
    is_random = np.array([(run.outcome == "diverged") & (steps > run.step) for run in runs])
    is_empty = np.isnan(returns)
    return np.where(is_empty.any(axis=0) & (is_empty | is_random).all(axis=0), np.nan, returns)


def _iqm(window: Sequence[np.ndarray]) -> tuple[float, float, float]:
    scores = [game[~np.isnan(game)] for game in window]
    return statistics.iqm_estimate(scores) if all(map(len, scores)) else (np.nan, np.nan, np.nan)


def _finest_level(c: Configuration) -> int:
    """The finest resolution at which nearly every window that the runs have reached holds an episode."""
    runs = [run for run in c.runs if len(run.curves) > 1]
    levels = len(runs[0].curves) if runs else 1
    for level in range(levels - 1):
        reached = np.concatenate([r.curves[level].returns[r.curves[level].steps <= r.step] for r in runs])
        if np.isnan(reached).sum() <= _MOST_EMPTY * len(reached):
            return level
    return levels - 1
