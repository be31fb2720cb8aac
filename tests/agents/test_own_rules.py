import copy
import math
import pickle
import random
import subprocess
import sys
from math import sqrt
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

import numpy as np
import pytest
import torch
from scipy import stats

import streamrl
from streamrl.agents.adaptive_q import AdaptiveQ
from tests.agents.float64 import flat, transitions

lab = SimpleNamespace(constants=None)
OBS = np.linspace(-1, 1, 5, dtype=np.float32)


def one_update(rule, **settings):
    agent = streamrl.make_agent(rule, (5,), 2, hidden=19, **settings)
    before = flat(agent.network)
    delta = agent.learn(OBS, 1, 0.5, -OBS, False)
    return before, flat(agent.network) - before, delta, agent.telemetry()


def test_a_rule_sees_its_weights_settings_time_and_error_and_nothing_past_a_rows_end():
    class Probe(streamrl.Rule):
        shift: float = 0.25
        double: bool = False

        def measure(self, w, g):
            return 1.0

        def update(self, w, g):
            change = self.shift * self.t * self.delta + 100 / self.total - 0.5 * w
            if self.double:
                change = 2 * change
            return change

    before, change, delta, telemetry = one_update(Probe, shift=0.125, double=True)
    np.testing.assert_allclose(change, 2 * (0.125 * delta + 100 / len(before) - 0.5 * before), atol=1e-6)
    assert telemetry["update_norm"] == pytest.approx(np.linalg.norm(change), rel=1e-5)


def clip(x):
    return np.clip(x, -1e-3, 1e-3)


class Clipped(streamrl.Rule):
    traces = ("e",)

    def update(self, w, g, e):
        return clip(e + g), e + g


def test_a_rule_may_call_helpers_name_its_trace_and_be_pickled():
    agent = streamrl.make_agent(Clipped, (5,), 2)
    for terminated in (True, False):
        agent.learn(OBS, agent.q_values(OBS).argmax(), 0.0, OBS, terminated)
        telemetry = agent.telemetry()
        assert telemetry["max_update"] == pytest.approx(1e-3)
        assert telemetry["trace_norm"] == pytest.approx(telemetry["grad_norm"])
        agent = pickle.loads(pickle.dumps(agent))


class Branches(streamrl.Rule):
    def update(self, w, g):
        return 1.0 if g > 0 else 0.0


class Misspelled(streamrl.Rule):
    def update(self, w, g):
        return self.gama * g


class Forgetful(streamrl.Rule):
    def update(self, w, g, z):
        return z + g


class Unnamed(streamrl.Rule):
    def update(self, g, z):
        return g, z


class Remembers(streamrl.Rule):
    mean: float = 0.0

    def update(self, w, g):
        self.mean += self.delta
        return g


class Untyped(streamrl.Rule):
    gamma = 0.5

    def update(self, w, g):
        return g


class Perturbed(streamrl.Rule):
    def update(self, w, g):
        return g + 1e-4 * np.random.randn()


class Rare(streamrl.Rule):
    def update(self, w, g):
        return 0 * g if random.random() < 1e-9 else g


class Matrix(streamrl.Rule):
    def update(self, w, g):
        return np.linalg.pinv(g)


class Residual(streamrl.Rule):
    objective = "c51"

    def update(self, w, g):
        return self.next_g - g


class UnnamedTrace(streamrl.Rule):
    def update(self, w, g, e):
        return g, e


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Branches, r"(?s)test_own_rules.py, line \d+.*np.where"),
        (Misspelled, "unknown setting of Misspelled 'gama'. Did you mean 'gamma'"),
        (Forgetful, "must return: the change to w, z"),
        (Unnamed, "must take self, w, g"),
        (UnnamedTrace, "traces must name the state"),
        (Perturbed, r"self.randn\(w\)"),
        (Rare, "draws random numbers"),
        (Matrix, "(?s)np.pinv.*optimizer=FILE.py:name"),
        (Residual, "can't use self.next_g"),
        (Remembers, "can't assign to self.mean"),
        (Untyped, "`gamma: float = ...`"),
    ],
)
def test_a_faulty_rule_is_refused_with_its_cause(rule, message):
    with pytest.raises(streamrl.BadInput, match=message):
        one_update(rule)


def test_a_kernel_follows_every_constant_and_helper(monkeypatch):
    class Constant(streamrl.Rule):
        def update(self, w, g):
            return lab.constants.scaled(lab.constants.SCALE)

    for scale, helper, expected in ((1.0, abs, 1), (3.0, abs, 3), (3.0, np.square, 9), (0.0, abs, 0)):
        monkeypatch.setattr(lab, "constants", SimpleNamespace(SCALE=scale, scaled=helper))
        assert one_update(Constant)[3]["max_update"] == expected


def layer_by_layer(agent, rule, steps):
    """Runs `rule` on NumPy arrays, beside the agent, on gradients from float64 autograd."""
    for obs, action, reward, next_obs, *_ in transitions(agent, (5,), 2, steps):
        network = copy.deepcopy(agent.network).double()
        network(torch.tensor(obs).double())[action].backward()
        g = torch.cat([w.grad.flatten() for w in network.parameters()]).numpy()
        before = flat(agent.network)
        rule.delta = agent.learn(obs, action, reward, next_obs, False)
        yield before, g, flat(agent.network) - before
        rule.t += 1


