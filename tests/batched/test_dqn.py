import numpy as np
import pytest
import torch

from streamrl import BadInput
from streamrl.agents.dqn import dqn_loss
from tests.batched.helpers import ScriptedPool, adams_state, after_each_update, learner, weights

CARTPOLE = "agent=dqn env=gym/CartPole-v1 batch_size=4"


def test_loss_equals_a_calculation_by_hand():
    q, next_q = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([[8.0, 6.0], [5.0, 7.0]])
    columns = torch.tensor([[1.0, 1, 0], [0, -1, 1]]).split(1, dim=1)  # action, reward, terminal
    found = torch.cat(dqn_loss(q, *columns, next_q, gamma=0.5), dim=1)
    assert found.tolist() == [[9, 3, 2], [16, 4, 3]]


def test_replay_has_no_reset_step_and_a_time_out_bootstraps(tmp_path):
    script = [(1, ""), (2, "life lost"), (3, ""), (4, "over"), (5, ""), (6, "timed out")]
    dqn = learner(CARTPOLE, tmp_path, ScriptedPool(script))
    assert dqn.advance(6) == [(3, 10, 4), (5, 11, 2)]
    frames, _, reward, terminated = dqn.replay.sample(200, np.random.default_rng(0))
    found = {
        (a, r, None if end else b)
        for (a, b), r, end in zip(frames[:, :, 0], *reward.T, *terminated.T, strict=True)
    }
    assert found == {(10, 1, 11), (11, 2, None), (13, 4, None), (20, 5, 21), (21, 6, 22), (30, 1, 31)}


@pytest.mark.parametrize(("event", "expected"), [("over", 1.0), ("timed out", 2.0)])
def test_values_converge_to_the_return(event, expected, tmp_path):
    class OneState(ScriptedPool):
        def _reset(self, envs):
            return np.ones((1, 1), np.float32)

        def _play(self, actions, envs):
            return super()._play(actions, envs)._replace(obs=self._reset(envs))

    line = f"{CARTPOLE} gamma=0.5 learning_starts=0 train_every=1 target_every=30 lr=3e-3"
    dqn = learner(line, tmp_path, OneState([(1, event)]))
    dqn.advance(400)
    np.testing.assert_allclose(dqn.network(torch.ones(1, 1)).detach(), expected, atol=0.02)


@pytest.mark.parametrize("target_update", ["hard", "polyak"])
def test_every_thousand_steps_are_250_updates_then_the_copy_and_the_reset(target_update):
    dqn = learner(
        CARTPOLE, learning_starts=1000, target_every=1000, adam_reset="rel", target_update=target_update
    )
    seen, path = [], [weights(dqn.network)]

    def note():
        path.append(weights(dqn.network))
        same = torch.equal(weights(dqn.networks["target"]), path[-2])
        seen.append((dqn.step, int(adams_state(dqn)["step"]) - 1, same))

    after_each_update(dqn, note)
    dqn.advance(2040)
    step, t, same = zip(*seen, strict=True)
    assert list(step) == list(range(1004, 2041, 4))
    assert list(t) == [*range(250), *range(10)]
    assert np.flatnonzero(same).tolist() == ([0, 250] if target_update == "hard" else [])
    assert [row[:2] for row in dqn.profile()] == [(i, 2 if i < 10 else 1) for i in range(250)]


@pytest.mark.parametrize("per", ["update", "step"])
def test_polyak_target_equals_blending_one_step_at_a_time(per):
    dqn = learner(CARTPOLE, learning_starts=0, target_update="polyak", polyak_per=per, lr=0.05)
    expected = weights(dqn.network)
    for step in range(1, 44):
        dqn.advance(step)
        if per == "step" or step % 4 == 0:
            expected = 0.98 * expected + 0.02 * weights(dqn.network)
    torch.testing.assert_close(weights(dqn.networks["target"]), expected)


def test_exploration_decays_linearly_and_otherwise_the_action_is_greedy(tmp_path):
    line = f"{CARTPOLE} steps=4000 explore_steps=50% explore_end=0.2 learning_starts=4000 target_every=5000"
    dqn = learner(line, tmp_path, ScriptedPool([(0, "")]))
    dqn.network[-1].bias.data[1] = 1e6
    dqn.advance(4000)
    other_action = 1 - np.reshape(dqn.pool.taken, (4, 1000)).mean(1)
    np.testing.assert_allclose(other_action, np.array([0.8, 0.4, 0.2, 0.2]) / 2, atol=0.04)


def test_continuous_actions_are_refused_with_the_agents_that_take_them():
    with pytest.raises(BadInput, match=r"dqn needs discrete actions.*ppo"):
        learner("agent=dqn env=gym/Pendulum-v1")
