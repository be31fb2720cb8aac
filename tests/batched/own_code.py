"""Optimisers and networks that hold their state in many ways. Tests load this file as a user's."""

import itertools
import os
from abc import ABC

import numpy as np
import torch
from prodigyopt import Prodigy  # noqa: F401
from schedulefree import AdamWScheduleFree, ScheduleFreeWrapper  # noqa: F401
from torch import nn
from torch.nn.utils import prune
from torch.optim import LBFGS, Adafactor, Adam, AdamW, Optimizer, Rprop  # noqa: F401

calls = 0


class Base(Optimizer):
    """Gradient descent, at a step size that `factor` scales."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
        self.weights = list(params)
        self.begin()

    def begin(self):
        pass

    @torch.no_grad()
    def step(self):
        size = self.param_groups[0]["lr"] * self.factor()
        for weight in self.weights:
            weight -= size * self.direction(weight)

    def factor(self):
        return 1.0

    def direction(self, weight):
        return weight.grad


class Delegates(Optimizer):
    def __init__(self, params, lr):
        self.wrapped = Adam(params, lr)
        super().__init__(self.wrapped.param_groups, self.wrapped.defaults)

    def step(self):
        self.wrapped.step()

    def state_dict(self):
        return self.wrapped.state_dict()

    def load_state_dict(self, state):
        self.wrapped.load_state_dict(state)


class Aliases(Optimizer):
    def __init__(self, params, lr):
        self.wrapped = Adam(params, lr)
        super().__init__(self.wrapped.param_groups, self.wrapped.defaults)
        self.state, self.param_groups = self.wrapped.state, self.wrapped.param_groups

    def step(self):
        self.wrapped.step()


class Splits(Base):
    def begin(self):
        self.parts = [Adam([weight], self.defaults["lr"]) for weight in self.weights]

    def step(self):
        for part in self.parts:
            part.step()


class Tally:
    total = 0.0


class HasHelper(Base):
    def begin(self):
        self.tally, self.rng, self.count = Tally(), np.random.default_rng(3), itertools.count(1)

    def factor(self):
        self.tally.total += self.rng.random()
        return self.tally.total / next(self.count)


class InFloat64(Base):
    def direction(self, weight):
        total = self.state[weight].setdefault("total", torch.zeros_like(weight, dtype=torch.float64))
        return total.add_(weight.grad.double() / 3).float()


class InViews(Base):
    def begin(self):
        sizes = [weight.numel() for weight in self.weights]
        self.flat, self.memory = torch.zeros(sum(sizes)), [weight.data.view(-1) for weight in self.weights]
        self.by_weight = dict(zip(self.weights, self.flat.split(sizes), strict=True))

    def step(self):
        self.flat *= 0.5
        for weight, memory in zip(self.weights, self.memory, strict=True):
            memory -= self.param_groups[0]["lr"] * self.by_weight[weight].add_(weight.grad.view(-1))


class InClosures(Base):
    def begin(self):
        t = 0

        def tick():
            nonlocal t
            t += 1

        self.tick, self.factor = tick, lambda: self.tick() or 1 / t


class OnWeights(Base):
    def direction(self, weight):
        weight.momentum = getattr(weight, "momentum", 0) / 2 + weight.grad
        return weight.momentum


class InGlobals(Base, ABC):
    steps: int = 0

    def factor(self):
        global calls
        calls, InGlobals.steps = calls + 1, InGlobals.steps + 2
        return 1 / calls + 1 / InGlobals.steps


class Scheduled(Base):
    def begin(self):
        self.wrapped = Adam(self.weights, self.defaults["lr"])
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.wrapped, 0.99)

    def step(self):
        self.wrapped.step()
        self.schedule.step()


def wrapped_schedule_free(params, lr):
    return ScheduleFreeWrapper(torch.optim.SGD(params, lr))


class HasGenerator(Base):
    def begin(self):
        self.sizes = (1 / t for t in itertools.count(1))


class Unseeded(Base):
    def factor(self):
        return int.from_bytes(os.urandom(4)) / 2**32


class IgnoresGroups(Base):
    def step(self):
        for weight in self.weights:
            weight.data -= self.defaults["lr"] * weight.grad


def adam(params, lr, eps=1e-3, weight_decay=0, gamma=0.5, Rank=None):
    made = Adam(params, lr, eps=eps, weight_decay=weight_decay)
    made.given = gamma, Rank
    return made


def needs_more(params, lr, rho): ...
def no_step_size(params): ...
def nothing(params, lr): ...


class Stateful(nn.Module):
    """Counts its calls, keeps a mean outside its `state_dict`, and draws from torch and NumPy."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.calls, self.mean = 0, torch.zeros(8)
        self.first, self.norm = nn.Linear(int(np.prod(shape)), 8), nn.BatchNorm1d(8)
        self.last = prune.random_unstructured(nn.Linear(8, outputs), "weight", 0.2)
        mask = torch.tensor(np.random.rand(*self.first.weight.shape) < 0.5)
        self.first.weight.data *= mask
        self.first.weight.register_hook(lambda gradient: gradient * mask)

    def forward(self, obs):
        self.calls += 1
        x = self.norm(self.first(obs.flatten(1)))
        self.mean = 0.9 * self.mean + 0.1 * x.detach().mean(0)
        noise = np.random.rand() / self.calls
        return self.last(nn.functional.dropout(torch.relu(x - self.mean + noise), 0.2, self.training))


def wrong_inputs(shape, outputs):
    return nn.Linear(7, outputs)


def weightless(shape, outputs):
    return nn.AdaptiveAvgPool1d(outputs)


def too_wide(shape, outputs):
    return nn.Linear(4, 99)
