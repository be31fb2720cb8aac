"""Against runs recorded from each method's authors' code, and against float64 autograd."""

import copy

import numpy as np
import pytest
import torch
from torch import distributions, nn

import streamrl
from tests.agents.float64 import flat

RECORDINGS = [
    ("stream_q", "minatar_breakout"),
    ("stream_q", "atari_breakout"),
    ("stream_sarsa", "minatar_breakout"),
    ("intentional_q", "minatar_breakout"),
    ("qrc", "minatar_breakout"),
    ("stream_ac", "minatar_breakout"),
    ("stream_ac", "hopper"),
    ("intentional_ac", "hopper"),
]


class Opaque(nn.Sequential):
    """The same layers, which the kernels no longer recognise."""


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("name", "task"), RECORDINGS)
def test_it_reproduces_its_authors_run(reference, name, task, fused):
    run = dict(np.load(reference / f"{name}_{task}.npz"))
    run |= {
        f"q_{'outputs' if key == 'q' else key}": run[key] for key in run if key.startswith(("param", "q"))
    }
    shape = run["obs"].shape[1:]
    actions = (
        {"action_shape": (3,)} if task == "hopper" else {"num_actions": 4 if "atari_" in task[:6] else 3}
    )
    agent = streamrl.make_agent(name, shape, **actions)
    if not fused:
        defaults = iter(agent.networks.values())
        agent = streamrl.make_agent(name, shape, **actions, network=lambda *_: Opaque(*next(defaults)))
    assert agent.fused == fused
    with torch.no_grad():
        for role, network in agent.networks.items():
            for k, parameter in enumerate(network.parameters()):
                parameter.copy_(torch.from_numpy(run[f"{role}_param_{k}"]))
    worst = 0
    for t, obs in enumerate(run["obs"]):
        for role, network in agent.networks.items():
            expected = run[f"{role}_outputs"]
            error = np.abs(network(torch.from_numpy(obs)).detach().numpy() - expected[t]).max()
            worst = max(worst, error / np.abs(expected).max())
        following = {"next_action": run["next_action"][t]} if "next_action" in run else {}
        agent.learn(
            *(run[key][t] for key in ("obs", "action", "reward", "next_obs", "terminated")), **following
        )
    print(f"relative error {worst:.1e}")
    assert worst <= 3e-5


class Plain(streamrl.Rule):
    objective = "actor_critic"

    def update(self, w, g):
        return 1e-2 * g


def policy(outputs, continuous):
    if not continuous:
        return distributions.Categorical(logits=outputs)
    mean, spread = outputs.chunk(2)
    return distributions.Independent(distributions.Normal(mean, nn.functional.softplus(spread)), 1)


@pytest.mark.parametrize("reward", [3.0, -3.0])
@pytest.mark.parametrize("continuous", [True, False])
def test_the_actors_gradient_and_its_draws_are_those_of_torchs_distributions(continuous, reward):
    actions = {"action_shape": (3,)} if continuous else {"num_actions": 3}
    agent = streamrl.make_agent(Plain, (5,), **actions, hidden=19, sparsity=0, entropy_weight=0.3)
    obs = np.linspace(-1, 2, 5, dtype=np.float32)
    actor = copy.deepcopy(agent.networks["actor"]).double()
    pi = policy(actor(torch.tensor(obs).double()), continuous)

    draws = np.array([agent.act(obs) for _ in range(3000)])
    if continuous:
        np.testing.assert_allclose(
            [draws.mean(0), draws.std(0)], [pi.mean.detach(), pi.stddev.detach()], atol=0.06
        )
    else:
        np.testing.assert_allclose(np.bincount(draws) / len(draws), pi.probs.detach(), atol=0.03)

    (pi.log_prob(torch.tensor(draws[0])) + 0.3 * np.sign(reward) * pi.entropy()).backward()
    agent.learn(obs, draws[0], reward, -obs, False)
    expected = torch.cat([w.grad.flatten() for w in actor.parameters()])
    np.testing.assert_allclose(flat(agent.network) - flat(actor), 1e-2 * expected, atol=2e-7, rtol=1e-3)
    assert agent.telemetry()["entropy"] == pytest.approx(pi.entropy().item(), rel=1e-5)


class Residual(streamrl.Rule):
    def update(self, w, g):
        return 1e-2 * (self.next_g - g)


@pytest.mark.parametrize("shape", [(5,), (2, 30, 30)])
def test_next_g_is_the_gradient_of_the_target(shape):
    agent = streamrl.make_agent(Residual, shape, 3, hidden=19, activation="silu", gamma=0.7)
    for obs, next_obs in np.random.default_rng(0).normal(size=(3, 2, *shape)).astype(np.float32):
        q = copy.deepcopy(agent.network).double()
        (0.7 * q(torch.tensor(next_obs).double()).max() - q(torch.tensor(obs).double())[1]).backward()
        agent.learn(obs, 1, 0.0, next_obs, False)
        expected = torch.cat([w.grad.flatten() for w in q.parameters()])
        np.testing.assert_allclose(flat(agent.network) - flat(q), 1e-2 * expected, atol=3e-7, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "settings", "optimizer"),
    [
        ("q_lambda", {"lam": 0.6}, torch.optim.SGD),
        ("qrc", {"h_lr": 3e-4}, torch.optim.SGD),
        ("stream_c51", {"eps": 1e-3, "beta0": 0.8}, torch.optim.Adam),
    ],
)
def test_a_torch_optimiser_gets_the_direction_of_the_plain_rule(name, settings, optimizer):
    common = {"hidden": 19, "lr": 1e-3, **settings}
    ours, torchs = (
        streamrl.make_agent(name, (5,), 3, **common, **more) for more in ({}, {"optimizer": optimizer})
    )
    rng = np.random.default_rng(0)
    for t, (obs, next_obs) in enumerate(rng.normal(size=(12, 2, 5)).astype(np.float32)):
        action = ours.q_values(obs).argmax() if t % 4 else 0
        errors = [agent.learn(obs, action, t % 3, next_obs, t == 6) for agent in (ours, torchs)]
        assert errors[0] == pytest.approx(errors[1], abs=1e-5)
    for role, network in ours.networks.items():
        np.testing.assert_allclose(flat(torchs.networks[role]), flat(network), atol=1e-6)
