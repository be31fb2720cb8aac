import numpy as np
import pytest

from streamrl.envs.craftax import CRAFTAX_ACHIEVEMENTS
from streamrl.envs.families import make_pool
from streamrl.envs.task import Task
from tests.batched.helpers import learner, through_a_file


def test_achievements_account_for_the_return():
    pool, rng = make_pool(Task("craftax/classic", {}, 150), list(range(16))), np.random.default_rng(0)
    outcomes = [pool.step(rng.integers(17, size=16)) for _ in range(320)]
    games = [game for outcome in outcomes for game in outcome.games]
    for _, score, length, mask in games:
        # Each achievement pays 1, and each of the 9 points of health that is lost costs 0.1.
        assert -0.901 < score - mask.bit_count() < 0.001 and length <= 150
    rates = {
        name: np.mean([mask >> bit & 1 for *_, mask in games])
        for bit, name in enumerate(CRAFTAX_ACHIEVEMENTS)
    }
    assert rates["collect_sapling"] >= rates["place_plant"] > 0.1 and rates["wake_up"] > 0.3
    assert rates["collect_diamond"] == rates["make_iron_sword"] == 0
    assert any(o.terminated.any() for o in outcomes) and any(o.truncated.any() for o in outcomes)
    assert pool.protocol["craftax_version"].startswith("1.")


@pytest.mark.slow
def test_ppo_trains_repeats_and_resumes():
    line = "agent=ppo env=craftax/classic num_envs=16 rollout_steps=32 max_episode_steps=60 adam_reset=rel"
    ppo, again = learner(line), learner(line)
    games = ppo.advance(1536)
    assert games and games == again.advance(1536)
    assert ppo.episode_columns == ("step", "return", "length", "achievements")
    assert [row[:2] for row in ppo.profile()] == [(position, 3) for position in range(16)]
    assert not again.restore(through_a_file(ppo.state()))
    assert again.advance(2560) and not again.diverged and len(again.evaluate(2)) == 2
