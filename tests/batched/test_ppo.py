import numpy as np
import pytest
import torch
from torch.distributions import Categorical

from streamrl.agents.ppo import PPO, ppo_loss
from tests.batched.helpers import ScriptedPool, learner, settings, weights


class ValueIsObservation(torch.nn.Module):
    def forward(self, obs):
        return torch.cat([0 * obs, 0 * obs, obs], dim=1)


def test_advantages_across_a_terminal_and_a_time_out_equal_a_calculation_by_hand():
    script = [(1, ""), (2, ""), (3, "over"), (4, ""), (5, ""), (6, "timed out")]
    line = "agent=ppo env=gym/CartPole-v1 num_envs=1 rollout_steps=8 gamma=0.5 gae_lambda=0.5"
    ppo = PPO(settings(line), lambda seeds: ScriptedPool(script))
    ppo.network = ValueIsObservation()
    rollout, games = ppo._roll_out()
    assert rollout[:, 2].tolist() == [10, 11, 12, 20, 21, 22, 30, 31]  # no row for a reset
    # δ = -3.5, -3, -9 (terminal) | -5.5, -5, -4.5 (bootstraps from 23) | -13.5, -13 (bootstraps from 32)
    assert rollout[:, 3].tolist() == [-4.8125, -5.25, -9, -7.03125, -6.125, -4.5, -16.75, -13]
    assert games == [(3, 6, 3), (6, 15, 3)]


@pytest.mark.parametrize("clip_value", [True, False])
def test_loss_equals_a_sum_over_samples(clip_value):
    rng = np.random.default_rng(1)
    outputs, old = torch.tensor(rng.normal(size=(40, 4))), rng.normal(size=(40, 4))
    old[:, 0], old[:, 1] = rng.integers(3, size=40), np.log(rng.uniform(0.1, 0.6, 40))
    scaled = (old[:, 3] - old[:, 3].mean()) / old[:, 3].std(ddof=1)
    expected = 0.0
    for output, (action, log_prob, old_value, advantage), a in zip(outputs, old, scaled, strict=True):
        policy, value, target = Categorical(logits=output[:3]), float(output[3]), old_value + advantage
        ratio = float(policy.probs[int(action)]) / np.exp(log_prob)
        errors = [value - target] + [np.clip(value, old_value - 0.1, old_value + 0.1) - target] * clip_value
        expected += -a * (min(ratio, 1.1) if a > 0 else max(ratio, 0.9))
        expected += 0.5 * 0.5 * max(np.square(errors)) - 0.01 * float(policy.entropy())
    loss, _ = ppo_loss(
        outputs, torch.tensor(old), settings("agent=ppo env=atari/pong", clip_value=clip_value)
    )
    assert float(loss) == pytest.approx(expected / 40)


def test_actions_are_drawn_from_the_policy():
    line = "agent=ppo env=gym/CartPole-v1 num_envs=1 rollout_steps=2000"
    ppo = PPO(settings(line), lambda seeds: ScriptedPool([(0, "")]))
    ppo.network = lambda obs: torch.tensor([[0.2, 0.8, 1.0]]).log() + 3
    rollout, _ = ppo._roll_out()
    assert np.mean(ppo.pool.actions) == pytest.approx(0.8, abs=0.03)
    np.testing.assert_allclose(np.exp(rollout[:, 1]), np.where(ppo.pool.actions, 0.8, 0.2), rtol=1e-5)


@pytest.mark.parametrize("reset", ["none", "rel", "mr"])
def test_reset_comes_once_a_rollout_and_leaves_the_annealing_alone(reset):
    ppo = learner(
        "agent=ppo env=gym/CartPole-v1 steps=1024 lr=0.004 epochs=2 minibatches=2", adam_reset=reset
    )
    seen = []

    def note(adam, *_):
        state = next(iter(adam.state.values()), None)
        fresh = state is None or not state["exp_avg_sq"].any()
        seen.append((int(state["step"]) if state else 0, fresh, float(adam.param_groups[0]["lr"])))

    ppo.descent.optimizer.register_step_pre_hook(note)
    ppo.advance(1024)
    t, fresh, lr = zip(*seen, strict=True)
    assert list(t) == (list(range(16)) if reset == "none" else [0, 1, 2, 3] * 4)
    assert np.flatnonzero(fresh).tolist() == ([0, 4, 8, 12] if reset == "mr" else [0])
    np.testing.assert_allclose(lr, np.repeat([0.004, 0.003, 0.002, 0.001], 4), rtol=1e-6)


def test_profile_has_the_unclipped_gradient_and_the_applied_update_by_position():
    ppo = learner(
        "agent=ppo env=minatar/breakout rollout_steps=8 epochs=1 minibatches=3 num_envs=3 max_grad_norm=0.01"
    )
    raw, clipped, path = [], [], [weights(ppo.network)]
    for parameter in ppo.network.parameters():
        parameter.register_hook(lambda grad: raw.append(float(grad.square().sum())))

    def note(*_):
        clipped.append(float(torch.cat([p.grad.flatten() for p in ppo.network.parameters()]).norm()))
        path.append(weights(ppo.network))

    ppo.descent.optimizer.register_step_post_hook(note)
    ppo.advance(4 * 24)
    moves = torch.stack(path).diff(dim=0).numpy()
    measures = np.c_[
        np.reshape(raw, (12, -1)).sum(1) ** 0.5, np.linalg.norm(moves, axis=1), abs(moves).max(1)
    ]
    expected = np.c_[range(3), [4] * 3, measures.reshape(4, 3, 3).mean(0)]
    np.testing.assert_allclose(ppo.profile(), expected, rtol=1e-3)
    np.testing.assert_allclose(clipped, 0.01, rtol=1e-3)
    window = ppo.telemetry()
    assert window["grad_norm"] == pytest.approx(measures[:, 0].mean(), rel=1e-3)
    assert window["max_update"] == pytest.approx(measures[:, 2].max(), rel=1e-3)
    assert ppo.profile() == [] and np.isnan(ppo.telemetry()["grad_norm"])
