"""Your own streaming update rule, at the speed of a built-in one. From this folder:

streamrl train agent=own_rule.py:CautiousQ env=minatar/breakout steps=1e5 decay=1e-3 --out runs/cautious
streamrl sweep own_rule.yaml --out runs/cautious
"""

import numpy as np

import streamrl


class CautiousQ(streamrl.Rule):
    """AQ(λ) with weight decay, moving only the weights whose trace agrees with their latest gradient."""

    objective = "td"

    lr: float = streamrl.setting(4.6e-4, "Step size η", above=0)
    lam: float = streamrl.setting(0.8, "Decay λ of the trace", low=0, high=1)
    eps: float = streamrl.setting(0.1, "Added to the denominator", above=0)
    decay: float = streamrl.setting(0.0, "Weight decay", low=0)

    def update(self, w, g, z, v):
        fade = self.gamma * self.lam
        z = fade * z + g
        v = fade * v + (1 - fade) * g**2
        direction = np.where(z * g > 0, z / (np.sqrt(v) + self.eps), 0.0)
        return self.lr * (np.clip(self.delta, -1, 1) * direction - self.decay * w), z, v
