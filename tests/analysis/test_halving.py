"""Ranking part way through training."""

import pytest

from streamrl.analysis.halving import rank_at
from streamrl.cli.main import main
from streamrl.records import RunFolder
from streamrl.records.cuts import Cut, Standing, write_cut
from tests.analysis.folders import ASTERIX, BREAKOUT, level, raw, report, spec, write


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


@pytest.fixture
def halved(tmp_path):
    """Three configurations of three seeds. The second loses at 300 steps, by 0.1."""
    runs, standings = tmp_path / "runs", []
    for lr, scores in {0.2: (0.3, 0.6, 0.9), 0.1: (0.4, 0.5, 0.6), 0.3: (0, 0, 0)}.items():
        trials = [spec(lr=lr, seed=seed) for seed in range(3)]
        state, step = ("done", 1000) if lr == 0.2 else ("pruned", 300)
        for trial, score in zip(trials, scores, strict=True):
            write(runs, trial, level(trial, raw(BREAKOUT, score), step), state, step)
        standings.append(Standing(tuple(trial.id for trial in trials), sum(scores) / 3))
    write_cut(runs, "a", Cut("stream_q", 300, standings[:1], standings[1:]))
    return runs


@pytest.mark.slow
def test_the_report_says_how_close_a_cut_was_and_what_was_spent(halved, tmp_path):
    summary = report(tmp_path / "out", halved)
    benchmark = summary["benchmarks"]["minatar"]
    (cut,) = benchmark["cuts"]
    assert (cut["margin"], cut["probability_of_improvement"][0]) == pytest.approx((0.1, 5.5 / 9))
    assert benchmark["ranking"] == ["stream_q lr=0.2"]
    assert benchmark["tuning_budgets"] == {
        "stream_q": {"configurations": 3, "runs": 9, "steps": 4800, "pruned": 2, "full_steps": 9000}
    }
    assert {"figures/halving.png", "tables/cuts.tex"} <= set(summary["files"])


def test_select_counts_the_pruned_as_tried(halved, capsys):
    assert main(["select", str(halved)]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "The last one kept led stream_q lr=0.1 by 0.100" in said
    assert "4.8k steps (53% of the full grid's, since halving pruned 2)" in said
    assert "Warning" not in said
