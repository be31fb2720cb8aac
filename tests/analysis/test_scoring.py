"""From records to scores, with every expected value worked out by hand."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrl.analysis.curves import Curves, histories
from streamrl.analysis.figures.periods import mean_profile
from streamrl.analysis.returns import score_at
from streamrl.analysis.sources import load
from streamrl.envs.families import REFERENCE_SCORES
from streamrl.errors import BadInput
from tests.analysis.folders import BREAKOUT, PROTOCOL, attempt, level, spec, write

RANDOM, REPLAY_DQN = REFERENCE_SCORES[BREAKOUT]


def configurations(*paths):
    (benchmark,) = load(paths)
    return benchmark.configurations


def runs(path):
    (configuration,) = configurations(path)
    return configuration.runs


def finest_curves(path):
    (c,) = configurations(path)
    return [levels[0] for _, levels in histories(c, c.planned)]


def test_the_score_is_the_mean_return_over_the_last_tenth(tmp_path):
    write(tmp_path, spec(), [(500, 100.0), (900, 100.0), (901, 2.0), (950, 3.0), (1000, 7.0)])
    (benchmark,) = load([tmp_path])
    (c,) = benchmark.ranked
    assert c.runs[0].score == 4
    assert benchmark.value[c] == pytest.approx((4 - RANDOM) / (REPLAY_DQN - RANDOM))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.integers(880, 1000), st.floats(-1e6, 1e6) | st.just(math.nan)), max_size=12))
def test_reading_only_the_last_tenth_misses_no_row(tmp_path_factory, episodes):
    path = tmp_path_factory.mktemp("runs")
    episodes = sorted([*episodes, (901, 1.0)], key=lambda row: row[0])
    write(path, spec(), episodes)
    expected = np.nanmean([score for step, score in episodes if step > 900])
    assert runs(path)[0].score == pytest.approx(expected)


def test_with_a_hundred_evaluations_it_is_the_last_ten(tmp_path):
    trial = spec(eval_every=10)
    played = [(step, n, step + n) for step in range(10, 1001, 10) for n in range(2)]
    write(tmp_path, trial, level(trial, -1.0), evaluations=played)
    assert runs(tmp_path)[0].score == 955.5


def test_a_late_evaluation_counts_where_it_fell_due(tmp_path):
    write(tmp_path, spec(eval_every=100), evaluations=[(928, 0, 50.0), (1024, 0, 3.0)], step=1024)
    assert runs(tmp_path)[0].score == 3


@pytest.mark.parametrize(
    ("step", "expected"), [(0, RANDOM), (300, RANDOM), (900, RANDOM), (975, 0.75 * 8 + 0.25 * RANDOM)]
)
def test_a_diverged_run_is_a_random_policy_from_that_step_on(tmp_path, step, expected):
    write(tmp_path, spec(), level(spec(), 8.0, until=step), "diverged", step)
    (run,) = runs(tmp_path)
    assert (run.outcome, run.score) == ("diverged", pytest.approx(expected))
    steps, returns = finest_curves(tmp_path)[0]
    assert returns[steps <= step] == pytest.approx(8)
    assert returns[steps > step + 20] == pytest.approx(RANDOM)


def test_so_is_one_with_evaluations(tmp_path):
    played = [(step, 0, 8.0) for step in range(10, 961, 10)]
    write(tmp_path, spec(eval_every=10), state="diverged", step=965, evaluations=played)
    assert runs(tmp_path)[0].score == pytest.approx(0.6 * 8 + 0.4 * RANDOM)


PICK = """
import gymnasium

