"""Adaptive Q(λ), of Gogianu et al., "Revisiting Adam for Streaming Reinforcement Learning"."""

from typing import Literal

import numpy as np

from streamrl.engine.rule import Rule, Weights
from streamrl.settings.fields import setting


class AdaptiveQ(Rule):
    """z ← γλz + g,  v ← γλv + (1 - γλ)g²,  w ← w + η clip(δ, -1, 1) z / (√v + ε)  (Algorithm 1)"""

    lr: float = setting(4.6e-4, "Step size η", above=0, minatar=2.2e-3)
    lam: float = setting(0.8, "Decay λ of the trace", low=0, high=1)
    eps: float = setting(0.1, "The optimiser's ε", low=1e-30)
    trace_reset: Literal["watkins", "episode", "watkins_and_variance"] = setting(
        "watkins", "As for the other traces; `watkins_and_variance` clears the variance along with the trace"
    )

    def update(self, w: Weights, g: Weights, z: Weights, v: Weights) -> tuple[Weights, Weights, Weights]:
        decay = self.gamma * self.lam
        z = decay * z + g
        v = decay * v + (1 - decay) * g**2
        rho = z / (np.sqrt(v) + self.eps)
        return self.lr * np.clip(self.delta, -1.0, 1.0) * rho, z, v

    def cleared(self) -> tuple[str, ...]:
        return ("z", "v") if self.trace_reset == "watkins_and_variance" else self.traces
