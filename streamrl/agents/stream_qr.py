"""QR-DQN (Dabney et al. 2018) with no replay and no target network."""

from dataclasses import dataclass

import numpy as np

from streamrl.agents.losses import Adam, Loss
from streamrl.agents.objective import Build
from streamrl.agents.q_learning import ExploringSettings
from streamrl.engine.fused.vectors import buffer, elementwise, mean
from streamrl.jit import kernel
from streamrl.settings.fields import setting


@dataclass(frozen=True, kw_only=True)
class QuantileSettings(ExploringSettings):
    quantiles: int = setting(51, "Quantiles of the return", low=1, high=4096, atari=200)
    huber: float = setting(1.0, "Threshold of the quantile Huber loss", above=0)


def expected_returns(quantiles: np.ndarray, q: np.ndarray) -> None:
    count = len(quantiles) // len(q)
    for a in range(len(q)):
        q[a] = mean(quantiles[a * count : (a + 1) * count])


@elementwise
def _quantile_slope(theta: float, tau: float, rest: tuple[np.ndarray, float]) -> float:
    """The derivative by θ of meanⱼ |τ - [uⱼ < 0]| Huber(uⱼ), with uⱼ = targetⱼ - θ."""
    target, huber = rest
    over = under = 0 * tau
    for j in range(len(target)):
        u = target[j] - theta
        over += min(max(u, 0.0), huber)
        under += min(max(u, -huber), 0.0)
    return -((1 - tau) * under + tau * over) / len(target)


def quantile_slopes(
    slopes: np.ndarray, theta_tm1: np.ndarray, theta_t: np.ndarray, r: float, gamma: float,
    huber: float, tau: np.ndarray, target: np.ndarray,
) -> None:  # fmt: skip
    for j in range(len(target)):
        target[j] = r + gamma * theta_t[j] if gamma else r
    _quantile_slope(slopes, theta_tm1, tau, (target, huber))


class Quantiles(Loss[QuantileSettings]):
    """The outputs are each action's quantiles in turn."""

    Settings = QuantileSettings

    def set_up(self, build: Build) -> None:
        count = self.settings.quantiles
        self.q = build("q", self.actions.size * count)
        self._tau = tau = ((np.arange(count) + 0.5) / count).astype(np.float32)
        self._target, self._q = buffer(count), buffer(self.actions.size)
        self._rows = [slice(a * count, (a + 1) * count) for a in range(self.actions.size)]
        self._expected = kernel(expected_returns, tau, tau)
        self._slopes = kernel(quantile_slopes, tau, tau, tau, 0.0, 0.0, 0.0, tau, tau)

    def values_of(self, outputs: np.ndarray) -> list[float]:
        self._expected(outputs, self._q)
        return self._q.tolist()

    def set_slopes(
        self, a_tm1: int, r: float, discount: float, a_t: int, outputs_t: np.ndarray, delta: float
    ) -> None:
        own, theta_t, huber = self._rows[a_tm1], outputs_t[self._rows[a_t]], self.settings.huber
        self._slopes(
            self.q.slopes[own], self.q.outputs()[own], theta_t, r, discount, huber, self._tau, self._target
        )


class StreamQR(Adam):
    objective = "qr"
