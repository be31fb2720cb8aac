"""Where games can't be saved, resumes must not move the mean score."""

from contextlib import closing

import numpy as np
import pytest

from streamrl.envs.families import make_pool
from streamrl.envs.task import Task
from tests.envs.playing import Player

# A game lasts 5 steps or 95, and pays its length squared, all at its end. Resumes come every 40 steps.
SHORT_OR_LONG = """
    class Env(Base):
        def __init__(self): self.unsaved = (x for x in "")
        def begin(self): self.length = 5 if self.np_random.random() < 0.5 else 95
        def pay(self, action): return self.ends() * self.length**2
"""
MEAN = (5**2 + 95**2) / 2


def test_a_pools_long_games_keep_their_share(own):
    scores = []
    with closing(make_pool(Task(own(SHORT_OR_LONG)), range(16))) as pool:
        for resume in range(1, 41):
            scores += [game[1] for _ in range(40) for game in pool.step(np.zeros(16, int)).games]
            ages = [length for _, length in pool.unfinished()]
            assert not pool.restore(pool.state(), range(16 * resume, 16 * resume + 16))
            pool.catch_up(lambda obs: np.zeros(len(obs), int))
            assert pool.obs[:, 0].tolist() == ages
    assert np.mean(scores) == pytest.approx(MEAN, rel=0.1)


@pytest.mark.slow
def test_a_streams_long_games_keep_their_share_and_its_normaliser_sees_no_more(own):
    scores = []
    with Player(own(SHORT_OR_LONG)).begin() as player:
        for step in range(0, 12_000, 40):
            scores += [score for _, _, terminated, _, score in player.play(0, 40) if terminated]
            state = player.stream.state()
            assert not player.stream.restore(state, step)
            player.stream.catch_up(player.obs, lambda: 0)
            assert player.stream.normaliser.state() == state["normaliser"]
    assert np.mean(scores) == pytest.approx(MEAN, rel=0.15)


def test_a_game_that_the_policy_cannot_match_keeps_its_score(own):
    env = own("""
        class Env(Base):
            def __init__(self): self.unsaved = (x for x in "")
            def step(self, action): return np.zeros(2), 1.0, action == 0, False, {}
    """)
    with closing(make_pool(Task(env), [0])) as pool:
        for _ in range(50):
            pool.step(np.array([1]))
        pool.restore(pool.state(), [1])
        pool.catch_up(lambda obs: np.array([0]))
        assert pool.step(np.array([0])).games == [(0, 51, 51)]


@pytest.mark.slow
@pytest.mark.parametrize("env", ["atari/breakout", "craftax/classic"])
def test_envpools_games_come_back_at_their_ages(env):
    rng = np.random.default_rng(0)
    with closing(make_pool(Task(env), [0, 1, 2])) as pool:
        for _ in range(200):
            pool.step(pool.random_actions(rng))
        ages = np.array(pool.unfinished())[:, 1]
        assert not pool.exact and not pool.restore(pool.state(), [3, 4, 5])
        pool.catch_up(lambda obs: rng.integers(pool.actions.size, size=len(obs)))
        assert set(np.array(pool.unfinished())[:, 1] - ages) <= {0, 1}  # a lost life takes two steps
        with closing(pool.for_evaluation(6)) as evaluation:
            assert len(evaluation.obs) == 1 and evaluation.render().shape[2] == 3
