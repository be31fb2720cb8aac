"""Ranking part way through training."""

import pytest

from streamrl.analysis.halving import rank_at
from streamrl.envs.games import REFERENCE_SCORES
from streamrl.records import RunFolder
from tests.analysis.folders import ASTERIX, BREAKOUT, level, spec, write


def raw(env, normalised):
    zero, one = REFERENCE_SCORES[env]
    return zero + normalised * (one - zero)


def ranked(path, step):
    folder = RunFolder.open(path)
    standings = rank_at(folder.trials(), step)
    assert standings == rank_at(folder.trials()[::-1], step)
    return [(folder.trial(standing.ids[0]).config["lr"], standing.score) for standing in standings]


def test_a_rung_ranks_across_games_on_the_tenth_before_it(tmp_path):
    for lr, early, late in [(0.1, (0.2, 0.4), 9), (0.2, (0.9, 0.1), 0)]:
        for env, score in zip((BREAKOUT, ASTERIX), early, strict=True):
            rows = [(270, 99.0), (280, raw(env, score)), (300, raw(env, score)), (1000, raw(env, late))]
            write(tmp_path, spec(env=env, lr=lr), rows)
    assert ranked(tmp_path, 300) == [(0.2, pytest.approx(0.5)), (0.1, pytest.approx(0.3))]
    assert ranked(tmp_path, 1000) == [(0.1, pytest.approx(9)), (0.2, pytest.approx(0))]


def test_only_what_happened_before_the_rung_counts(tmp_path):
    ends = {0.1: ("diverged", 400), 0.2: ("diverged", 100), 0.3: ("failed", 100), 0.4: ("interrupted", 300)}
    for lr, (state, step) in ends.items():
        write(tmp_path, spec(lr=lr), level(spec(), raw(BREAKOUT, lr), step), state, step)
    assert ranked(tmp_path, 300) == [(0.4, 0.4), (0.1, 0.1), (0.2, 0), (0.3, None)]


def test_before_the_first_evaluation_training_episodes_count(tmp_path):
    trial = spec(eval_every=500)
    write(tmp_path, trial, level(trial, raw(BREAKOUT, 1)), evaluations=[(500, 0, raw(BREAKOUT, 2))])
    assert [ranked(tmp_path, step)[0][1] for step in (300, 600)] == [1, 2]


def test_with_no_common_scale_a_large_return_does_not_outweigh_other_games(tmp_path):
    envs = ("gym/CartPole-v1", "gym/Acrobot-v1", "gym/MountainCar-v0")
    for lr, scores in [(0.1, (500.0, -101.0, -101.0)), (0.2, (10.0, -100.0, -100.0))]:
        for env, score in zip(envs, scores, strict=True):
            write(tmp_path, spec(env=env, lr=lr), level(spec(), score))
    assert ranked(tmp_path, 300) == [(0.2, 1), (0.1, 0)]
