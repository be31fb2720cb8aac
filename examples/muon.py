"""A matrix method, as a torch optimiser for a streaming agent or for PPO and DQN. From this folder:

streamrl train agent=stream_dqn env=gym/CartPole-v1 optimizer=muon.py:Muon lr=3e-4 steps=2e4 --out runs/muon
"""

import torch


class Muon(torch.optim.Optimizer):
    """Steps each weight matrix along its momentum, made nearly orthogonal (Jordan et al. 2024)."""

    def __init__(self, params, lr, momentum=0.95, iterations=5):
        super().__init__(params, {"lr": lr, "momentum": momentum, "iterations": iterations})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                average = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - group["momentum"])
                matrix = average.reshape(len(weight), -1)  # a bias is one column, and is only normalised
                weight.sub_(orthogonalised(matrix, group["iterations"]).view_as(weight), alpha=group["lr"])


def orthogonalised(matrix, iterations):
    """Newton and Schulz's iteration, which takes each singular value towards 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T, iterations).T.contiguous()
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(iterations):
        x = 1.5 * x - 0.5 * (x @ x.T) @ x
    return x
