"""The benchmark's baseline: Stream Q as one would write it in eager PyTorch."""

import random

import numpy as np
import torch

from streamrl.agents.networks import make_network
from streamrl.agents.objective import NetworkSettings
from streamrl.agents.stream_q import StreamQ
from streamrl.engine.model import Shape


class EagerStreamQ:
    def __init__(self, settings: NetworkSettings, family: str, shape: Shape, num_actions: int) -> None:
        self._settings, self._num_actions = StreamQ(), num_actions
        self._network = make_network(settings, family, shape, num_actions, num_actions, settings.seed)
        self._weights = list(self._network.parameters())
        self._traces = [torch.zeros_like(w) for w in self._weights]

    @torch.no_grad()
    def act(self, obs: np.ndarray) -> int:
        greedy = int(self._network(torch.from_numpy(obs)[None])[0].argmax())
        return random.randrange(self._num_actions) if random.random() < 0.5 else greedy

    def learn(
        self,
        obs: np.ndarray,
        action: int,
        reward: float,
        next_obs: np.ndarray,
        terminated: bool,
        truncated: bool,
    ) -> None:
        s, q = self._settings, self._network(torch.from_numpy(obs)[None])[0]
        gradients = torch.autograd.grad(q[action], self._weights)
        with torch.no_grad():
            future = 0.0 if terminated else self._network(torch.from_numpy(next_obs)[None]).max().item()
            delta = reward + s.gamma * future - q[action].item()
            for z, g in zip(self._traces, gradients, strict=True):
                z.mul_(s.gamma * s.lam).add_(g)
            size = sum(z.abs().sum().item() for z in self._traces)
            step_size = min(s.lr, 1 / (s.kappa * max(abs(delta), 1) * size))
            cut = terminated or truncated or action != q.argmax()
            for w, z in zip(self._weights, self._traces, strict=True):
                w.add_(z, alpha=step_size * delta)
                if cut:
                    z.zero_()
