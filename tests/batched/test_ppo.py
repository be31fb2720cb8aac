from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.wrappers.utils import RunningMeanStd
from torch.distributions import Categorical, Normal

from streamrl.agents.ppo import categorical, gaussian, ppo_loss
from streamrl.engine.batched.normalisers import Normalisers
from streamrl.engine.batched.tape import Tape
from tests.batched.helpers import ScriptedPool, adams_state, after_each_update, learner, settings, weights


def with_outputs(ppo, function):
    ppo.model.descent.outputs = lambda obs: function(torch.tensor(obs)).numpy()
    ppo.model.acting = lambda obs: (obs, ppo.model.outputs(obs))
    return ppo


def test_advantages_across_a_terminal_and_a_time_out_equal_a_calculation_by_hand():
    script = [(1, ""), (2, ""), (3, "over"), (4, ""), (5, ""), (6, "timed out")]
    line = "agent=ppo env=gym/CartPole-v1 num_envs=1 rollout_steps=8 gamma=0.5 gae_lambda=0.5"
    ppo = with_outputs(learner(line, pool=ScriptedPool(script)), lambda obs: obs * torch.tensor([0, 0, 1]))
    rollout, games = ppo._roll_out()
    value, target, advantage = rollout[:, 2:].T
    assert value.tolist() == [10, 11, 12, 20, 21, 22, 30, 31]  # no row for a reset
    # δ = -3.5, -3, -9 (terminal) | -5.5, -5, -4.5 (bootstraps from 23) | -13.5, -13 (bootstraps from 32)
    assert advantage.tolist() == [-4.8125, -5.25, -9, -7.03125, -6.125, -4.5, -16.75, -13]
    assert target.tolist() == (value + advantage).tolist()
    assert games == [(3, 6, 3), (6, 15, 3)]


def test_each_minibatch_has_standardised_advantages_and_each_epoch_every_step():
    ppo, given = learner("agent=ppo env=gym/CartPole-v1 epochs=2"), []
    update = ppo.update
    ppo.update = lambda rows, minibatch: given.append((rows, minibatch.copy())) or update(rows, minibatch)
    ppo.advance(1)
    for _, minibatch in given:
        raw = torch.tensor(minibatch[:, 3] - minibatch[:, 2])
        np.testing.assert_allclose(minibatch[:, 4], (raw - raw.mean()) / raw.std(), atol=1e-5)
    epochs = np.reshape([rows for rows, _ in given], (2, 256))
    assert (np.sort(epochs) == np.arange(256)).all() and (epochs[0] != epochs[1]).any()


def test_the_gaussian_is_torchs():
    policy, action = (
        torch.randn(5, 6, generator=torch.Generator().manual_seed(0)),
        torch.arange(15.0).view(5, 3),
    )
    normal = Normal(policy[:, :3], policy[:, 3:].exp())
    expected = normal.log_prob(action).sum(1, keepdim=True), normal.entropy().sum(1, keepdim=True)
    torch.testing.assert_close(gaussian(policy, action), expected)


def test_continuous_actions_are_drawn_from_the_policy_and_learned_from_unclipped():
    ppo = learner("agent=ppo env=gym/Pendulum-v1 num_envs=1 rollout_steps=1000")
    rollout, _ = with_outputs(ppo, lambda obs: torch.tensor([[1.5, np.log(3), 0]]).float())._roll_out()
    action, log_prob = torch.tensor(rollout[:, :2].T)
    assert (float(action.mean()), float(action.std())) == pytest.approx((1.5, 3), abs=0.2)
    torch.testing.assert_close(log_prob, Normal(1.5, 3).log_prob(action))


def test_normalisers_follow_gymnasiums_running_moments():
    rng = np.random.default_rng(0)
    ours = Normalisers(np.zeros((3, 2)), observations=True, rewards=True, gamma=0.9)
    of_obs, of_returns, returns = RunningMeanStd(shape=(2,)), RunningMeanStd(), np.zeros(3)
    for t in range(150):
        obs, reward, ended = (
            rng.normal(50, 4, (3, 2)) * 99 ** (t == 149),
            rng.normal(size=3),
            rng.random(3) < 0.2,
        )
        returns = 0.9 * returns + reward
        of_obs.update(obs), of_returns.update(returns)
        returns[ended] = 0
        expected = np.clip((obs - of_obs.mean) / np.sqrt(of_obs.var + 1e-8), -10, 10)
        np.testing.assert_allclose(ours.observations(obs, learn=True), expected, rtol=1e-5)
        np.testing.assert_allclose(ours.rewards(reward, ended), reward / np.sqrt(of_returns.var + 1e-8))
    assert expected.max() == 10


def test_mujoco_has_the_fields_usual_defaults():
    found = settings("agent=ppo env=gym/Hopper-v5")
    expected = {
        "lr": 3e-4,
        "num_envs": 1,
        "rollout_steps": 2048,
        "epochs": 10,
        "minibatches": 32,
        "hidden": 64,
    }
    expected |= {
        "activation": "tanh",
        "entropy_weight": 0,
        "ppo_clip": 0.2,
        "steps": 10**6,
        "clip_value": True,
    }
    assert {key: getattr(found, key) for key in expected} == expected
    assert found.normalise_observations and found.normalise_rewards and found.follows_steps()
    assert not settings("agent=ppo env=gym/Hopper-v5 anneal_lr=false").follows_steps()


