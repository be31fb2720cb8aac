"""An actor and a critic, each with its own network and trace (Elsayed et al. 2024)."""

import math
import random
from dataclasses import dataclass

import numpy as np

from streamrl.agents.objective import Action, Build, NetworkSettings, Objective
from streamrl.agents.q_learning import QLambda
from streamrl.engine.rule import Rule
from streamrl.jit import kernel
from streamrl.settings.fields import setting


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(NetworkSettings):
    entropy_weight: float = setting(0.01, "Weight τ of the entropy bonus", low=0)
    time_feature: bool = setting(
        False, "Add t / limit - 0.5 to the observation, and treat a time-out as terminal"
    )


def log_partition(logits: np.ndarray) -> float:
    top, mass = logits.max(), 0.0
    for logit in logits:
        mass += math.exp(logit - np.float64(top))
    return top + math.log(mass)


def categorical_draw(logits: np.ndarray, uniform: float) -> int:
    log_z = log_partition(logits)
    for a in range(len(logits) - 1):
        uniform -= math.exp(logits[a] - log_z)
        if uniform < 0:
            return a
    return len(logits) - 1


def categorical_slopes(slopes: np.ndarray, logits: np.ndarray, action: int, tau: float) -> float:
    """Of log π(a) + τH, where π = softmax(logits). Gives H."""
    log_z, entropy = log_partition(logits), 0.0
    for logit in logits:
        entropy -= math.exp(logit - log_z) * (logit - log_z)
    for a in range(len(logits)):
        log_p = logits[a] - log_z
        slopes[a] = (a == action) - math.exp(log_p) * (1 + tau * (log_p + entropy))
    return entropy


def softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(np.float64(x))))


def gaussian_draw(outputs: np.ndarray, noise: np.ndarray) -> None:
    """Turns standard normal `noise` into an action."""
    for i in range(len(noise)):
        noise[i] = outputs[i] + softplus(outputs[len(noise) + i]) * noise[i]


def gaussian_slopes(slopes: np.ndarray, outputs: np.ndarray, action: np.ndarray, tau: float) -> float:
    """Of log π(a) + τH. The outputs are the means μ, and then values x with σ = softplus(x). Gives H."""
    size, entropy = len(action), 0.0
    for i in range(size):
        x = np.float64(outputs[size + i])
        sigma = softplus(x)
        u = (np.float64(action[i]) - outputs[i]) / sigma
        slopes[i] = u / sigma
        slopes[size + i] = (u * u - 1 + tau) / sigma / (1 + math.exp(-x))
        entropy += math.log(sigma * math.sqrt(2 * math.pi * math.e))
    return entropy


class ActorCritic(Objective[ActorCriticSettings, Action]):
    """δ = r + γ v(s') - v(s).  The critic's g is ∇v(s), and the actor's ∇[log π(a|s) + τ sign(δ) H]."""

    Settings = ActorCriticSettings
    continuous = True
    measures = (*Objective.measures, "entropy")
    actor, bootstraps = "actor", "critic"

    @staticmethod
    def plain_rule() -> type[Rule]:
        return QLambda

    def set_up(self, build: Build) -> None:
        size, continuous = self.actions
        self.v, self.pi = build("critic", 1), build("actor", 2 * size if continuous else size)
        x = self.pi.slopes
        if continuous:
            self._gaussian, self._slopes = kernel(gaussian_draw, x, x), kernel(gaussian_slopes, x, x, x, 0.0)
        else:
            self._categorical = kernel(categorical_draw, x, 0.0)
            self._slopes = kernel(categorical_slopes, x, x, 0, 0.0)  # type: ignore[arg-type]

    def act(self) -> Action:
        outputs = self.pi.outputs()
        if not math.isfinite(sum(outputs.tolist())):
            self.diverged = True
        return self.training_action(outputs, self.random)

    def training_action(self, outputs: np.ndarray, source: random.Random) -> Action:
        if not self.actions.continuous:
            return self._categorical(outputs, source.random())
        action = np.array([source.gauss() for _ in range(self.actions.size)], np.float32)
        self._gaussian(outputs, action)
        return action

    def learn(self, action: Action, reward: float, terminated: bool, truncated: bool) -> float:
        v, pi, discount = self.v, self.pi, 0.0 if terminated else self.settings.gamma
        v_tm1 = v.outputs().item()
        v.slopes[0] = 1
        delta = reward + discount * v.backward_and_next_outputs().item() - v_tm1
        if v.wants_next_gradient:
            v.next_slopes[0] = discount
            v.backward_from_next()
        finite = v.update(delta)
        tau = self.settings.entropy_weight * ((delta > 0) - (delta < 0))
        entropy = self._slopes(pi.slopes, pi.outputs(), action, tau)  # type: ignore[arg-type]
        pi.backward()
        if not (pi.update(delta) and finite):
            self.diverged = True
        if terminated or truncated:
            self.end_episode()
        self.sums[0] += abs(delta)
        self.sums[1] += v_tm1
        self.sums[2] += entropy
        return delta

    def end_episode(self) -> None:
        self.v.clear_traces()
        self.pi.clear_traces()
