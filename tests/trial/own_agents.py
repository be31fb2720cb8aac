"""Agents, rules and networks as users write them, for `test_own_agents.py`."""

import enum

import numpy as np
import torch
from torch import nn

import streamrl
from streamrl.agents.stream_q import StreamQ

CALLS = 0


class Reward(enum.Enum):
    DOUBLE = 2


class Plain(streamrl.Agent):
    lr: float = 0.01

    def __init__(self, shape, actions):
        self.net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
        self.scale = torch.ones(2, requires_grad=True)
        self.optimizers = [torch.optim.Adam([*self.net.parameters(), self.scale], self.lr)]
        self.count = 0

    def act(self, obs):
        self.values = self.scale * self.net(torch.from_numpy(obs))
        return np.random.randint(2)

    def learn(self, obs, action, reward, next_obs, terminated, truncated):
        (self.values[action] - self.target(reward)).square().backward()
        self.count += 1
        if self.count % 7 == 0:
            self.optimizers[0].step()
            self.optimizers[0].zero_grad()

    def begin_episode(self):
        pass

    def target(self, reward):
        return reward


class Scheduled(Plain):
    def target(self, reward):
        return reward * self.count / self.steps


class Hooked(Plain):
    def __init__(self, shape, actions):
        super().__init__(shape, actions)
        self.activity = []
        self.net[1].register_forward_hook(lambda _, __, out: self.activity.append(out.sum().item()))

    def target(self, reward):
        return np.mean(self.activity)


class Reinforce(Plain):
    def __init__(self, shape, actions):
        super().__init__(shape, actions)
        self.terms = []

    def learn(self, obs, action, reward, next_obs, terminated, truncated):
        self.terms.append(self.values.log_softmax(0)[action])
        if terminated or truncated:
            (-sum(self.terms)).backward()
            self.optimizers[0].step()
            self.terms = []


class OwnDiscount(Plain):
    def __init__(self, shape, actions):
        super().__init__(shape, actions)
        self.gamma = 0.99


class OwnCounter(Plain):
    def __init__(self, shape, actions):
        super().__init__(shape, actions)
        self.steps = 0

    def target(self, reward):
        self.steps += 1
        return Reward.DOUBLE.value / self.steps


class OwnPeriod(Plain):
    log_every: int = 10


class Nested(streamrl.Agent):
    def __init__(self, shape, actions):
        self.inner = streamrl.make_agent("stream_dqn", shape, actions.size, hidden=8)

    def act(self, obs):
        return self.inner.act(obs)

    def learn(self, *transition):
        return self.inner.learn(*transition)


class Constant(streamrl.Rule):
    def update(self, w, g, z):
        return 1e-3 * self.delta * (z + g), 0.5 * (z + g)


class Annealed(Constant):
    def update(self, w, g, z):
        change, z = super().update(w, g, z)
        return (1 - self.t / self.steps) * change, z


class Unbounded(StreamQ):
    def update(self, w, g, z):
        return self.lr * self.delta * g, z


class Warming(nn.Linear):
    def forward(self, x):
        global CALLS
        CALLS += 1
        return super().forward(x) * CALLS / (CALLS + 50)


def warming(shape, outputs):
    return Warming(4, outputs)


class Features(nn.Module):
    def __init__(self, outputs, rate):
        super().__init__()
        self.projection, self.drop, self.head = torch.randn(4, 8), nn.Dropout(rate), nn.Linear(8, outputs)

    def forward(self, x):
        return self.head(self.drop(x @ self.projection))


def little_dropout(shape, outputs):
    return Features(outputs, 0.1)


def much_dropout(shape, outputs):
    return Features(outputs, 0.5)