class Everything(AdaptiveQ):
    """Sums of sums, maxima, scalar state, branches, text, helpers, `math` and `super()`."""

    lr: float = 1e-3
    shape: Literal["plain", "signed"] = "plain"
    mean: float = streamrl.scalar(0.5)

    def update(self, w, g, z, v):
        change, z, v = super().update(w, g, z, v)
        centred = change - np.mean(change)
        change = centred / (1 + np.linalg.norm(centred) + abs(z).max() - np.min(w)) + 1e-5 * g.std()
        self.mean += 0.1 * (abs(self.delta) - self.mean)
        if self.delta > self.mean and int(self.t) % 2:
            change *= math.sqrt(float(self.t)) * max(sqrt(self.mean), 0.8, self.lam)
            self.log(boost=self.mean)
        if self.shape == "signed":
            change = 1e-4 * self.squashed(g) + change
        return change, z, v

    def squashed(self, g):
        return (
            np.log1p(abs(g) ** 1.5) * np.tanh(g) + np.expm1(-(g**4)) + np.where(~(g > 0) | (g > 1), g**3, 0)
        )


@pytest.mark.parametrize("shape", ["plain", "signed"])
def test_the_kernel_does_what_the_rule_does_on_numpy_arrays(shape):
    agent = streamrl.make_agent(Everything, (5,), 2, hidden=19, shape=shape, trace_reset="episode")
    rule, state, boosts = Everything(shape=shape), (0, 0), []
    assert agent.fused
    for w, g, change in layer_by_layer(agent, rule, 12):
        expected, *state = rule.update(w, g, *state)
        np.testing.assert_allclose(change, expected, rtol=1e-3, atol=1e-7)
        boosts += vars(rule).pop("_logs", {}).values()
    assert agent.telemetry()["boost"] == pytest.approx(np.mean(boosts))


class ByLayer(streamrl.Rule):
    size: float = streamrl.scalar()

    def update(self, w, g):
        self.size = 0.5 * self.size + self.layer_sum(g**2)
        return 1e-3 * (g / np.sqrt(self.size) + self.layer_max(w) * self.layer_mean(abs(g)) / np.sum(abs(g)))


def test_sums_and_state_by_layer():
    agent = streamrl.make_agent(ByLayer, (5,), 2, hidden=19)
    sizes = [0, 0, 0]
    for w, g, change in layer_by_layer(agent, ByLayer(), 4):
        for k, layer in enumerate(np.split(np.arange(len(w)), [6 * 19, 26 * 19])):
            sizes[k] = 0.5 * sizes[k] + np.sum(g[layer] ** 2)
            expected = g[layer] / np.sqrt(sizes[k]) + w[layer].max() * abs(g[layer]).mean() / abs(g).sum()
            np.testing.assert_allclose(change[layer], 1e-3 * expected, rtol=1e-3, atol=1e-7)


class Noise(streamrl.Rule):
    kind: str = "normal"

    def update(self, w, g):
        draws = (self.randn(w) - self.randn(w)) / 2**0.5 if self.kind == "normal" else self.rand(w)
        return draws - w


@pytest.mark.parametrize(("kind", "distribution"), [("normal", "norm"), ("uniform", "uniform")])
def test_noise_is_seeded_and_new_for_each_weight_call_and_update(kind, distribution):
    def draws(seed):
        agent = streamrl.make_agent(Noise, (5,), 2, kind=kind, seed=seed)
        return [(agent.learn(OBS, 0, 0.0, OBS, False), flat(agent.network))[1] for _ in range(2)]

    (first, second), again, other = draws(0), draws(0), draws(1)
    np.testing.assert_array_equal(second, again[1])
    assert stats.kstest(first, distribution).pvalue > 1e-3
    for neighbour in (second, other[0], np.roll(first, 1), np.roll(first, 32)):
        assert abs(np.corrcoef(first, neighbour)[0, 1]) < 4 / len(first) ** 0.5


def test_a_rule_serves_an_actor_critic_and_the_actor_can_have_its_own_settings():
    class Cautious(AdaptiveQ):
        objective = "actor_critic"
        actor_lr: float = 1e-2

    agent = streamrl.make_agent(Cautious, (5,), action_shape=(2,), lr=1e-3, eps=1e-9)
    agent.learn(OBS, [0.3, -0.1], 5.0, -OBS, False)
    found = agent.telemetry()
    largest = 1 / (1 - 0.99 * 0.8) ** 0.5
    assert (found["max_update"], found["actor_max_update"]) == pytest.approx((1e-3 * largest, 1e-2 * largest))


@pytest.mark.slow
def test_mypy_catches_a_misspelt_name_or_setting(tmp_path):
    (tmp_path / "typos.py").write_text(
        "import streamrl\n"
        "class Mine(streamrl.Rule):\n"
        "    lr: float = streamrl.setting(0.1, 'Step size')\n"
        "    def update(self, w: streamrl.Weights, g: streamrl.Weights) -> streamrl.Weights:\n"
        "        return self.lrr * self.lr * self.delta * self.gamma * g\n"
        "streamrl.make_agnet('stream_q', (4,), 2)\n"
        "streamrl.make_agent(Mine, (4,), 2).learn([0], 0, 1.0, [0], False, truncatd=False)\n"
    )
    options = [
        "--follow-imports=silent",
        "--no-site-packages",
        "--ignore-missing-imports",
        f"--cache-dir={tmp_path}",
    ]
    command = [sys.executable, "-m", "mypy", *options, tmp_path / "typos.py"]
    found = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    errors = [line for line in found.splitlines() if "error:" in line]
    assert [word in line for word, line in zip(("lrr", "make_agnet", "truncatd"), errors, strict=True)] == [
        True
    ] * 3
