"""C51 (Bellemare et al. 2017) with no replay and no target network."""

from dataclasses import dataclass

import numpy as np

from streamrl.agents.losses import Adam, Loss
from streamrl.agents.objective import Build
from streamrl.agents.q_learning import ExploringSettings
from streamrl.engine.fused.vectors import buffer, softmax_mean
from streamrl.errors import BadInput
from streamrl.jit import kernel
from streamrl.settings.fields import setting


@dataclass(frozen=True, kw_only=True)
class CategoricalSettings(ExploringSettings):
    atoms: int = setting(51, "Atoms of the return distribution", low=2, high=4096, atari=200)
    v_min: float = setting(-10.0, "The lowest atom")
    v_max: float = setting(10.0, "The highest atom")

    def check(self) -> None:
        if self.v_min >= self.v_max:
            raise BadInput(f"v_min must be below v_max, not {self.v_min} and {self.v_max}")


def expected_returns(logits: np.ndarray, z: np.ndarray, p: np.ndarray, q: np.ndarray) -> None:
    """q(a) = Σ pᵢzᵢ, with p = softmax(a's logits)"""
    for a in range(len(q)):
        q[a] = softmax_mean(logits[a * len(z) : (a + 1) * len(z)], z, p)


def cross_entropy_slopes(
    slopes: np.ndarray, logits_tm1: np.ndarray, logits_t: np.ndarray, r: float, gamma: float,
    v_min: float, v_max: float, z: np.ndarray, p: np.ndarray,
) -> float:  # fmt: skip
    """p(s, a) less r + γZ(s', a*) projected on the atoms (Algorithm 1). Gives the mass that was clipped."""
    count, target, clipped = len(z), slopes, 0.0
    spacing = (v_max - v_min) / (count - 1)
    softmax_mean(logits_t, z, p)
    for j in range(count):
        position = (r + (gamma - 1) * v_min) / spacing + gamma * j  # of r + γzⱼ, counted in atoms
        if not 0 <= position <= count - 1:
            clipped += p[j]
            position = count - 1.0 if position > 0 else 0.0
        below = min(int(position), count - 2)
        target[below] += p[j] * (below + 1 - position)
        target[below + 1] += p[j] * (position - below)
    softmax_mean(logits_tm1, z, p)
    for i in range(count):
        slopes[i] = p[i] - target[i]
    return clipped


class Categorical(Loss[CategoricalSettings]):
    """The outputs are each action's logits in turn."""

    Settings = CategoricalSettings
    measures = (*Loss.measures, "clipped_mass")

    def set_up(self, build: Build) -> None:
        settings = self.settings
        self.q = build("q", self.actions.size * settings.atoms)
        self._z = z = buffer(settings.atoms)
        self._p, self._q = buffer(settings.atoms), buffer(self.actions.size)
        z[:] = np.linspace(settings.v_min, settings.v_max, settings.atoms)
        self._rows = [slice(a * len(z), (a + 1) * len(z)) for a in range(self.actions.size)]
        self._expected = kernel(expected_returns, z, z, z, z)
        self._slopes = kernel(cross_entropy_slopes, z, z, z, 0.0, 0.0, 0.0, 0.0, z, z)

    def values_of(self, outputs: np.ndarray) -> list[float]:
        self._expected(outputs, self._z, self._p, self._q)
        return self._q.tolist()

    def set_slopes(
        self, a_tm1: int, r: float, discount: float, a_t: int, outputs_t: np.ndarray, delta: float
    ) -> None:
        own, settings = self._rows[a_tm1], self.settings
        logits_tm1 = self.q.outputs()[own]
        logits_t = outputs_t[self._rows[a_t]] if discount else logits_tm1  # at a terminal, any will do
        self.sums[2] += self._slopes(
            self.q.slopes[own],
            logits_tm1,
            logits_t,
            r,
            discount,
            settings.v_min,
            settings.v_max,
            self._z,
            self._p,
        )


class StreamC51(Adam):
    objective = "c51"

    lr: float = setting(2.2e-4, "Step size η", above=0, atari=4.6e-5)
    beta0: float = setting(0.99, "Decay of Adam's first moment", low=0, below=1, atari=0.999)
