"""Learning curves over runs and games. A window in which no episode ended stays a gap."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from streamrl.analysis import statistics
from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.identity import grouped
from streamrl.analysis.results import Configuration, Run
from streamrl.analysis.returns import Curve, curves, is_evaluated
from streamrl.analysis.scales import NO_SCALE, scale_of
from streamrl.analysis.scoring import reading

type Histories = list[tuple[Run, tuple[Curve, ...]]]  # each run's curve at several resolutions, finest first

_MOST_EMPTY = 0.05  # the share of empty windows above which they are made wider


class Band(NamedTuple):
    steps: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Curves:
    """The histories of a benchmark's featured configurations, all cut into the same number of windows."""

    def __init__(self, benchmark: Benchmark, smoothing: int = 1) -> None:
        self.steps: dict[Configuration, np.ndarray] = {}
        self._returns: dict[Configuration, dict[str, np.ndarray]] = {}  # runs x windows, for each game
        every = {c: histories(c, benchmark.all_games) for c in benchmark.featured}
        level = max(map(_finest_level, every.values()), default=0)
        for c, own in every.items():
            chosen = [(run, levels[min(level, len(levels) - 1)]) for run, levels in own]
            if chosen := [(run, curve) for run, curve in chosen if not np.isnan(curve.returns).all()]:
                self._add(c, chosen, smoothing)
        self.all_games = sorted({task for by_game in self._returns.values() for task in by_game})
        self.games = benchmark.games or max(map(sorted, self._returns.values()), key=len, default=[])
        self.scale = scale_of(self.games)
        covering = [c for c, by_game in self._returns.items() if by_game.keys() >= set(self.games)]
        self.compared = [] if self.scale is NO_SCALE else covering

    def _add(self, c: Configuration, chosen: Sequence[tuple[Run, Curve]], smoothing: int) -> None:
        steps = chosen[0][1].steps
        by_game = {
            task: _stacked(found) for task, found in grouped(chosen, lambda pair: pair[0].task).items()
        }
        # An evaluation that fell due within another's rollout never took place, so it is no gap.
        kept = ~(is_evaluated(c.settings) & np.isnan(np.concatenate(list(by_game.values()))).all(axis=0))
        self.steps[c] = steps[kept]
        self._returns[c] = {task: smoothed(returns[:, kept], smoothing) for task, returns in by_game.items()}

    def aggregate(self, c: Configuration) -> Band:
        """The IQM and its interval, in each window where every shared game has a return."""
        games = [self.scale(task, self._returns[c][task]).T for task in self.games]
        points = [_iqm(window) for window in zip(*games, strict=True)]
        return Band(self.steps[c], *np.transpose(points))

    def on_game(self, task: str) -> dict[Configuration, Band]:
        """The mean raw return over runs, with one standard error on either side."""
        bands = {}
        for c in (c for c, by_game in self._returns.items() if task in by_game):
            mean, error = statistics.mean_and_error(self._returns[c][task])
            bands[c] = Band(self.steps[c], mean, mean - error, mean + error)
        return bands


def histories(c: Configuration, tasks: Collection[str]) -> Histories:
    """Until one of the runs is done, their curves cover only the steps reached so far."""
    is_early = not c.outcomes["done"] and any(r.step and not r.finished for r in c.records)
    span = max(run.step for run in c.runs) if is_early else c.steps
    found = []
    for run in c.runs:
        if run.record and run.task in tasks and (run.step or run.record.finished):
            with reading(run.record):
                found.append((run, curves(run.record, span)))
    return found


def smoothed(rows: np.ndarray, points: int) -> np.ndarray:
    """A centred moving mean along each row. Gaps stay gaps."""
    means = pd.DataFrame(rows.T).rolling(points, center=True, min_periods=1).mean().to_numpy().T
    return np.where(np.isnan(rows), np.nan, means) if points > 1 else rows


def _stacked(chosen: Sequence[tuple[Run, Curve]]) -> np.ndarray:
    """Empties the windows where only diverged runs have a value, which would look like a collapse of all."""
    returns = np.array([curve.returns for _, curve in chosen])
    is_random = np.array([(run.outcome == "diverged") & (curve.steps > run.step) for run, curve in chosen])
    is_empty = np.isnan(returns)
    return np.where(is_empty.any(axis=0) & (is_empty | is_random).all(axis=0), np.nan, returns)


def _iqm(window: Sequence[np.ndarray]) -> tuple[float, float, float]:
    scores = [game[~np.isnan(game)] for game in window]
    return statistics.iqm_estimate(scores) if all(map(len, scores)) else (np.nan, np.nan, np.nan)


def _finest_level(own: Histories) -> int:
    """The finest resolution at which nearly every window that the runs have reached holds an episode."""
    levels = len(own[0][1]) if own else 1
    for level in range(levels - 1):
        reached = np.concatenate([each[level].returns[each[level].steps <= run.step] for run, each in own])
        if np.isnan(reached).sum() <= _MOST_EMPTY * len(reached):
            return level
    return levels - 1
