"""The statistics of Agarwal et al. (2021), with stratified bootstrap intervals.

rliable gives the reported values wherever it can, which is when every game has as many runs. Its bootstrap
takes one resample at a time, from NumPy's global generator. Here a resample is a row of weights over the
runs, so thousands are one matrix product, and games weigh the same however many runs each has. The tests
hold each weighted statistic, and its interval, to rliable's.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from rliable import metrics

from streamrl.analysis.scales import NO_SCALE, Scale

Scores = Sequence[np.ndarray]  # for each game, one score per run

RESAMPLES = 10_000
CURVE_RESAMPLES = 1_000  # for figures with an interval at each of many points
_WEIGHTS_AT_ONCE = 500_000
_AGGREGATES = {
    "iqm": metrics.aggregate_iqm,
    "mean": metrics.aggregate_mean,
    "median": metrics.aggregate_median,
    "optimality_gap": metrics.aggregate_optimality_gap,
}


class Estimate(NamedTuple):
    """A statistic and its 95% interval."""

    point: float
    low: float
    high: float


class Runs:
    """Scores laid end to end, game by game. Each statistic gives one value per row of `weights`."""

    def __init__(self, scores: Scores) -> None:
        # Sorted, so that the order in which runs were read can't change an interval.
        self.values = np.concatenate([np.sort(game) for game in scores])
        self.counts = np.array([len(game) for game in scores])
        self.starts = np.cumsum(self.counts) - self.counts
        self.weights = np.repeat(1 / (self.counts * len(scores)), self.counts)[None]

    def resample(self, resamples: int, rng: np.random.Generator) -> np.ndarray:
        """Draws each game's runs with replacement. A run weighs as often as it was drawn."""
        shape = (resamples, len(self.values))
        drawn = (rng.random(shape) * np.repeat(self.counts, self.counts)).astype(np.intp)
        drawn += np.repeat(self.starts, self.counts) + shape[1] * np.arange(resamples)[:, None]
        return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(shape) * self.weights

    def iqm(self, weights: np.ndarray) -> np.ndarray:
        """The mean of the middle half. As in rliable, the quarter cut from each end is rounded down."""
        order = np.argsort(self.values, kind="stable")
        cut = (len(order) // 4) / len(order)
        kept = np.clip(np.cumsum(weights[:, order], axis=1), cut, 1 - cut)
        return np.diff(kept, axis=1, prepend=cut) @ self.values[order] / (1 - 2 * cut)

    def game_means(self, weights: np.ndarray) -> np.ndarray:
        return np.add.reduceat(weights * self.values, self.starts, axis=1) * len(self.counts)

    def mean(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self.values

    def median(self, weights: np.ndarray) -> np.ndarray:
        return np.median(self.game_means(weights), axis=1)

    def optimality_gap(self, weights: np.ndarray) -> np.ndarray:
        return weights @ np.maximum(1 - self.values, 0)

    def games(self) -> list[slice]:
        return [slice(start, start + count) for start, count in zip(self.starts, self.counts, strict=True)]


def bootstrap(statistic: Callable[..., np.ndarray], *samples: Runs, resamples: int) -> list[Estimate]:
    """Percentile intervals for each column of `statistic(weights, ...)`. Samples are drawn independently."""
    rng = np.random.default_rng(0)
    block = max(1, _WEIGHTS_AT_ONCE // sum(len(runs.values) for runs in samples))
    sizes = [min(block, resamples - done) for done in range(0, resamples, block)]
    if len(samples) == len(sizes) == 1:
        drawn = statistic(_first_draws(tuple(samples[0].counts), resamples))
    else:
        drawn = np.concatenate([statistic(*(runs.resample(size, rng) for runs in samples)) for size in sizes])
    point = statistic(*(runs.weights for runs in samples)).ravel()
    low, high = np.percentile(drawn.reshape(resamples, -1), [2.5, 97.5], axis=0)
    return [Estimate(*row) for row in np.column_stack([point, low, high]).round(12).tolist()]


@lru_cache(maxsize=4)
def _first_draws(counts: tuple[int, ...], resamples: int) -> np.ndarray:
    """The seed is fixed, so a grid's configurations would each draw these same weights."""
    return Runs([np.zeros(count) for count in counts]).resample(resamples, np.random.default_rng(0))


def aggregates(scores: Scores, resamples: int = RESAMPLES) -> dict[str, Estimate]:
    runs = Runs(scores)
    weighted = [getattr(runs, name) for name in _AGGREGATES]
    estimates = bootstrap(lambda w: np.column_stack([f(w) for f in weighted]), runs, resamples=resamples)
    return {
        name: _with_rliable(estimate, metric, runs)
        for (name, metric), estimate in zip(_AGGREGATES.items(), estimates, strict=True)
    }


def _with_rliable(estimate: Estimate, metric: Callable[..., float], *samples: Runs) -> Estimate:
    if any(np.ptp(runs.counts) for runs in samples):
        return estimate
    point = metric(*(runs.values.reshape(len(runs.counts), -1).T for runs in samples))
    return estimate._replace(point=float(np.round(point, 12)))


def iqm(scores: Scores) -> float:
    runs = Runs(scores)
    return round(runs.iqm(runs.weights).item(), 12)


def iqm_estimate(scores: Scores, resamples: int = CURVE_RESAMPLES) -> Estimate:
    runs = Runs(scores)
    return bootstrap(runs.iqm, runs, resamples=resamples)[0]


def iqm_of_iqms(configurations: Sequence[Scores]) -> Estimate:
    """The IQM over configurations of their own IQMs. That of their pooled runs could exceed them all."""
    samples = [Runs(scores) for scores in configurations]
    cut = len(samples) // 4

    def statistic(*weights: np.ndarray) -> np.ndarray:
        each = np.sort([runs.iqm(drawn) for runs, drawn in zip(samples, weights, strict=True)], axis=0)
        return each[cut : len(samples) - cut].mean(axis=0)

    return bootstrap(statistic, *samples, resamples=CURVE_RESAMPLES)[0]


def ranking_values(raw: Sequence[Scores], tasks: Sequence[str], scale: Scale) -> list[float]:
    """What configurations are ranked by, from each one's raw scores on `tasks`."""
    if scale is NO_SCALE:
        return win_rates(raw)
    return [iqm([scale(task, game) for task, game in zip(tasks, scores, strict=True)]) for scores in raw]


def win_rates(configurations: Sequence[Scores]) -> list[float]:
    """The share of its rivals over which each one's probability of improvement is above a half.

    A tie counts as half. Margins don't count, so a rival that two both beat can't change their order.
    """
    count = len(configurations)
    games = []
    for runs in zip(*configurations, strict=True):
        sizes = np.array([len(own) for own in runs])
        games.append((np.concatenate(runs), np.cumsum(sizes) - sizes, sizes))
    rates = []
    for scores in configurations:
        lead = np.zeros(count)
        for own, (every, starts, sizes) in zip(scores, games, strict=True):
            lead += np.add.reduceat(np.sign(own[:, None] - every).mean(axis=0), starts) / sizes
        rates.append(0.5 + float(np.sign(lead.round(12)).sum()) / (2 * max(count - 1, 1)))
    return rates


def mean_estimate(values: np.ndarray) -> Estimate:
    """The mean over one game's runs."""
    runs = Runs([values])
    return bootstrap(runs.mean, runs, resamples=RESAMPLES)[0]


def performance_profile(scores: Scores, thresholds: np.ndarray, resamples: int = 2_000) -> list[Estimate]:
    """The share of runs that score above each threshold."""
    runs = Runs(scores)
    above = (runs.values[:, None] > thresholds).astype(float)
    return bootstrap(lambda weights: weights @ above, runs, resamples=resamples)


def probability_of_improvement(scores_x: Scores, scores_y: Scores, resamples: int = 2_000) -> Estimate:
    """The chance that a run of X beats a run of Y on a random game. A tie counts as half."""
    x, y = Runs(scores_x), Runs(scores_y)
    games = [
        (i, j, (np.sign(x.values[i, None] - y.values[j]) + 1) / 2)
        for i, j in zip(x.games(), y.games(), strict=True)
    ]

    def statistic(weights_x: np.ndarray, weights_y: np.ndarray) -> np.ndarray:
        by_game = [((weights_x[:, i] @ wins) * weights_y[:, j]).sum(axis=1) for i, j, wins in games]
        return np.sum(by_game, axis=0) * len(games)

    (estimate,) = bootstrap(statistic, x, y, resamples=resamples)
    return _with_rliable(estimate, metrics.probability_of_improvement, x, y)


def regressed_median(scores: Scores, coefficients: Sequence[float]) -> Estimate:
    """Atari-57's median as Aitchison et al. (2023) predict it from a few games' mean scores h.

    With scores in percent, it is 10^(Σ c log10(1 + max(0, h))) - 1.
    """
    runs = Runs(scores)

    def statistic(weights: np.ndarray) -> np.ndarray:
        percent = 100 * np.maximum(runs.game_means(weights), 0)
        return (10 ** (np.log10(1 + percent) @ np.array(coefficients)) - 1) / 100

    return bootstrap(statistic, runs, resamples=RESAMPLES)[0]


def crafter_score(success_percent: np.ndarray) -> np.ndarray:
    """exp(mean ln(1 + s)) - 1 over the achievements' success rates s, in the last axis (Hafner, 2022)."""
    return np.expm1(np.log1p(success_percent).mean(axis=-1))


def mean_and_error(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each column's values that are not NaN, and its standard error (NaN for fewer than two)."""
    count = np.count_nonzero(~np.isnan(rows), axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(rows, axis=0) / count
        return mean, np.sqrt(np.nansum((rows - mean) ** 2, axis=0) / (count * (count - 1)))
