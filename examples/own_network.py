"""Your own networks. Each takes a batch of observations, and gives `outputs` numbers for each. From here:

streamrl train agent=stream_q env=minatar/breakout network=own_network.py:deeper steps=1e5 --out runs/deep
streamrl train agent=stream_q env=minatar/breakout network=own_network.py:Gated steps=1e4 --out runs/gated
"""

import math

from torch import nn


def deeper(observation_shape, outputs):
    """A plain stack of layers runs on the fused kernels."""
    return nn.Sequential(
        nn.Conv2d(observation_shape[0], 16, 3),
        nn.LayerNorm([16, 8, 8], elementwise_affine=False),
        nn.LeakyReLU(),
        nn.Conv2d(16, 16, 3),
        nn.LayerNorm([16, 6, 6], elementwise_affine=False),
        nn.LeakyReLU(),
        nn.Flatten(),
        nn.Linear(16 * 6 * 6, outputs),
    )


class Gated(nn.Module):
    """Anything else gets its gradient from autograd."""

    def __init__(self, observation_shape, outputs):
        super().__init__()
        self.body = nn.Linear(math.prod(observation_shape), 128)
        self.norm = nn.LayerNorm(64)
        self.head = nn.Linear(64, outputs)

    def forward(self, obs):
        value, gate = self.body(obs.flatten(1)).chunk(2, dim=1)
        return self.head(self.norm(value * gate.sigmoid()))
