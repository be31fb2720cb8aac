"""Intentional Q(λ), of "Intentional Updates for Streaming Reinforcement Learning" (arXiv 2604.19033)."""

import numpy as np

from streamrl.engine.rule import Rule, Weights, scalar
from streamrl.settings.fields import setting


class IntentionalQ(Rule):
    """The step size is the one that should change the prediction by a share η of the TD error."""

    lr: float = setting(0.25, "Share η of the TD error that an update aims to remove", above=0)
    lam: float = setting(0.8, "Decay λ of the trace", low=0, below=1)
    beta2: float = setting(0.999, "Decay of each weight's second moment", low=0, below=1)
    eps: float = setting(1e-8, "Added to the root of the second moment", low=1e-30)
    delta_decay: float = setting(0.9998, "Decay b of the TD error's running sizes", low=0, below=1)
    delta_clip: float = setting(20.0, "δ is clipped at this many times its root mean square", above=0)

    sigma: float = scalar(0.0)  # the running mean of Σ g²/n
    c: float = scalar(1.0)  # of δ²

    def update(self, w: Weights, g: Weights, z: Weights, v: Weights) -> tuple[Weights, Weights, Weights]:
        rho, t = self.gamma * self.lam, self.t
        z = rho * z + g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        over_n = 1 / (np.sqrt(v / (1 - self.beta2**t)) + self.eps)
        self.sigma += (1 - rho) * (np.sum(g**2 * over_n) - self.sigma)
        alpha = self.lr / max(np.sqrt(self.sigma / (1 - rho**t) * np.sum(z**2 * over_n)), 1e-8)
        self.log(alpha=alpha)
        return alpha * self.error() * z * over_n, z, v

    def error(self) -> float:
        """δ, clipped."""
        b = self.delta_decay
        self.c = b * self.c + (1 - b) * self.delta**2
        bound = self.delta_clip * np.sqrt(self.c / (1 - b**self.t))
        return np.clip(self.delta, -bound, bound)
