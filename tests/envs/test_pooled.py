import itertools

import envpool
import numpy as np
import pytest

from streamrl.envs.families import SUITES, make_pool, title
from streamrl.envs.pool_seeds import evaluation_seed, training_seeds
from streamrl.envs.task import Task
from tests.batched.helpers import ScriptedPool, learner


def test_a_score_is_a_whole_games_raw_reward():
    script = [(5, ""), (-7, "life lost"), (100, ""), (3, "timed out"), (2, "life lost"), (40, "over")]
    script += [(9, "over, timed out")]
    pool = ScriptedPool(script)
    pool.clips_rewards = True
    outcomes = [pool.step(np.array([0])) for _ in range(5)]
    assert [o.reward[0] for o in outcomes] == [1, -1, 1, 1, 1]
    assert [o.terminated[0] for o in outcomes] == [False, True, False, True, True]
    assert [o.truncated_obs.tolist() for o in outcomes] == [[], [], [[14]], [], []]
    assert [o.games for o in outcomes] == [[], [], [(0, 101, 4)], [(0, 42, 2)], [(0, 9, 1)]]
    assert pool.taken == [0, 0, 1, 0, 0, 1, 0]


def test_atari_scores_are_the_games_own_with_lives_clipping_and_time_outs_all_on():
    pool = make_pool(Task("atari/space_invaders", {}, 420), [1, 2, 3])
    envs, shown = pool._envs, {}

    class Watched:
        reset = envs.reset

        def step(self, actions, ids):
            result = envs.step(actions, ids)
            for env, ram in zip(ids, result[-1]["ram"], strict=True):
                shown[env] = int(f"{ram[0x66]:x}{ram[0x68]:02x}")  # the score on the screen
            return result

    pool._envs = Watched()
    rng, rewards, terminals, endings = np.random.default_rng(0), set(), 0, []
    for _ in range(430):
        before = pool.obs
        outcome = pool.step(rng.integers(pool.actions.size, size=3))
        rewards |= set(outcome.reward)
        terminals += outcome.terminated.sum()
        going = ~(outcome.terminated | outcome.truncated)
        assert np.array_equal(before[going, 1:], pool.obs[going, :3])
        assert np.array_equal(before[outcome.truncated, 1:], outcome.truncated_obs[:, :3])
        for env, score, length in outcome.games:
            assert score == shown[env] > 5
            endings.append("timed out" if outcome.truncated[env] and length == 420 else "over")
    assert rewards == {0, 1} and terminals > len(endings) and set(endings) == {"timed out", "over"}


def test_a_new_life_starts_with_fire_where_the_game_has_it():
    pool = make_pool(Task("atari/breakout"), [0])
    outcomes = [pool.step(np.array([0])) for _ in range(130)]  # Breakout waits for ever without FIRE
    assert sum(o.terminated[0] for o in outcomes) == 5 and sum(len(o.games) for o in outcomes) == 1
    asterix = make_pool(Task("atari/asterix"), [0])
    assert asterix.action_after_lost_life == 0
    assert asterix.protocol == pool.protocol and pool.protocol["version"] == envpool.__version__


def test_envpool_has_all_57_games_and_keeps_to_the_trials_threads():
    assert {f"{title(env)}-v5" for env in SUITES["atari57"]} <= set(envpool.list_all_envs())
    config = make_pool(Task("atari/pong"), [7, 70], threads=1)._envs.config
    assert (config["num_threads"], config["env_seed"]) == (1, [7, 70])


def test_no_two_runs_restarts_or_evaluations_share_a_seed():
    runs = [*range(20), 1000, 1234, 2000, 20_240_101, 2**31 - 1]
    seeds = [
        s for run, restarts in itertools.product(runs, range(20)) for s in training_seeds(run, 512, restarts)
    ]
    seeds += [evaluation_seed(run, np.random.default_rng(step)) for run in runs for step in range(10)]
    assert len(set(seeds)) == len(seeds) and min(seeds) >= 0 and max(seeds) < 2**31


@pytest.mark.parametrize("env", ["gym/CartPole-v1", "minatar/asterix"])
def test_runs_are_paired_across_optimisers_and_differ_across_seeds(env):
    def first_games(**given):
        return learner(f"agent=ppo env={env} rollout_steps=128 epochs=1", **given).advance(1)

    assert first_games(seed=1) == first_games(seed=1, adam_reset="mr", lr=0.1) != first_games(seed=2)
