"""Update rules, each written for one weight. Algorithm 1 of Gogianu et al., "Revisiting Adam"."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

Weights = Any  # a few weights at a time, with NumPy's elementwise arithmetic


class Rule:
    """Define `update(self, w, g, *state)`, which returns the change to `w` and then the new state.

    The arguments after `g` name the state, which starts at zero. `g` is ∇q(s, a) under the objective "td",
    and the gradient of the loss under "dqn", "c51" and "qr". `self` holds the trial's numeric settings, the
    TD error `delta`, and `t`, which counts updates from 1. If there is a `measure` with the same arguments,
    its sum over all weights, taken before the update, is `self.total`.
    """

    objective: ClassVar[str] = "td"
    traces: ClassVar[tuple[str, ...]] = ("z",)  # the state that `trace_reset` clears

    if TYPE_CHECKING:

        def __getattr__(self, setting: str) -> float: ...


class QLambda(Rule):
    """z ← γλz + g,  w ← w + ηδz  (Equations 1 and 2)"""

    def update(self, w: Weights, g: Weights, z: Weights) -> tuple[Weights, Weights]:
        z = self.gamma * self.lam * z + g
        return self.lr * self.delta * z, z


class ObGD(Rule):
    """Q(λ) with the step size min(η, 1 / (κ max(|δ|, 1) ‖z‖₁))  (Elsayed et al. 2024)"""

    def measure(self, w: Weights, g: Weights, z: Weights) -> Weights:
        return abs(self.gamma * self.lam * z + g)

    def update(self, w: Weights, g: Weights, z: Weights) -> tuple[Weights, Weights]:
        z = self.gamma * self.lam * z + g
        step_size = min(self.lr, 1 / (self.kappa * max(abs(self.delta), 1.0) * self.total))
        return step_size * self.delta * z, z


class AdaptiveQ(Rule):
    """z ← γλz + g,  v ← γλv + (1 - γλ)g²,  w ← w + η clip(δ, -1, 1) z / (√v + ε)"""

    def update(self, w: Weights, g: Weights, z: Weights, v: Weights) -> tuple[Weights, Weights, Weights]:
        decay = self.gamma * self.lam
        z = decay * z + g
        v = decay * v + (1 - decay) * g**2
        rho = z / (np.sqrt(v) + self.eps)
        return self.lr * np.clip(self.delta, -1.0, 1.0) * rho, z, v


class Adam(Rule):
    """Equations 3 and 4, with Adam's bias correction."""

    traces = ()

    def update(self, w: Weights, g: Weights, m: Weights, v: Weights) -> tuple[Weights, Weights, Weights]:
        m = self.beta0 * m + (1 - self.beta0) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        v_hat = v / (1 - self.beta2**self.t)
        step_size = self.lr / (1 - self.beta0**self.t)
        return -step_size * m / (np.sqrt(v_hat) + self.eps), m, v


AGENTS: dict[str, tuple[str, type[Rule]]] = {
    "stream_q": ("td", ObGD),
    "adaptive_q": ("td", AdaptiveQ),
    "q_lambda": ("td", QLambda),
    "stream_dqn": ("dqn", Adam),
    "stream_c51": ("c51", Adam),
    "stream_qr": ("qr", Adam),
}
