"""Your own torch optimiser, and your own network, under PPO or DQN. From this folder:

    streamrl train agent=ppo env=gym/CartPole-v1 optimizer=own_optimizer.py:Lion lr=5e-4 --out runs/lion
    streamrl train agent=dqn env=gym/CartPole-v1 network=own_optimizer.py:normed_mlp --out runs/normed

The optimiser's keyword arguments become settings, so `forget=true` or `grid.decay=[0.9,0.99]` work too.
"""

import math

import torch
from torch import nn


class Lion(torch.optim.Optimizer):
    """Steps by the sign of the momentum (Chen et al. 2023)."""

    def __init__(self, params, lr, blend=0.9, decay=0.99, forget=False):
        super().__init__(params, {"lr": lr, "blend": blend, "decay": decay})
        self.forget = forget

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                # Checkpoints keep this, and any other state.
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                weight.sub_(weight.grad.lerp(momentum, group["blend"]).sign(), alpha=group["lr"])
                momentum.lerp_(weight.grad, 1 - group["decay"])

    def objective_changed(self):
        """Optional. It is called after each rollout of PPO, and every `target_every` steps of DQN."""
        if self.forget:
            self.state.clear()


def normed_mlp(observation_shape, outputs):
    """DQN asks for an output for each action. PPO asks for its policy's, and last the value."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(observation_shape), 128),
        nn.LayerNorm(128),
        nn.ReLU(),
        nn.Linear(128, outputs),
    )
