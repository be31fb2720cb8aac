"""Action values with ε-greedy exploration, and Watkins's Q(λ) on them."""

import math
import random
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from streamrl.agents.objective import Build, NetworkSettings, Objective
from streamrl.engine.rule import Rule, Weights
from streamrl.settings.base import explore_rate
from streamrl.settings.fields import setting

if TYPE_CHECKING:
    from streamrl.engine.network import Network


@dataclass(frozen=True, kw_only=True)
class ExploringSettings(NetworkSettings):
    explore_start: float = setting(1.0, "Chance of a random action at first", low=0, high=1)
    explore_end: float = setting(0.01, "Chance of a random action after `explore_steps`", low=0, high=1)
    explore_steps: int = setting("20%", "Steps over which exploration decays", low=0, share=True, atari="5%")
    eval_explore: float = setting(
        0.01, "Chance of a random action in evaluation", low=0, high=1, when=lambda c: c["eval_every"] != 0
    )


@dataclass(frozen=True, kw_only=True)
class TraceSettings(ExploringSettings):
    trace_reset: Literal["watkins", "episode"] = setting(
        "watkins", "Clear the trace at an episode's end, and under `watkins` after a non-greedy action too"
    )


class QLambda(Rule):
    """z ← γλz + g,  w ← w + ηδz  (Equations 1 and 2 of Gogianu et al., "Revisiting Adam")"""

    lr: float = setting(1e-4, "Step size η", above=0)
    lam: float = setting(0.8, "Decay λ of the trace", low=0, high=1)

    def update(self, w: Weights, g: Weights, z: Weights) -> tuple[Weights, Weights]:
        z = self.gamma * self.lam * z + g
        return self.lr * self.delta * z, z


class ActionValues[S: ExploringSettings](Objective[S, int]):
    q: Network
    _values: list[float] | None = None

    def set_up(self, build: Build) -> None:
        self.q = build("q", self.actions.size)

    def values_of(self, outputs: np.ndarray) -> list[float]:
        return outputs.tolist()

    def values(self) -> list[float]:
        """q(s, ·)"""
        if self._values is None:
            self._values = self.values_of(self.q.outputs())
            if not math.isfinite(sum(self._values)):
                self.diverged = True
        return self._values

    def act(self) -> int:
        return epsilon_greedy(self.values(), explore_rate(self.settings, self.steps), self.random)

    def training_action(self, outputs: np.ndarray, source: random.Random) -> int:
        return epsilon_greedy(self.values_of(outputs), explore_rate(self.settings, self.steps), source)

    def evaluation_action(self, outputs: np.ndarray, source: random.Random) -> int:
        return epsilon_greedy(self.values_of(outputs), self.settings.eval_explore, source)

    def update(self, delta: float, value: float) -> float:
        if not self.q.update(delta):
            self.diverged = True
        self.sums[0] += abs(delta)
        self.sums[1] += value
        self._values = None
        return delta

    def refresh(self) -> None:
        self._values = None

    def end_episode(self) -> None:
        self.q.clear_traces()

    def telemetry(self) -> dict[str, float]:
        return {"explore_rate": explore_rate(self.settings, self.steps)}


class WatkinsQ(ActionValues[TraceSettings]):
    """δ = r + γ max q(s', ·) - q(s, a),  g = ∇q(s, a)"""

    Settings = TraceSettings

    @staticmethod
    def plain_rule() -> type[Rule]:
        return QLambda

    def learn(self, action: int, reward: float, terminated: bool, truncated: bool) -> float:
        q, q_tm1, discount = self.q, self.values(), 0.0 if terminated else self.settings.gamma
        q.slopes[action] = 1
        q_t = q.backward_and_next_outputs().tolist()
        if q.wants_next_gradient:
            q.next_slopes[greedy(q_t)] = discount
            q.backward_from_next()
        delta = self.update(reward + discount * max(q_t) - q_tm1[action], q_tm1[action])
        if terminated or truncated or (action != greedy(q_tm1) and self.settings.trace_reset != "episode"):
            self.end_episode()
        return delta


def greedy(values: list[float]) -> int:
    """The first best action."""
    return values.index(max(values))


def epsilon_greedy(values: list[float], rate: float, source: random.Random) -> int:
    return int(source.random() * len(values)) if source.random() < rate else values.index(max(values))
