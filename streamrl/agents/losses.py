"""What the agents that descend a loss share: Adam with its reset policies, and plain descent."""

from abc import abstractmethod
from typing import Literal

import numpy as np

from streamrl.agents.q_learning import ActionValues, ExploringSettings, greedy
from streamrl.engine.rule import Rule, Weights
from streamrl.settings.fields import setting


class Descent(Rule):
    """w ← w - ηg"""

    objective = "dqn"
    traces = ()

    lr: float = setting(1e-4, "Step size η", above=0)

    def update(self, w: Weights, g: Weights) -> Weights:
        return -self.lr * g


class Adam(Rule):
    """Equations 3 and 4 of Gogianu et al., with bias correction, and the resets of Ellis et al. (2024)."""

    objective = "dqn"
    traces = ()

    lr: float = setting(4.6e-5, "Step size η", above=0)
    eps: float = setting(1e-4, "The optimiser's ε", low=1e-30, atari=0.01)
    beta0: float = setting(0.9, "Decay of Adam's first moment", low=0, below=1, atari=0.999)
    beta2: float = setting(0.999, "Decay of Adam's second moment", low=0, below=1)
    adam_reset: Literal["none", "rel", "mr"] = setting(
        "none", "`rel` resets Adam's timestep, and `mr` its moments too"
    )
    adam_reset_every: int = setting(
        1000, "Steps between resets", low=1, share=True, when=lambda c: c["adam_reset"] != "none"
    )

    def update(self, w: Weights, g: Weights, m: Weights, v: Weights) -> tuple[Weights, Weights, Weights]:
        t = self.t if self.adam_reset == "none" else (self.t - 1) % self.adam_reset_every + 1
        if self.adam_reset == "mr":
            m, v = np.where(t == 1, 0, m), np.where(t == 1, 0, v)
        m = self.beta0 * m + (1 - self.beta0) * g
        v = self.beta2 * v + (1 - self.beta2) * g**2
        v_hat = v / (1 - self.beta2**t)
        step_size = self.lr / (1 - self.beta0**t)
        return -step_size * m / (np.sqrt(v_hat) + self.eps), m, v


class Loss[S: ExploringSettings](ActionValues[S]):
    """`g` is the gradient of a loss, whose target is a constant."""

    has_traces, bootstraps = False, ""

    @staticmethod
    def plain_rule() -> type[Rule]:
        return Descent

    @abstractmethod
    def set_slopes(
        self, a_tm1: int, r: float, discount: float, a_t: int, outputs_t: np.ndarray, delta: float
    ) -> None:
        """Sets `q.slopes` to the loss's derivative by the outputs at s. `a_t` is the greedy action at s'."""

    def learn(self, action: int, reward: float, terminated: bool, truncated: bool) -> float:
        q_tm1, discount, outputs_t = (
            self.values(),
            0.0 if terminated else self.settings.gamma,
            self.q.next_outputs(),
        )
        q_t = self.values_of(outputs_t)
        delta = reward + discount * max(q_t) - q_tm1[action]
        self.set_slopes(action, reward, discount, greedy(q_t), outputs_t, delta)
        self.q.backward()
        self.update(delta, q_tm1[action])
        if terminated or truncated:
            self.end_episode()
        return delta
