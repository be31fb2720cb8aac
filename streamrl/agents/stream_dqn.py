"""DQN with no replay and no target network (Gogianu et al., "Revisiting Adam")."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamrl.agents.losses import Adam, Loss
from streamrl.agents.q_learning import ExploringSettings
from streamrl.settings.fields import setting


@dataclass(frozen=True, kw_only=True)
class TDLossSettings(ExploringSettings):
    loss: Literal["smooth_l1", "mse"] = setting("smooth_l1", "Loss on the TD error")


class TDLoss(Loss[TDLossSettings]):
    """δ² or SmoothL1(δ), with δ = r + γ max q(s', ·) - q(s, a)"""

    Settings = TDLossSettings

    def set_slopes(
        self, a_tm1: int, r: float, discount: float, a_t: int, outputs_t: np.ndarray, delta: float
    ) -> None:
        self.q.slopes[a_tm1] = -2 * delta if self.settings.loss == "mse" else -min(max(delta, -1.0), 1.0)


class StreamDQN(Adam):
    lr: float = setting(4.6e-5, "Step size η", above=0, atari=2.2e-6)
