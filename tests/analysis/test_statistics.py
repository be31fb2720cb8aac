"""The vectorised statistics, against rliable's own and against sums by hand."""

import csv
from unittest import mock

import numpy as np
import pytest
from rliable import metrics

from streamrl.analysis import statistics
from streamrl.analysis.statistics import Runs
from streamrl.envs.atari import REGRESSIONS
from streamrl.envs.families import title

# rliable needs arch 7, which gives this decorator of one plotting method the arguments of pandas 2.
with mock.patch("pandas.util._decorators.deprecate_kwarg", lambda *_, **__: lambda method: method):
    from rliable import library

AGGREGATES = ("iqm", "mean", "median", "optimality_gap")


def matrix(seed, runs=None, games=None):
    """Runs x games, heavy-tailed and with ties."""
    rng = np.random.default_rng(seed)
    shape = (runs or rng.integers(1, 9), games or rng.integers(1, 12))
    return (rng.lognormal(0, 1, shape) * rng.lognormal(0, 1, shape[1]) - 0.3).round(1)


def drawn(runs, weights):
    """The matrix of scores that a row of weights stands for."""
    times = np.rint(weights * len(runs.values)).astype(int)
    return np.repeat(runs.values, times).reshape(len(runs.counts), -1).T


def close_intervals(ours, theirs):
    """Two bootstraps of one sample differ only by their draws."""
    low, high = np.reshape(theirs, (2, -1))
    _, our_low, our_high = np.reshape(ours, (-1, 3)).T
    return np.all(np.abs([our_low - low, our_high - high]) <= 0.12 * (high - low) + 1e-9)


@pytest.mark.parametrize("name", AGGREGATES)
def test_each_resample_gives_rliables_value(name):
    for seed in range(40):
        runs = Runs(matrix(seed).T)
        weights = np.vstack([runs.weights, runs.resample(5, np.random.default_rng(seed))])
        expected = [getattr(metrics, f"aggregate_{name}")(drawn(runs, row)) for row in weights]
        assert getattr(runs, name)(weights) == pytest.approx(expected)


def test_intervals_are_rliables():
    scores = matrix(0, runs=7, games=10)
    np.random.seed(0)
    points, intervals = library.get_interval_estimates(
        {"x": scores},
        lambda x: np.array([getattr(metrics, f"aggregate_{name}")(x) for name in AGGREGATES]),
        reps=2000,
    )
    ours = [statistics.aggregates(scores.T)[name] for name in AGGREGATES]
    assert [estimate.point for estimate in ours] == pytest.approx(points["x"])
    assert close_intervals(ours, intervals["x"])


def test_the_performance_profile_is_rliables():
    scores, thresholds = matrix(1, runs=12, games=30), np.array([-1, 0.2, 0.5, 1, 2])
    np.random.seed(0)
    points, intervals = library.create_performance_profile({"x": scores}, thresholds, reps=1000)
    ours = statistics.performance_profile(scores.T, thresholds)
    assert [estimate.point for estimate in ours] == pytest.approx(points["x"])
    assert close_intervals(ours, intervals["x"])


def test_the_probability_of_improvement_is_rliables():
    x, y = matrix(2, runs=7, games=3), matrix(2, runs=5, games=3)
    np.random.seed(0)
    points, intervals = library.get_interval_estimates(
        {"x": (x, y)}, metrics.probability_of_improvement, reps=800
    )
    ours = statistics.probability_of_improvement(x.T, y.T)
    assert ours.point == pytest.approx(points["x"])
    assert close_intervals(ours, intervals["x"])


def test_with_unequal_runs_the_probability_of_improvement_is_rliables_game_by_game():
    for seed in range(10):
        x, y = ([matrix(100 * side + 10 * seed + game, games=1) for game in range(4)] for side in (0, 1))
        expected = np.mean([metrics.probability_of_improvement(*pair) for pair in zip(x, y, strict=True)])
        ours = statistics.probability_of_improvement([g.ravel() for g in x], [g.ravel() for g in y], 10)
        assert ours.point == pytest.approx(expected)


def test_a_game_weighs_the_same_however_many_runs_it_has():
    found = statistics.aggregates([np.zeros(7), np.full(1, 2.0)])
    assert {name: estimate.point for name, estimate in found.items()} == pytest.approx(
        {"iqm": 1, "mean": 1, "median": 1, "optimality_gap": 0.5}
    )


def test_runs_are_resampled_within_their_game():
    """Games differ, but runs don't, so every resample is the same."""
    for point, low, high in statistics.aggregates([np.full(5, 0.1), np.full(3, 7.0)]).values():
        assert low == pytest.approx(point) == high


def test_the_same_data_gives_the_same_intervals():
    games = list(matrix(3, runs=6, games=5).T)
    first = statistics.aggregates(games)
    np.random.seed(99)
    assert statistics.aggregates([game[::-1] for game in games]) == first


def test_win_rates_count_the_rivals_that_rliable_says_are_beaten():
    every = [matrix(seed, runs=3 + seed % 2, games=3) for seed in range(6)]
    chances = [[metrics.probability_of_improvement(x, y) for y in every if y is not x] for x in every]
    expected = (np.sign(np.round(chances, 9) - 0.5).mean(axis=1) + 1) / 2
    assert statistics.win_rates([x.T for x in every]) == pytest.approx(expected)


def test_the_iqm_over_configurations_is_never_above_the_best():
    a, b = [np.array([x]) for x in (0.0, 0.0, 9.0)], [np.array([x]) for x in (0.0, 9.0, 0.0)]
    assert statistics.iqm_of_iqms([a, b]).point == 3
    for seed in range(30):
        every = [matrix(10 * seed + place, runs=1 + seed % 3, games=3).T for place in range(2 + seed % 4)]
        each = [metrics.aggregate_iqm(scores) for scores in every]
        assert statistics.iqm_of_iqms(every).point == pytest.approx(metrics.aggregate_iqm(np.array(each)))


def test_a_regressed_median_by_hand():
    # 10^(0.5 log10(100) + 1 log10(10) + 3 log10(1)) - 1 = 99 percent; a negative score counts as 0.
    scores = [np.array([0.98, 1.0]), np.array([0.09]), np.array([-4.0])]
    assert statistics.regressed_median(scores, [0.5, 1, 3]).point == pytest.approx(0.99)


def test_the_coefficients_are_the_published_ones(reference):
    rows = csv.DictReader((reference / "atari_subsets.csv").read_text().splitlines())
    published = {(row["subset"], row["game"]): float(row["coefficient"]) for row in rows}
    ours = {(name, title(env)): c for name, games in REGRESSIONS.items() for env, c in games.items()}
    assert ours == published


def test_crafters_score_by_hand():
    assert statistics.crafter_score(np.array([[0, 99], [50, 50]])) == pytest.approx([9, 50])