@pytest.mark.slow
def test_continuous_ppo_balances_the_pendulum():
    ppo = learner("agent=ppo env=gym/InvertedPendulum-v5 rollout_steps=512 minibatches=8 lr=1e-3")
    before = np.mean(ppo.evaluate(5))
    ppo.advance(8000)
    assert before < 20 and np.mean(ppo.evaluate(5)) > 80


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
    rollout = torch.tensor(np.c_[old[:, 1:3], old[:, 2] + old[:, 3], scaled])
    made = settings("agent=ppo env=atari/pong", clip_value=clip_value)
    loss = ppo_loss(outputs, torch.tensor(old[:, :1]), rollout, categorical, made)[0].mean()
    assert float(loss) == pytest.approx(expected / 40)


@pytest.mark.parametrize(("distribution", "widths"), [(categorical, (6, 1, 4)), (gaussian, (5, 2, 4))])
def test_the_tape_gives_float64_autograds_gradient_and_measures(distribution, widths):
    rng = np.random.default_rng(2)
    outputs, action, rollout = (rng.normal(size=(150, width)).astype(np.float32) / 2 for width in widths)
    action = rng.integers(5, size=(150, 1)) if distribution is categorical else action
    rollout[:, 0] -= 1.7  # so that ratios lie on both sides of the clip, and within it
    loss = partial(ppo_loss, distribution=distribution, settings=settings("agent=ppo env=craftax/classic"))
    gradient, measures = Tape(loss, 150, widths)(outputs, action, rollout)
    leaf = torch.tensor(outputs).double().requires_grad_()
    losses, *expected = loss(leaf, torch.tensor(action).double(), torch.tensor(rollout).double())
    losses.mean().backward()
    np.testing.assert_allclose(gradient, leaf.grad, rtol=1e-4, atol=1e-8)
    np.testing.assert_allclose(measures, torch.cat(expected, 1).detach().mean(0), rtol=1e-4)
    assert 0.3 < measures[-1] < 0.9


def test_actions_are_drawn_from_the_policy():
    line = "agent=ppo env=gym/CartPole-v1 num_envs=1 rollout_steps=2000"
    ppo = learner(line, pool=ScriptedPool([(0, "")]))
    rollout, _ = with_outputs(ppo, lambda obs: torch.tensor([[0.2, 0.8, 1.0]]).log() + 3)._roll_out()
    assert np.mean(ppo.pool.taken) == pytest.approx(0.8, abs=0.03)
    np.testing.assert_allclose(np.exp(rollout[:, 1]), np.where(ppo.pool.taken, 0.8, 0.2), rtol=1e-5)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("reset", ["none", "rel", "mr"])
def test_reset_comes_once_a_rollout_and_leaves_the_annealing_alone(reset, env):
    ppo = learner(f"agent=ppo env=gym/{env} steps=1024 lr=0.004 epochs=2 minibatches=2", adam_reset=reset)
    seen, step_sizes = [], []

    def note():
        state = adams_state(ppo)  # after one gradient alone, m² = 10 v
        seen.append(
            (int(state["step"]), torch.allclose(state["exp_avg"] ** 2, 10 * state["exp_avg_sq"], 1e-3, 0))
        )

    after_each_update(ppo, note)
    for step in (256, 512, 768, 1024):
        ppo.advance(step)
        step_sizes.append(ppo.telemetry()["step_size"])
    t, fresh = zip(*seen, strict=True)
    assert list(t) == (list(range(1, 17)) if reset == "none" else [1, 2, 3, 4] * 4)
    assert np.flatnonzero(fresh).tolist() == ([0, 4, 8, 12] if reset == "mr" else [0])
    assert step_sizes == pytest.approx([0.004, 0.003, 0.002, 0.001])


def test_telemetry_has_the_unclipped_gradient_and_the_applied_update_by_position_and_by_layer():
    ppo = learner(
        "agent=ppo env=minatar/breakout rollout_steps=8 epochs=1 minibatches=3 num_envs=3 max_grad_norm=0.01"
    )
    gradients, path = [], [weights(ppo.network)]

    def note():
        gradients.append(torch.cat([p.grad.flatten() for p in ppo.network.parameters()]))
        path.append(weights(ppo.network))

    after_each_update(ppo, note)
    ppo.advance(4 * 24)
    raw, moves = torch.stack(gradients), torch.stack(path).diff(dim=0)
    measures = np.c_[raw.norm(dim=1), moves.norm(dim=1), moves.abs().amax(1)]
    expected = np.c_[range(3), [4] * 3, measures.reshape(4, 3, 3).mean(0)]
    np.testing.assert_allclose(ppo.profile(), expected, rtol=1e-3)
    window = ppo.telemetry()
    assert (
        window["grad_norm"] == pytest.approx(measures[:, 0].mean(), rel=1e-3) and window["grad_norm"] > 0.05
    )
    assert window["max_update"] == pytest.approx(measures[:, 2].max(), rel=1e-3)
    assert window["weight_norm"] == pytest.approx(float(path[-1].norm()), rel=1e-4)
    layers = {"conv1": 37 * 16, "dense1": 1025 * 128, "actor.dense2": 129 * 3, "critic.dense2": 129}
    for norm, rows in (("grad_norm", raw), ("update_norm", moves)):
        for layer, part in zip(layers, rows.split(list(layers.values()), dim=1), strict=True):
            assert window[f"{norm}/{layer}"] == pytest.approx(float(part.norm(dim=1).mean()), rel=1e-3)
    empty = ppo.telemetry()
    assert ppo.profile() == [] and np.isnan(empty["grad_norm"]) and list(empty) == list(window)
