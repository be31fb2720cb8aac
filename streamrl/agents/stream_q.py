"""Stream Q(λ), of Elsayed et al. (2024), "Streaming Deep Reinforcement Learning Finally Works"."""

from streamrl.agents.q_learning import QLambda
from streamrl.engine.rule import Weights
from streamrl.settings.fields import setting


class StreamQ(QLambda):
    """ObGD: Q(λ) with the step size min(η, 1 / (κ max(|δ|, 1) ‖z‖₁))"""

    lr: float = setting(1.0, "Step size η", above=0)
    kappa: float = setting(2.0, "ObGD's scaling κ of the bound on the step size", above=0)

    def update(self, w: Weights, g: Weights, z: Weights) -> tuple[Weights, Weights]:
        z = self.gamma * self.lam * z + g
        norm = float(abs(z).sum())
        step_size = min(self.lr, 1 / (self.kappa * max(abs(self.delta), 1.0) * norm))
        return step_size * self.delta * z, z
