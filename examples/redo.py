"""A whole agent in plain PyTorch: streaming DQN that recycles its dormant units. From this folder:

streamrl train agent=redo.py:ReDo env=gym/CartPole-v1 steps=2e4 --out runs/redo
"""

import math
import random

import torch
from torch import nn

import streamrl


class ReDo(streamrl.Agent):
    """A unit that hardly fires gets new inputs, and loses its outputs (Sokar et al. 2023)."""

    lr: float = streamrl.setting(3e-4, "Adam's step size", above=0)
    hidden: int = streamrl.setting(128, "Hidden units", low=1)
    recycle_every: int = streamrl.setting(1000, "Steps between searches for dormant units", low=1)
    threshold: float = streamrl.setting(0.1, "A dormant unit's activity, as a share of the mean", low=0)

    def __init__(self, observation_shape, actions):
        self.first = nn.Linear(math.prod(observation_shape), self.hidden)
        self.last = nn.Linear(self.hidden, actions.size)
        self.q = nn.Sequential(nn.Flatten(), self.first, nn.ReLU(), self.last)
        self.optimizer = torch.optim.Adam(self.q.parameters(), self.lr)
        self.activity = torch.zeros(self.hidden)
        self.updates = self.recycled = 0

    @torch.no_grad()
    def act(self, obs):
        explore_rate = max(0.01, 1 - self.updates / (0.2 * self.steps)) if self.training else 0.01
        if random.random() < explore_rate:
            return random.randrange(self.last.out_features)
        return self.q(torch.from_numpy(obs)[None]).argmax()

    def learn(self, obs, action, reward, next_obs, terminated, truncated):
        with torch.no_grad():
            target = reward + self.gamma * (not terminated) * self.q(torch.from_numpy(next_obs)[None]).max()
        features = self.first(torch.from_numpy(obs).flatten()).relu()
        value = self.last(features)[action]
        self.optimizer.zero_grad()
        nn.functional.smooth_l1_loss(value, target).backward()
        self.optimizer.step()

        self.activity += features.detach()
        self.updates += 1
        if self.updates % self.recycle_every == 0:
            self.recycle(self.activity <= self.threshold * self.activity.mean())
        return target - value.detach()

    @torch.no_grad()
    def recycle(self, dormant):
        fresh = nn.Linear(self.first.in_features, self.hidden)
        self.first.weight[dormant], self.first.bias[dormant] = fresh.weight[dormant], fresh.bias[dormant]
        self.last.weight[:, dormant] = 0
        for moment in ("exp_avg", "exp_avg_sq"):
            self.optimizer.state[self.first.weight][moment][dormant] = 0
            self.optimizer.state[self.first.bias][moment][dormant] = 0
            self.optimizer.state[self.last.weight][moment][:, dormant] = 0
        self.recycled += int(dormant.sum())
        self.activity.zero_()

    def telemetry(self):
        return {"recycled": self.recycled}