class Pick(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, float(action), self.t == 100, False, {}
"""


def test_with_no_published_score_a_random_policy_is_measured(tmp_path):
    (tmp_path / "pick.py").write_text(PICK)
    pick = {"env": f"gym/{tmp_path}/pick.py:Pick"}
    write(tmp_path / "runs", spec(**pick), level(spec(), 95.0))
    write(tmp_path / "runs", spec(**pick, seed=1), [(5, math.inf)], "diverged", 5)
    write(tmp_path / "runs", spec(**pick, seed=2), [], "diverged", 5, {"random_return": 49.0})
    assert [run.score for run in runs(tmp_path / "runs")] == [95, pytest.approx(50, abs=1.5), 49]


def in_progress(so_far, length):
    return {"step": [500, 1000], "unfinished_return": [-1.0, so_far], "unfinished_length": [999.0, length]}


@pytest.mark.parametrize(
    ("episodes", "telemetry", "expected"),
    [
        ([(10, 10.0), (40, 30.0)], in_progress(777.0, 960), (777, "unfinished")),
        ([], in_progress(777.0, 1000), (777, "unfinished")),
        ([(400, 3.0), (800, 5.0)], in_progress(1.0, 200), (5, "earlier")),  # a part of a game is no score
        # Older folders have no record of episodes in progress.
        ([(400, 3.0), (800, 5.0)], [], (5, "earlier")),
        ([(10, 10.0), (40, 30.0)], [], (960, "estimated")),  # 1 for each step alive
        ([(10, 90.0), (40, 70.0)], [], (-960, "estimated")),  # -1 a step, and 100 at the goal
        ([(10, 1.0), (40, 1.0)], [], (0, "estimated")),  # paid only at the goal
        ([], [], (RANDOM, "unseen")),
    ],
)
def test_a_run_with_no_ending_in_its_last_tenth_has_a_score(tmp_path, episodes, telemetry, expected):
    write(tmp_path, spec(), episodes, telemetry=telemetry)
    (run,) = runs(tmp_path)
    assert (run.score, run.basis) == (pytest.approx(expected[0]), expected[1])


def test_a_rung_reads_the_episodes_in_progress_at_that_step(tmp_path):
    write(tmp_path, spec(), telemetry=in_progress(777.0, 1000))
    assert score_at(runs(tmp_path)[0].record, 600) == (-1, "unfinished")


def test_different_algorithms_are_never_pooled(tmp_path):
    for seed, attempts in enumerate([[attempt()], [attempt(code="b")], [attempt(), attempt(500, code="b")]]):
        write(tmp_path, spec(seed=seed), level(spec(), 9.0 - seed), record={"attempts": attempts})
    assert [c.label for c in configurations(tmp_path)] == [
        f"stream_q (algorithm={a})" for a in ("a", "b", "a+b")
    ]


def test_different_arguments_are_different_tasks(tmp_path):
    for sticky, score in [(0.25, 3.0), (0.5, 1.0)]:
        protocol = PROTOCOL | {"sticky_actions": sticky}
        trial = spec(**{"env_args.sticky_actions": sticky})
        write(tmp_path, trial, level(trial, score), record={"protocol": protocol})
    (c,) = configurations(tmp_path)
    assert c.scores == {f"{BREAKOUT} [sticky_actions=0.25]": [3], f"{BREAKOUT} [sticky_actions=0.5]": [1]}


def test_runs_that_did_not_finish_have_curves_but_no_score(tmp_path):
    for seed, (state, step) in enumerate([("failed", 950), ("interrupted", 950), ("pending", 0)]):
        write(
            tmp_path, spec(seed=seed), level(spec(), 8.0, step), state, step, {"error": "Cause\n  traceback"}
        )
    found = runs(tmp_path)
    assert [(run.outcome, run.error) for run in found] == [
        ("failed", "Cause"),
        ("short", ""),
        ("missing", ""),
    ]
    assert all(math.isnan(run.score) for run in found)
    assert finest_curves(tmp_path)[1].returns.tolist() == [8] * 50


def test_curves_cover_the_steps_reached_until_a_run_is_done(tmp_path):
    write(tmp_path, spec(), [(step, float(step)) for step in range(1, 51)], "interrupted", 50)
    write(tmp_path, spec(seed=1), [(1, 9.0)], "diverged", 10)
    short, diverged = finest_curves(tmp_path)[0], runs(tmp_path)[1]
    assert short.steps.tolist() == short.returns.tolist() == list(range(1, 51))
    assert diverged.score == RANDOM
    write(tmp_path, spec(seed=2), level(spec(), 8.0))
    np.testing.assert_array_equal(finest_curves(tmp_path)[0].returns, [10.5, 30.5] + [np.nan] * 48)


def test_a_window_with_no_episode_is_a_gap_and_not_a_zero(tmp_path):
    write(tmp_path, spec(), level(spec(), 8.0, until=800))
    (benchmark,) = load([tmp_path])
    (c,) = benchmark.configurations
    band = Curves(benchmark).on_game(BREAKOUT)[c]
    np.testing.assert_array_equal(band.centre, [8] * 8 + [np.nan] * 2)


def test_intervals_resample_runs_and_not_episodes(tmp_path):
    """However many episodes agree, two runs leave the mean anywhere between them."""
    for seed, value in enumerate([RANDOM, REPLAY_DQN]):
        write(tmp_path, spec(seed=seed), [(step, value) for step in range(1, 1001)])
    (benchmark,) = load([tmp_path])
    (c,) = benchmark.ranked
    assert benchmark.estimates(c)["mean"] == pytest.approx((0.5, 0, 1))
    band = Curves(benchmark).aggregate(c)
    assert np.transpose(band[1:]) == pytest.approx(np.tile([0.5, 0, 1], (50, 1)))


def test_crafters_score_comes_from_the_last_tenths_success_rates(tmp_path):
    trial = spec("ppo", "craftax/classic", steps=1_000_000)
    write(tmp_path, trial, [(10, 9.0, 2**22 - 1), (950_000, 1.0, 0b01), (990_000, 2.0, 0b11)])
    (benchmark,) = load([tmp_path])
    (c,) = benchmark.ranked
    assert c.runs[0].achievements.tolist() == [100, 50] + [0] * 20
    assert benchmark.estimates(c)["crafter_score"].point == pytest.approx((101 * 51) ** (1 / 22) - 1)


def test_a_diverged_craftax_run_has_the_achievements_of_its_own_first_episodes(tmp_path):
    trial = spec("ppo", "craftax/classic", steps=1_000_000)
    write(tmp_path, trial, [(10, 1.0, 0b01), (20, 3.0, 0b11)], "diverged", 30, {"random_return": 1.5})
    (diverged,) = runs(tmp_path)
    assert (diverged.score, diverged.achievements[:3].tolist()) == (1.5, [100, 50, 0])


def test_a_profile_is_weighted_by_its_periods(tmp_path):
    trial = spec("ppo", steps=100_000)
    write(tmp_path, trial, profile=[(10, 0, 1, 4.0, 1.0, 1.0), (20, 0, 3, 8.0, 1.0, 1.0)])
    assert mean_profile(runs(tmp_path)[0].record)["grad_norm"].tolist() == [7]


def test_different_protocols_are_never_pooled(tmp_path):
    write(tmp_path, spec(), level(spec(), 2.0))
    write(tmp_path, spec(seed=1), level(spec(), 1.0), record={"protocol": PROTOCOL | {"version": "2"}})
    assert [c.label for c in configurations(tmp_path)] == [
        "stream_q (version=1.0.15)",
        "stream_q (version=2)",
    ]


def test_a_damaged_table_is_named(tmp_path):
    write(tmp_path, spec(), level(spec(), 8.5))
    (table,) = tmp_path.glob("trials/*/episodes.csv")
    table.write_bytes(table.read_bytes().replace(b"8.5", b"bad"))
    with pytest.raises(BadInput, match=spec().id):
        load([tmp_path])


def test_a_run_that_diverged_after_its_last_evaluation_loses_that_score(tmp_path):
    write(tmp_path, spec(eval_every=600), state="diverged", step=700, evaluations=[(600, 0, 9.0)])
    write(tmp_path, spec(eval_every=600, seed=1), evaluations=[(600, 0, 9.0)])
    assert [run.score for run in runs(tmp_path)] == [RANDOM, 9.0]
